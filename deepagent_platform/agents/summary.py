"""Summarizes a conversation that has outgrown its model. The summarizer reads all that it replaces."""

from collections.abc import Awaitable, Callable

from deepagent_platform.agents.instructions import instruction
from deepagent_platform.agents.setup import AgentSetup
from deepagent_platform.events import Entry, Replied, Said, Summarized, ToolFinished
from deepagent_platform.store.conversation import BYTES_PER_TOKEN, Conversation, size_of
from deepagent_platform.util.text import to_json

_SMALLEST_PIECE = 4000


def _line(entry: Entry) -> str:
    if isinstance(entry, Replied):
        return "\n".join(
            [f"agent: {entry.text}", *(f"agent calls {call.name}({to_json(call.args)})" for call in entry.calls)]
        )
    line = f"user: {entry.text}" if isinstance(entry, Said) else f"{entry.name} returned: {entry.output}"
    return f"{line}\n[say in the summary that this image is no longer shown]" if entry.images else line


def _split(entries: list[Entry], max_tokens: int) -> int:
    """Where the kept tail starts: it fills at most a quarter of `max_tokens`, and parts no call from its result."""
    start, size = len(entries), 0
    for index in range(len(entries) - 1, 0, -1):
        if (size := size + size_of(entries[index])) > max_tokens // 4:
            break
        if not isinstance(entries[index], ToolFinished):
            start = index
    return start


async def summarize(
    agent: str,
    conversation: Conversation,
    setup: AgentSetup,
    ask: Callable[[str, str], Awaitable[str]],
    *,
    was_refused: bool,
) -> Summarized | None:
    """None if there is nothing to gain. `ask` puts a system prompt and a text to the model."""
    max_tokens, room = setup.max_context_tokens, setup.max_input_bytes
    if was_refused:
        # The model's window is smaller than this conversation, whatever its profile says.
        max_tokens = min(max_tokens, sum(map(size_of, conversation.entries)))
        room = min(room, max(_SMALLEST_PIECE, max_tokens * BYTES_PER_TOKEN // 2))
    start = _split(conversation.entries, max_tokens)
    if not any(isinstance(entry, Replied) for entry in conversation.entries[:start]):
        return None
    text = "\n\n".join(map(_line, conversation.entries[len(conversation.shared) : start])).encode()
    summary = ""
    for at in range(0, len(text), room):
        earlier = f"Summary of what came before, to carry into yours:\n{summary}\n\n" if summary else ""
        summary = await ask(instruction("summarize"), earlier + text[at : at + room].decode(errors="ignore"))
    return Summarized(
        agent, instruction("summarized", summary=summary, prompt=conversation.prompt), len(conversation.entries) - start
    )
