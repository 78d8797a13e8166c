"""The tools that a config or a caller adds. A team has one set of them, for all its runs."""

import asyncio
import importlib.util
import os
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from deepagent_platform.config.registry import Registry
from deepagent_platform.config.schema import WEB_FETCH
from deepagent_platform.errors import RunStopped, describe, require
from deepagent_platform.events import Event
from deepagent_platform.tools.base import Tool
from deepagent_platform.tools.toolbox import OwnTools
from deepagent_platform.util.text import suggest

if TYPE_CHECKING:
    from deepagent_platform.tools.mcp import McpEntry
    from deepagent_platform.tools.python import Modules


class CustomTools(OwnTools):
    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = given
        self._modules: Modules | None = None
        self._functions: dict[tuple[str, str | None], Tool] = {}
        self._fetchers: dict[tuple[str, ...], Tool] = {}
        self._importing = threading.RLock()
        self._servers: dict[asyncio.AbstractEventLoop, dict[str, McpEntry]] = {}

    async def aclose(self) -> None:
        """End the servers of this event loop."""
        servers = self._servers.pop(asyncio.get_running_loop(), {})
        await asyncio.gather(*(server.aclose() for server in servers.values()))

    def retire_servers(self, registry: Registry) -> None:
        """After a reload, end the servers whose entries are gone or changed, once their calls have ended."""
        for name, server in self._servers.get(asyncio.get_running_loop(), {}).items():
            source = registry.config.tools.get(name)
            server.retire_unless(source.mcp if source else None)

    def edited_modules(self) -> list[str]:
        """Files that changed since they were imported; each is reported once."""
        stamps = self._modules.stamps if self._modules else {}
        now = {path: os.path.getmtime(path) for path in stamps if os.path.exists(path)}
        edited = [path for path, stamp in now.items() if stamp != stamps[path]]
        stamps |= now
        return edited

    async def resolve(self, registry: Registry, name: str, emit: Callable[[Event], None]) -> list[Tool]:
        entry, _, single = name.partition(".")
        if name in self._given:
            return [self._function(registry, name, None)]
        if name == WEB_FETCH and name not in registry.config.tools:
            return [self._web_fetch(registry.config.web.allow)]
        if entry not in registry.config.tools:
            raise RunStopped(f'{registry.path.name} names no tool "{entry}"')
        source = registry.tool(entry)
        if source.mcp is None:
            return [self._function(registry, name, source.python)]
        from deepagent_platform.tools.mcp import McpEntry

        servers = self._servers.setdefault(asyncio.get_running_loop(), {})
        if entry not in servers:
            servers[entry] = McpEntry(entry)
        tools = await servers[entry].tools(registry, emit)
        # A misspelt name under `approve` would let the real tool run unasked.
        for listed in (name, *registry.config.approve):
            server, _, wanted = listed.partition(".")
            if server == entry and wanted and wanted not in tools:
                raise RunStopped(f'the MCP server "{entry}" has no tool "{wanted}"{suggest(wanted, tools)}')
        return [tools[single]] if single else list(tools.values())

    def _web_fetch(self, allow: tuple[str, ...]) -> Tool:
        if allow not in self._fetchers:
            if importlib.util.find_spec("trafilatura") is None:
                require("trafilatura", "web")
            from deepagent_platform.tools.web import Web

            self._fetchers = {allow: Web(allow).tool}
        return self._fetchers[allow]

    def _function(self, registry: Registry, name: str, reference: str | None) -> Tool:
        with self._importing:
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
