"""Serves on stdio, or over HTTP on loopback."""

import asyncio
import secrets
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import uvicorn
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import PlainTextResponse

from deepagent_platform.errors import UsageError
from deepagent_platform.serve.mcp.server import TeamServer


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
    # Uvicorn raises the signal again once it has stopped, which must not end the process before its runs are stored.
    with suppress(NotImplementedError):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: None)
    say(f"serving at http://{hosts[0]}/mcp")
    try:
        await uvicorn.Server(config).serve([listener])
    finally:
        await server.jobs.close()
