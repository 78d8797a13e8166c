"""A request to a model."""

from typing import Any

import msgspec

from deepagent_platform.events import LEAD, Entry, Replied, Said
from deepagent_platform.util.text import to_json


class Request(msgspec.Struct):
    agent: str
    model: str
    """Its name in the config."""
    system: str
    entries: list[Entry]
    tools: list[dict[str, Any]] = []
    """In the format of OpenAI's Chat Completions."""
    must_call: bool = False
    """The reply should be a tool call. Only a model whose profile says so is forced."""
    stream: bool = False
    id: str = ""
    """The same for the same step of an agent, also after a resume, and different for any other in its run."""
    failures: int = 0
    """Attempts that have already failed, on another worker."""
    seconds: float | None = None
    """The time for one attempt, in place of this process's `limits.request_seconds`."""
    cache_key: str = ""
    """Set where other requests have the same tools, system prompt and context, which are then marked for the cache."""
    context_characters: int = 0
    """How much of the first message is that context, once the entries are in the form in which they go out."""


def shared_context(request: Request) -> str:
    first = request.entries[0] if request.entries else None
    return first.text if isinstance(first, Said) and first.kind == "context" and first.text.strip() else ""


def caches_conversation(request: Request) -> bool:
    """Writing to the cache costs a quarter more, which a task that ends by its second reply never earns back."""
    replies = sum(isinstance(entry, Replied) for entry in request.entries)
    return replies >= (1 if request.agent == LEAD else 2)


def fixed_bytes(system: str, tools: list[dict[str, Any]]) -> int:
    """The size of what every request of an agent carries beside its conversation."""
    return len(system.encode()) + len(to_json(tools).encode())
