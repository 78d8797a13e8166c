"""Finds tools by the names that the config gives them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from deepagent_platform.config.registry import Registry
from deepagent_platform.errors import DeepAgentError
from deepagent_platform.events import Event, Notice
from deepagent_platform.tools.base import Tool


class OwnTools(Protocol):
    """Where the user's Python and MCP tools run: in this process, or on workers."""

    async def resolve(self, registry: Registry, name: str, emit: Callable[[Event], None]) -> list[Tool]:
        """The tools that `name`, `server` or `server.tool` stands for."""


@dataclass(frozen=True)
class Toolbox:
    built_in: dict[str, Tool]
    own_tools: OwnTools
    emit: Callable[[Event], None]
    _given_up: set[str] = field(default_factory=set)

    async def find(self, registry: Registry, names: Iterable[str]) -> list[Tool]:
        found = []
        for name in names:
            if registry.is_built_in(name):
                found.append(self.built_in[name])
            elif name not in self._given_up:
                found += await self._own(registry, name)
        return found

    async def _own(self, registry: Registry, name: str) -> list[Tool]:
        try:
            return await self.own_tools.resolve(registry, name, self.emit)
        except DeepAgentError as error:
            if name not in registry.editor_servers:
                raise
            self._given_up.add(name)
            self.emit(Notice(f"going on without one of the editor's servers: {error}", "warning"))
            return []
