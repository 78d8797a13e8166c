"""The connection to one MCP server: it starts at first use, is shared by all tasks, and starts again after a crash."""

import asyncio
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from deepagent_platform.config.schema import McpServer
from deepagent_platform.errors import RunStopped, ToolError, describe, innermost, require
from deepagent_platform.events import Event, Notice
from deepagent_platform.util.text import one_line

_LEAST_START_SECONDS, _MOST_START_SECONDS = 10, 120
_PATIENCE_SECONDS = 3
_END_SECONDS = 10


class McpConnection:
    def __init__(self, name: str, spec: McpServer, root: Path, tool_seconds: float) -> None:
        self._mcp = require("mcp", "mcp")
        self._name, self._spec, self._root = name, spec, root
        self._start_seconds = min(max(tool_seconds, _LEAST_START_SECONDS), _MOST_START_SECONDS)
        self._tools: list[Any] | None = None
        self._client: Any = None
        self._holder: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()
        self._users = 0
        self._wants_a_login = False
        self._is_idle = asyncio.Event()

    async def tools(self, emit: Callable[[Event], None]) -> list[Any]:
        if self._tools is None:
            waiting = f'waiting up to {self._start_seconds:g} s for the MCP server "{self._name}" to start'
            telling = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, emit, Notice(waiting, "warning"))
            if self._starting.locked():
                telling.cancel()
            try:
                with self._in_use():
                    await self._connected()
            finally:
                telling.cancel()
        assert self._tools is not None
        return self._tools

    async def call(self, name: str, args: dict[str, Any]) -> Any:
        with self._in_use():
            client = await self._connected()
            try:
                return await client.call_tool(name, args)
            except Exception as error:  # the SDK's transports raise many kinds
                if await self._is_alive(client):
                    raise ToolError(describe(error)) from error
                if self._client is client:
                    self._client = None
                raise ToolError(
                    f'the connection to the MCP server "{self._name}" broke, so this call may or may not have '
                    "happened; the next call connects again"
                ) from error

    async def close_when_idle(self) -> None:
        while self._users:
            await self._is_idle.wait()
        await self.aclose()

    async def aclose(self) -> None:
        holder, self._client = self._holder, None
        if holder:
            if not holder.cancelling():
                holder.cancel()
            await asyncio.wait([holder], timeout=_END_SECONDS)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self._users += 1
        self._is_idle.clear()
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._is_idle.set()

    async def _connected(self) -> Any:
        async with self._starting:
            if self._client is None:
                await self.aclose()
                ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
                self._holder = asyncio.create_task(self._hold(ready))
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
                        self._tools = await _list_tools(client)
                    self._client = client
                    if not ready.done():
                        ready.set_result(None)
                    await asyncio.Event().wait()
            except Exception as error:  # the SDK's transports raise many kinds
                log.seek(0)
                if not ready.done():
                    ready.set_exception(self._explain(error, log.read()))
            finally:
                if self._holder is asyncio.current_task():
                    self._client = None

    def _explain(self, error: Exception, log: str) -> RunStopped:
        is_late = isinstance(innermost(error), TimeoutError)
        what = f"it gave no answer in {self._start_seconds:g} s" if is_late else describe(error)
        if isinstance(innermost(error), FileNotFoundError) and self._spec.command:
            what = f'there is no program "{self._spec.command[0]}"'
        # Python names the cause last, and Node.js before its stack.
        named = [line for line in log.splitlines() if "Error" in line]
        cause = one_line(" ".join([what, *(named[-1:] or log.splitlines()[-3:])]), 600)
        for secret in (*self._spec.env.values(), *self._spec.headers.values(), self._spec.url or ""):
            if len(secret) > 7:
                cause = cause.replace(secret, "[hidden]")
        if self._wants_a_login or type(innermost(error)).__name__ == "AuthorizationRequiredError":
            cause = f'it answered 401; run "deepagent login {self._name}", or check the key in its headers'
        hint = " (of your variables it gets only PATH, HOME and the like, and those under its env)" if log else ""
        return RunStopped(f'the MCP server "{self._name}" did not start: {cause}{hint}')

    async def _transport(self, stack: AsyncExitStack, log: Any) -> Any:
        spec = self._spec
        if spec.command:
            program = self._mcp.StdioServerParameters(
                command=spec.command[0], args=list(spec.command[1:]), env=spec.env, cwd=self._root
            )
            return self._mcp.stdio_client(program, errlog=log)
        from deepagent_platform.tools.mcp_login import stored_login

        auth = None if "authorization" in map(str.lower, spec.headers) else stored_login(spec.url or "")
        if spec.sse:
            from mcp.client.sse import sse_client

            return sse_client(spec.url or "", headers=spec.headers, auth=auth)
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        async def note_refusal(response: httpx2.Response) -> None:
            self._wants_a_login = response.status_code == 401

        timeout, hooks = httpx2.Timeout(30, read=None), {"response": [note_refusal]}
        http = await stack.enter_async_context(
            httpx2.AsyncClient(headers=spec.headers, timeout=timeout, auth=auth, event_hooks=hooks)
        )
        return streamable_http_client(spec.url or "", http_client=http)

    async def _is_alive(self, client: Any) -> bool:
        with suppress(Exception):
            await asyncio.wait_for(client.list_tools(cache_mode="bypass"), 5)
            return True
        return False


async def _list_tools(client: Any) -> list[Any]:
    tools, cursor = [], None
    while True:
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
