"""The models, as one run uses them."""

from collections.abc import Callable
from dataclasses import dataclass

from deepagent_platform.config.registry import Registry
from deepagent_platform.events import Event, Replied
from deepagent_platform.models.budget import Budget
from deepagent_platform.models.interface import ModelHealth, Models, Scope
from deepagent_platform.models.profile import Profile
from deepagent_platform.models.request import Request
from deepagent_platform.util.timing import Clock


@dataclass(frozen=True)
class ModelClient:
    models: Models
    budget: Budget
    health: ModelHealth
    emit: Callable[[Event], None]

    async def profile(self, registry: Registry, name: str) -> Profile:
        return await self.models.profile(name, Scope(registry, self.budget, self.health, self.emit))

    async def ask(self, registry: Registry, request: Request, clock: Clock) -> Replied:
        return await self.models.ask(request, Scope(registry, self.budget, self.health, self.emit, clock))
