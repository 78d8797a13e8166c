"""What a provider is."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec

from deepagent_platform.events import ToolCall, Usage
from deepagent_platform.models.quote import Terms
from deepagent_platform.models.request import Request

Json = dict[str, Any]
OnText = Callable[[str], Awaitable[None]]
NO_GEMINI_SIGNATURE = "skip_thought_signature_validator"
"""Gemini takes this in place of a signature, for a call that it did not make."""


@dataclass
class Completion:
    """A reply as its provider gave it."""

    text: str
    calls: list[ToolCall]
    finish: str | None
    """The provider's own word for why it ended."""
    usage: Usage = field(default_factory=Usage)
    details: str = ""
    """What the provider says about that."""
    native: Json | None = None
    """What must go back with the reply, such as signed reasoning, as `Replied.native` stores it."""
    billing: Json = field(default_factory=dict)
    server: str | None = None
    """The server's name for itself."""
    id: str | None = None
    """The id under which LangChain's callbacks have seen it."""


class BrokenReply(Exception):
    """The server answered 200, but not with a whole reply."""

    def __init__(self, message: str, body: Any = None) -> None:
        super().__init__(message)
        self.body = body
        self.usage: Usage | None = None
        """What the server says that it used all the same."""
        self.billing: Json = {}


class Provider(Protocol):
    """A connection to one model, on one event loop."""

    span_name: str | None
    """What its requests are called in a trace. None if it reports them to LangChain's callbacks itself."""

    takes_cache_marks: bool = True
    """False once its server has refused them."""

    def terms(self, known: Terms) -> Terms:
        """`known`, with what only the provider knows about the length of its replies."""
        return known

    async def complete(self, request: Request, cap: int | None, on_text: OnText | None) -> Completion:
        """One attempt, with a reply of at most `cap` tokens. It is streamed if there is an `on_text`."""

    async def aclose(self) -> None:
        """Release connections."""
        return


def tool_call(call_id: Any, name: Any, arguments: Any) -> ToolCall:
    """`arguments` are JSON text, or already an object."""
    call = ToolCall(str(call_id or ""), str(name or ""), {})
    try:
        parsed = msgspec.json.decode(arguments or "{}") if isinstance(arguments, str) else arguments or {}
        if isinstance(parsed, str):  # some servers encode them twice
            parsed = msgspec.json.decode(parsed)
        call.args = msgspec.convert(parsed, Json)
    except (msgspec.MsgspecError, RecursionError) as error:
        call.error = str(error)
    return call


def extras(**parts: Any) -> Json | None:
    """A reply's native parts in their stored form, or None if it has none."""
    return {"content": None, "kwargs": parts} if parts else None


def extras_of(native: Json | None) -> Json:
    return dict((native or {}).get("kwargs") or {})


def with_calls(parts: Sequence[Json], kind: str, calls: Sequence[Json]) -> list[Json]:
    """A reply's native parts, with its calls as they are now: ids may have been replaced, and calls dropped."""
    left = list(calls)
    kept = []
    for part in parts:
        if part.get("type") != kind:
            kept.append(part)
        elif left:
            kept.append(part | left.pop(0))
    return kept + left
