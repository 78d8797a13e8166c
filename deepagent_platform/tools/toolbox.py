"""Finds tools by the names that the config gives them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from deepagent_platform.config.registry import Registry
from deepagent_platform.config.schema import FILE_TOOLS
from deepagent_platform.events import Event
from deepagent_platform.tools.base import Tool


class OwnTools(Protocol):
    """Where the user's Python and MCP tools run: in this process, or on workers."""

    async def resolve(self, registry: Registry, name: str, emit: Callable[[Event], None]) -> list[Tool]:
        """The tools that `name`, `server` or `server.tool` stands for."""


@dataclass(frozen=True)
class Toolbox:
    file_tools: dict[str, Tool]
    own_tools: OwnTools
    emit: Callable[[Event], None]

    async def find(self, registry: Registry, names: Iterable[str]) -> list[Tool]:
        found = []
        for name in names:
            if name in FILE_TOOLS:
                found.append(self.file_tools[name])
            else:
                found += await self.own_tools.resolve(registry, name, self.emit)
        return found
