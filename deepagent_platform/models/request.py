"""A request to a model."""

from typing import Any

import msgspec

from deepagent_platform.events import Entry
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


def fixed_bytes(system: str, tools: list[dict[str, Any]]) -> int:
    """The size of what every request of an agent carries beside its conversation."""
    return len(system.encode()) + len(to_json(tools).encode())
