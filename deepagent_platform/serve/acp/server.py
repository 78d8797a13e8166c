"""`deepagent acp`: each of the editor's sessions is a stored chat."""

import asyncio
import os
import re
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

import acp
from acp import schema

from deepagent_platform.config.environment import export_dotenv
from deepagent_platform.config.loader import Overrides
from deepagent_platform.config.schema import RESERVED_TOOLS, McpServer
from deepagent_platform.errors import DeepAgentError
from deepagent_platform.events import Event, Notice
from deepagent_platform.runtime.session import Session
from deepagent_platform.serve.acp.updates import Translator, message
from deepagent_platform.team import Team
from deepagent_platform.tools.approvals import Approval
from deepagent_platform.tools.images import image_block

_CHOICES = {"allow_once": "Allow", "allow_always": "Always allow", "reject_once": "Reject"}
_STOP_REASONS: dict[str, Any] = {"truncated": "max_tokens", "refused": "refusal", "max_turns": "max_turn_requests"}
_COMMANDS = {
    "apply": "Write the virtual files to the disk",
    "resume": "Go on with a turn that was cancelled or stopped",
}


class _Chat:
    """One session. Its updates leave in order, through one queue."""

    session: Session

    def __init__(self, client: acp.Client, workspace: str) -> None:
        self._client = client
        self._translator = Translator(workspace)
        self.outbox: asyncio.Queue[Any] = asyncio.Queue()
        self.stack = AsyncExitStack()
        self.turn: asyncio.Task[Any] | None = None

    def on_event(self, event: Event) -> None:
        for update in self._translator.updates(event):
            self.outbox.put_nowait(update)

    def start_sending(self) -> None:
        async def send() -> None:
            while True:
                update = await self.outbox.get()
                try:
                    await self._client.session_update(self.session.id, update)
                except (ConnectionError, RuntimeError):
                    pass  # the editor has gone; the session is closed when its pipe ends
                finally:
                    self.outbox.task_done()

        self.stack.callback(asyncio.create_task(send()).cancel)

    async def approve(self, request: Approval) -> bool | Literal["always"]:
        await self.outbox.join()
        name = request.call if request.agent == "lead" else f"{request.agent}-{request.call}"
        call = schema.ToolCallUpdate(
            tool_call_id=name, title=f"{request.agent}: {request.tool}", raw_input=request.args
        )
        options = [
            schema.PermissionOption.model_validate({"optionId": kind, "name": label, "kind": kind})
            for kind, label in _CHOICES.items()
        ]
        reply = await self._client.request_permission(session_id=self.session.id, tool_call=call, options=options)
        choice = getattr(reply.outcome, "option_id", None)
        return "always" if choice == "allow_always" else choice == "allow_once"


def _servers(given: list[Any] | None, tell: Callable[[Event], None]) -> dict[str, Any]:
    """The editor's MCP servers, as entries of `tools`. One that cannot be used is left out."""
    entries = {}
    for server in given or ():
        if isinstance(server, schema.McpServerStdio):
            entry = {"command": [server.command, *server.args], "env": {item.name: item.value for item in server.env}}
        elif isinstance(server, schema.HttpMcpServer):
            entry = {"url": server.url, "headers": {item.name: item.value for item in server.headers}}
        else:
            entry = {}
        name = re.sub(r"[^a-zA-Z0-9_-]", "_", server.name)[:40]
        if not name[:1].isalpha() or name in RESERVED_TOOLS:
            name = f"mcp_{name}"[:40]
        try:
            McpServer.model_validate(entry)
        except ValueError:
            problem = "it has neither a command nor the address of a streamable HTTP server"
            tell(Notice(f'going on without the editor\'s MCP server "{server.name}": {problem}', "warning"))
        else:
            entries[name] = {"mcp": entry}
    return entries


def _text(block: Any) -> str:
    if isinstance(block, schema.TextContentBlock):
        return block.text
    if isinstance(block, schema.ResourceContentBlock):
        return unquote(urlsplit(block.uri).path) if block.uri.startswith("file:") else block.uri
    if isinstance(block, schema.EmbeddedResourceContentBlock) and isinstance(
        block.resource, schema.TextResourceContents
    ):
        return f"\n{block.resource.uri}:\n{block.resource.text}\n"
    raise acp.RequestError(-32602, f"prompts of type {block.type} are not supported")


@dataclass(frozen=True)
class ServerOptions:
    config: Path
    """From each session's folder."""
    overrides: Overrides
    allow: tuple[str, ...]
    cache: bool


class AcpServer:
    def __init__(self, options: ServerOptions) -> None:
        self._options = options
        self.chats: dict[str, _Chat] = {}

    def on_connect(self, conn: acp.Client) -> None:
        self._client = conn

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        capabilities = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(embedded_context=True, image=True),
            mcp_capabilities=schema.McpCapabilities(http=True),
        )
        about = schema.Implementation(name="deepagent", version=version("deepagent-platform"))
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION, agent_capabilities=capabilities, agent_info=about
        )

    async def new_session(self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any) -> schema.NewSessionResponse:
        return schema.NewSessionResponse(session_id=(await self._open(cwd, mcp_servers, None)).session.id)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        if known := self.chats.pop(session_id, None):
            await self.close(known)
        chat = await self._open(cwd, mcp_servers, session_id)
        replay = Translator(cwd, replaying=True)
        for event in await chat.session.journal.history():
            for update in replay.updates(event):
                chat.outbox.put_nowait(update)
        chat.start_sending()
        await chat.outbox.join()
        return schema.LoadSessionResponse()

    async def _open(self, cwd: str, servers: list[Any] | None, run: str | None) -> _Chat:
        options, chat = self._options, _Chat(self._client, cwd)
        overrides = replace(options.overrides, servers=_servers(servers, chat.on_event))
        team = Team(Path(cwd, options.config), overrides, Path(cwd))
        try:
            team, stored, _ = team.reopened(run) if run else (team, None, None)
            export_dotenv(team.registry.dotenv)
            opening = team.session(
                stored or "chat",
                on_event=chat.on_event,
                approver=chat.approve,
                allow=options.allow,
                cache=options.cache,
                watch=True,
                stream_text=True,
            )
            chat.session = await chat.stack.enter_async_context(opening)
        except DeepAgentError as error:
            raise acp.RequestError(-32602, str(error)) from None
        self.chats[chat.session.id] = chat
        commands = [schema.AvailableCommand(name=name, description=about) for name, about in _COMMANDS.items()]
        chat.outbox.put_nowait(
            schema.AvailableCommandsUpdate(session_update="available_commands_update", available_commands=commands)
        )
        if run is None:
            # The editor must learn the session's id before it gets updates for it.
            asyncio.get_running_loop().call_later(0.02, chat.start_sending)
        return chat

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        chat = self.chats.get(session_id)
        if chat is None or chat.turn:
            raise acp.RequestError(
                -32602, "this session is busy with another prompt" if chat else f"no open session {session_id}"
            )
        images = [image_block(block.data) for block in prompt if isinstance(block, schema.ImageContentBlock)]
        text = " ".join(_text(block) for block in prompt if not isinstance(block, schema.ImageContentBlock))
        export_dotenv(chat.session.registry.dotenv)
        try:
            if text.strip() == "/apply":
                chat.outbox.put_nowait(message(chat.session.apply()))
                return schema.PromptResponse(stop_reason="end_turn")
            chat.turn = asyncio.create_task(
                chat.session.resume() if text.strip() == "/resume" else chat.session.ask([text, *images])
            )
            await asyncio.wait([chat.turn])
            if chat.turn.cancelled():
                return schema.PromptResponse(stop_reason="cancelled")
            outcome = chat.turn.result()
            if outcome.code in _STOP_REASONS:
                chat.outbox.put_nowait(message(f"\n\nNot finished: {outcome.reason}"))
                return schema.PromptResponse(stop_reason=_STOP_REASONS[outcome.code])
            if outcome.status == "stopped":
                raise acp.RequestError(-32603, f"{outcome.reason}; /resume goes on")
            if outcome.reason:
                chat.outbox.put_nowait(message(f"\n\nNot finished: {outcome.reason}; /resume tries again."))
            return schema.PromptResponse(stop_reason="end_turn")
        except (DeepAgentError, OSError) as error:
            raise acp.RequestError(-32603, str(error)) from None
        finally:
            if chat.turn and chat.turn.done():
                chat.turn = None
            await chat.outbox.join()

    async def cancel(self, session_id: str, **_: Any) -> None:
        if (chat := self.chats.get(session_id)) and chat.turn:
            chat.turn.cancel()

    async def close(self, chat: _Chat) -> None:
        if turn := chat.turn:
            turn.cancel()
            await asyncio.wait([turn])
        await chat.stack.aclose()


async def serve(options: ServerOptions) -> None:
    reader, writer = await acp.stdio_streams(limit=2**26)
    # The protocol has its own copy of stdout now; whatever a tool prints goes to stderr.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    server: Any = AcpServer(options)
    try:
        await acp.run_agent(server, writer, reader)
    finally:
        for chat in server.chats.values():
            await server.close(chat)
