"""The tools that a config or a caller adds, found by name."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from deepagent_platform.config.registry import Registry
from deepagent_platform.errors import RunStopped, describe
from deepagent_platform.events import Event
from deepagent_platform.text import digest, suggest
from deepagent_platform.tools.base import Tool

if TYPE_CHECKING:
    from deepagent_platform.tools.mcp import Server
    from deepagent_platform.tools.python import Modules


class CustomTools:
    """After a reload a changed entry gets a new server, while tasks in flight keep the old one."""

    def __init__(self, given: Mapping[str, Any], emit: Callable[[Event], None]) -> None:
        self._given, self._emit = given, emit
        self._modules: Modules | None = None
        self._functions: dict[tuple[str, str | None], Tool] = {}
        self._servers: dict[str, Server] = {}

    async def aclose(self) -> None:
        for server in self._servers.values():
            await server.aclose()

    def edited_modules(self) -> list[str]:
        """Files that changed since they were imported; each is reported once."""
        stamps = self._modules.stamps if self._modules else {}
        now = {path: os.path.getmtime(path) for path in stamps if os.path.exists(path)}
        edited = [path for path, stamp in now.items() if stamp != stamps[path]]
        stamps |= now
        return edited

    async def resolve(self, registry: Registry, name: str) -> list[Tool]:
        """The tools that `name`, `server` or `server.tool` stands for."""
        entry, _, single = name.partition(".")
        if name in self._given:
            return [self._function(registry, name, None)]
        if entry not in registry.config.tools:
            raise RunStopped(f'{registry.path.name} names no tool "{entry}"')
        source = registry.tool(entry)
        if source.mcp is None:
            return [self._function(registry, name, source.python)]
        from deepagent_platform.tools.mcp import Server

        key = digest([entry, source.model_dump()])
        if key not in self._servers:
            self._servers[key] = Server(entry, source.mcp, registry.root, self._emit)
        tools = await self._servers[key].tools(registry.config.limits.tool_seconds)
        # A misspelt name under `approve` would let the real tool run unasked.
        for listed in (name, *registry.config.approve):
            server, _, wanted = listed.partition(".")
            if server == entry and wanted and wanted not in tools:
                raise RunStopped(f'the MCP server "{entry}" has no tool "{wanted}"{suggest(wanted, tools)}')
        return [tools[single]] if single else list(tools.values())

    def _function(self, registry: Registry, name: str, reference: str | None) -> Tool:
        if (name, reference) not in self._functions:
            from deepagent_platform.tools.python import Modules, adapt

            self._modules = self._modules or Modules(registry.root)
            try:
                source = self._given[name] if reference is None else self._modules.load(reference)
                self._functions[name, reference] = adapt(name, source)
            except (Exception, SystemExit) as error:  # the user's code
                place = registry.document.place("tools", name, "python")
                raise place.error(f'cannot load the tool "{name}": {describe(error)}') from error
        return self._functions[name, reference]
