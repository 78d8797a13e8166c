"""MCP servers: each starts at first use, is shared by all tasks, and starts again after a crash."""

import asyncio
import re
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from deepagent_platform.config.schema import McpServer
from deepagent_platform.errors import RunStopped, ToolError, describe, require
from deepagent_platform.events import Event, Notice
from deepagent_platform.text import digest, one_line
from deepagent_platform.tools.base import Args, Caller, Tool

_LEAST_START_SECONDS, _START_SECONDS = 10, 120
_PATIENCE_SECONDS = 3
_END_SECONDS = 10


def _tool_name(server: str, tool: str) -> str:
    name = f"{server}_{tool}"
    safe = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    return name if safe == name and len(name) <= 64 else f"{safe[:57]}_{digest(name)[:6]}"


class Server:
    def __init__(self, name: str, spec: McpServer, root: Path, emit: Callable[[Event], None]) -> None:
        self._mcp = require("mcp", "mcp")
        self._name, self._spec, self._root = name, spec, root
        self._emit = emit
        self._tools: dict[str, Tool] | None = None
        self._start_seconds: float = _START_SECONDS
        self._client: Any = None
        self._holder: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()

    async def tools(self, seconds: float) -> dict[str, Tool]:
        """By the server's own names for them. The server gets `seconds` to start, within bounds."""
        self._start_seconds = min(max(seconds, _LEAST_START_SECONDS), _START_SECONDS)
        if self._tools is None:
            await self._connected()
        assert self._tools is not None
        return self._tools

    async def aclose(self) -> None:
        holder, self._holder, self._client = self._holder, None, None
        if holder:
            holder.cancel()
            await asyncio.wait([holder], timeout=_END_SECONDS)

    async def _connected(self) -> Any:
        async with self._starting:
            if self._client is None:
                await self.aclose()
                ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
                self._holder = asyncio.create_task(self._hold(ready))
                if not (await asyncio.wait([ready], timeout=_PATIENCE_SECONDS))[0]:
                    waiting = f'waiting up to {self._start_seconds:g} s for the MCP server "{self._name}" to start'
                    self._emit(Notice(waiting, "warning"))
                await ready
            return self._client

    async def _hold(self, ready: asyncio.Future[None]) -> None:
        """The SDK's contexts must be left by the task that entered them, so one task holds the connection."""
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                async with AsyncExitStack() as stack:
                    transport = await self._transport(stack, log)
                    async with asyncio.timeout(self._start_seconds):
                        client = await stack.enter_async_context(self._mcp.Client(transport))
                        self._tools = await self._list(client)
                    self._client = client
                    ready.set_result(None)
                    await asyncio.Event().wait()
            except Exception as error:  # the SDK's transports raise many kinds
                log.seek(0)
                is_late = describe(error).startswith("TimeoutError")
                what = f"it gave no answer in {self._start_seconds:g} s" if is_late else describe(error)
                cause = one_line(f"{what} {log.read()[-300:]}", 600)
                for secret in (*self._spec.env.values(), *self._spec.headers.values(), self._spec.url or ""):
                    cause = cause.replace(secret, "[hidden]") if len(secret) > 7 else cause
                if not ready.done():
                    ready.set_exception(RunStopped(f'the MCP server "{self._name}" did not start: {cause}'))
            finally:
                if self._holder is asyncio.current_task():
                    self._client = None

    async def _transport(self, stack: AsyncExitStack, log: Any) -> Any:
        spec = self._spec
        if spec.command:
            program = self._mcp.StdioServerParameters(
                command=spec.command[0], args=list(spec.command[1:]), env=spec.env, cwd=self._root
            )
            return self._mcp.stdio_client(program, errlog=log)
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        http = await stack.enter_async_context(
            httpx2.AsyncClient(headers=spec.headers, timeout=httpx2.Timeout(30, read=None))
        )
        return streamable_http_client(spec.url or "", http_client=http)

    async def _list(self, client: Any) -> dict[str, Tool]:
        tools, cursor = {}, None
        while True:
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                gates = (self._name, f"{self._name}.{tool.name}")
                run = partial(self._call, tool.name)
                tools[tool.name] = Tool(
                    _tool_name(self._name, tool.name),
                    tool.description or "",
                    tool.input_schema,
                    run,
                    "external",
                    gates=gates,
                )
            if not (cursor := page.next_cursor):
                return tools

    async def _call(self, name: str, args: Args, caller: Caller) -> Any:
        client = await self._connected()
        try:
            result = await client.call_tool(name, args)
        except Exception as error:  # the SDK's transports raise many kinds
            if await self._is_alive(client):
                raise ToolError(describe(error)) from error
            if self._client is client:
                self._client = None
            raise ToolError(
                f'the connection to the MCP server "{self._name}" broke, so this call may or may not have happened; '
                "the next call connects again"
            ) from error
        text = "\n".join(getattr(block, "text", None) or f"[{block.type} content]" for block in result.content)
        if result.is_error:
            raise ToolError(text or "the tool failed")
        return (
            result.structured_content
            if result.structured_content is not None and (caller.is_script or not text)
            else text
        )

    async def _is_alive(self, client: Any) -> bool:
        with suppress(Exception):
            await asyncio.wait_for(client.list_tools(cache_mode="bypass"), 5)
            return True
        return False
