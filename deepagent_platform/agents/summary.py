"""Summarizes a conversation that has outgrown its model. The summarizer reads all that it replaces."""

from collections.abc import Awaitable, Callable

from deepagent_platform.agents.instructions import instruction
from deepagent_platform.events import Entry, Replied, Said, Summarized, ToolFinished
from deepagent_platform.store.conversation import Conversation, size_of
from deepagent_platform.text import to_json


def _line(entry: Entry) -> str:
    if isinstance(entry, Replied):
        return "\n".join(
            [f"agent: {entry.text}", *(f"agent calls {call.name}({to_json(call.args)})" for call in entry.calls)]
        )
    return f"user: {entry.text}" if isinstance(entry, Said) else f"{entry.name} returned: {entry.output}"


def _split(entries: list[Entry], capacity: int) -> int:
    """Where the kept tail starts: it fills at most a quarter of the capacity, and parts no call from its result."""
    start, size = len(entries), 0
    for index in range(len(entries) - 1, 0, -1):
        if (size := size + size_of(entries[index])) > capacity // 4:
            break
        if not isinstance(entries[index], ToolFinished):
            start = index
    return start


async def summarize(
    agent: str, talk: Conversation, capacity: int, room: int, ask: Callable[[str, str], Awaitable[str]]
) -> Summarized | None:
    """None if there is nothing to gain. `ask` puts a system prompt and a text to the model."""
    start = _split(talk.entries, capacity)
    if not any(isinstance(entry, Replied) for entry in talk.entries[:start]):
        return None
    text = "\n\n".join(map(_line, talk.entries[:start])).encode()
    summary = ""
    for at in range(0, len(text), room):
        earlier = f"Summary of what came before, to carry into yours:\n{summary}\n\n" if summary else ""
        summary = await ask(instruction("summarize"), earlier + text[at : at + room].decode(errors="ignore"))
    return Summarized(agent, instruction("summarized", summary=summary, prompt=talk.prompt), len(talk.entries) - start)
