"""Serves on stdio, or over HTTP on loopback."""

import asyncio
import secrets
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import uvicorn
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import PlainTextResponse

from deepagent_platform.errors import UsageError
from deepagent_platform.serve.mcp.server import TeamServer

_LAST_REPLIES_SECONDS = 0.5


async def on_stdio(server: TeamServer) -> None:
    async with stdio_server() as (reading, writing):
        try:
            await server.mcp.run(reading, writing, server.mcp.create_initialization_options())
        finally:
            await server.jobs.close()


def _with_token(app: Any, token: str) -> Callable[..., Awaitable[None]]:
    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        given = dict(scope.get("headers", ())).get(b"authorization", b"")
        if scope["type"] == "lifespan" or secrets.compare_digest(given, f"Bearer {token}".encode()):
            await app(scope, receive, send)
        else:
            await PlainTextResponse('send the header "Authorization: Bearer TOKEN"', 401)(scope, receive, send)

    return guarded


class _Http(uvicorn.Server):
    """On a signal it ends the runs first, so that each call that waits is still told its run's id."""

    def __init__(self, config: uvicorn.Config, server: TeamServer) -> None:
        super().__init__(config)
        self._server, self._loop = server, asyncio.get_running_loop()

    def handle_exit(self, sig: int, frame: Any) -> None:
        asyncio.run_coroutine_threadsafe(self._wind_down(), self._loop)

    async def _wind_down(self) -> None:
        await self._server.jobs.close()
        await asyncio.sleep(_LAST_REPLIES_SECONDS)
        self.should_exit = True


async def on_http(server: TeamServer, port: int, token: str, say: Callable[[str], None]) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}") from None
    port = listener.getsockname()[1]
    hosts = [f"127.0.0.1:{port}", f"localhost:{port}"]
    security = TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=[f"http://{host}" for host in hosts])
    app = _with_token(server.mcp.streamable_http_app(transport_security=security), token)
    config = uvicorn.Config(app, log_level="critical", ws="none", timeout_graceful_shutdown=1)
    say(f"serving at http://{hosts[0]}/mcp")
    try:
        await _Http(config, server).serve([listener])
    finally:
        await server.jobs.close()
