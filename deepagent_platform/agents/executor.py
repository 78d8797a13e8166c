"""Where the paid steps of a task run: its model calls and its Python and MCP tools.

The loop around those steps always runs in the caller, so limits, approvals, the journal and the cache are the same
for every executor.
"""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from langchain_core.language_models import BaseChatModel

from deepagent_platform.config.registry import Registry
from deepagent_platform.events import Event, Replied
from deepagent_platform.models.budget import Budget
from deepagent_platform.models.catalog import Profile
from deepagent_platform.models.gateway import Gateway
from deepagent_platform.models.pacing import Clock
from deepagent_platform.models.request import Request
from deepagent_platform.tools.base import Tool
from deepagent_platform.tools.custom import CustomTools


class Executor(Protocol):
    async def profile(self, registry: Registry, model: str) -> Profile: ...

    async def tools(self, registry: Registry, name: str) -> list[Tool]: ...

    async def ask(self, registry: Registry, request: Request, clock: Clock, budget: Budget) -> Replied: ...

    async def aclose(self) -> None: ...


class LocalExecutor:
    """In this process. A worker is this too, behind Temporal."""

    def __init__(
        self, emit: Callable[[Event], None], models: Mapping[str, BaseChatModel], tools: Mapping[str, Any]
    ) -> None:
        self.gateway = Gateway(emit, models)
        self.custom = CustomTools(tools, emit)

    async def profile(self, registry: Registry, model: str) -> Profile:
        return self.gateway.profile(registry, model)

    async def tools(self, registry: Registry, name: str) -> list[Tool]:
        return await self.custom.resolve(registry, name)

    async def ask(self, registry: Registry, request: Request, clock: Clock, budget: Budget) -> Replied:
        return await self.gateway.ask(registry, request, clock, budget)

    async def aclose(self) -> None:
        await self.custom.aclose()
        await self.gateway.aclose()
