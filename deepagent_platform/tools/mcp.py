"""An MCP server's entry in the config, as tools. Whatever the entry becomes in a reload, it has one server."""

import asyncio
import base64
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from deepagent_platform.config.registry import Registry
from deepagent_platform.config.schema import McpServer
from deepagent_platform.errors import ToolError
from deepagent_platform.events import Event
from deepagent_platform.tools.base import Args, Caller, Tool
from deepagent_platform.tools.images import image_block, text_block
from deepagent_platform.tools.mcp_connection import McpConnection
from deepagent_platform.util.text import as_text, digest, to_json


def _tool_name(server: str, tool: str) -> str:
    name = f"{server}_{tool}"
    safe = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    return name if safe == name and len(name) <= 64 else f"{safe[:57]}_{digest(name)[:6]}"


class McpEntry:
    def __init__(self, name: str) -> None:
        self._name = name
        self._written: McpServer | None = None
        """The entry as it stands in the config, with its variables not filled in."""
        self._connect: Callable[[], McpConnection] | None = None
        self._connection: McpConnection | None = None
        self._retiring: dict[asyncio.Task[None], McpConnection] = {}
        self._is_reloaded = False

    async def tools(self, registry: Registry, emit: Callable[[Event], None]) -> dict[str, Tool]:
        """By the server's own names for them."""
        written = registry.config.tools[self._name].mcp
        # After a reload, a task that was asked for before it must not bring the old server back.
        if self._connect is None or written == self._written or not self._is_reloaded:
            self._retire_unless(written)
            spec = registry.tool(self._name).mcp
            assert spec
            self._connect = partial(McpConnection, self._name, spec, registry.root, registry.config.limits.tool_seconds)
        return {
            tool.name: Tool(
                _tool_name(self._name, tool.name),
                tool.description or "",
                tool.input_schema,
                partial(self._call, tool.name),
                effect="external",
                gates=(self._name, f"{self._name}.{tool.name}"),
            )
            for tool in await self._current().tools(emit)
        }

    def retire_unless(self, written: McpServer | None) -> None:
        self._is_reloaded = True
        self._retire_unless(written)

    async def aclose(self) -> None:
        for waiting in self._retiring:
            waiting.cancel()
        connections = filter(None, [self._connection, *self._retiring.values()])
        await asyncio.gather(*(connection.aclose() for connection in connections))

    def _retire_unless(self, written: McpServer | None) -> None:
        if written != self._written and self._connection:
            waiting = asyncio.create_task(self._connection.close_when_idle())
            self._retiring[waiting], self._connection = self._connection, None
            waiting.add_done_callback(self._retiring.pop)
        self._written = written

    def _current(self) -> McpConnection:
        assert self._connect
        self._connection = self._connection or self._connect()
        return self._connection

    async def _call(self, name: str, args: Args, caller: Caller) -> Any:
        result = await self._current().call(name, args)
        is_shown = not (caller.is_script or result.is_error)
        images = [encoded for block in result.content if is_shown and (encoded := _image_in(block))]
        others = [block for block in result.content if not (is_shown and _image_in(block))]
        text, data = "\n".join(map(_text_of, others)), result.structured_content
        if result.is_error:
            raise ToolError(text or as_text(data or "the tool failed"))
        if data is not None and (caller.is_script or not (text or images)):
            return data
        text = text if data is None or _says_all_of(text, data) else f"{text}\n{to_json(data)}"
        return [text_block(text), *map(image_block, images)] if images else text


def _image_in(block: Any) -> str | None:
    if block.type == "resource" and (block.resource.mime_type or "").startswith("image/"):
        return getattr(block.resource, "blob", None)
    return block.data if block.type == "image" else None


def _text_of(block: Any) -> str:
    if block.type == "text":
        return str(block.text)
    if block.type == "resource_link":
        return " ".join(filter(None, [f"[link to {block.name}: {block.uri}]", block.description]))
    if block.type != "resource":
        return _not_shown(block.type, block.mime_type, block.data)
    resource = block.resource
    if (text := getattr(resource, "text", None)) is not None:
        return f"{resource.uri}:\n{text}"
    try:
        return f"{resource.uri}:\n{base64.b64decode(resource.blob).decode()}"
    except ValueError:
        return _not_shown(str(resource.uri), resource.mime_type, resource.blob)


def _not_shown(what: str, kind: str | None, encoded: str) -> str:
    return f"[{what} ({kind or 'binary'}, {len(encoded) * 3 // 4:,} bytes), which cannot be shown as text]"


def _says_all_of(text: str, data: Any) -> bool:
    """Servers are asked to repeat their structured result as text, but many give only a summary there."""
    if isinstance(data, dict | list):
        return all(_says_all_of(text, item) for item in (data.values() if isinstance(data, dict) else data))
    spellings = (str(data), to_json(data).strip('"'), str(data).encode("unicode_escape").decode())
    return any(spelling in text for spelling in spellings)
