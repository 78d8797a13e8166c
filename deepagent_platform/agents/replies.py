"""Makes a model's reply fit to store, and tells one that is no answer."""

import re

from deepagent_platform.errors import TaskError
from deepagent_platform.events import Entry, Replied, Said, ToolFinished
from deepagent_platform.models.providers.history import call_id
from deepagent_platform.store.conversation import Conversation
from deepagent_platform.tools.base import TOO_DEEP, is_too_deep
from deepagent_platform.util.text import one_line

MAX_CALLS = 100
REPEATS = 3
_ENTRIES_LOOKED_BACK = 60
_CALL_ID = re.compile(r"[\w-]{1,40}", re.ASCII)


def tidy_calls(reply: Replied, conversation: Conversation) -> None:
    """Hold its calls to the limits, and give each an id that is new and that every provider takes."""
    if len(reply.calls) > MAX_CALLS:
        reply.calls, reply.dropped_calls = reply.calls[:MAX_CALLS], len(reply.calls) - MAX_CALLS
    taken: set[str] = set()
    for index, call in enumerate(reply.calls):
        if is_too_deep(call.args):
            call.args, call.error, reply.native = {}, TOO_DEEP, None
        if call.id in taken or call.id in conversation.call_ids or not _CALL_ID.fullmatch(call.id):
            call.id = call_id(conversation.replies, index)
        taken.add(call.id)


def repeated_call(entries: list[Entry]) -> tuple[str, int] | None:
    """The name and count of a call in the last reply that has, since the prompt, given one result again and again."""
    replies: list[list[tuple[str, object, object]]] = []
    outputs: dict[str, object] = {}
    for entry in reversed(entries[-_ENTRIES_LOOKED_BACK:]):
        if isinstance(entry, Said) and entry.kind == "prompt":
            break
        if isinstance(entry, ToolFinished):
            outputs[entry.call] = entry.output
        elif isinstance(entry, Replied):
            replies.append([(call.name, call.args, outputs.get(call.id)) for call in entry.calls])
    for call in replies[0] if replies else ():
        if (times := sum(call in calls for calls in replies)) >= REPEATS:
            return call[0], times
    return None


def raise_unless_answer(reply: Replied) -> None:
    if reply.stop == "truncated":
        advice = "ask for less, or raise the limit in params"
        raise TaskError("truncated", f"{reply.model} was cut off at its token limit; {advice}")
    if reply.stop == "refused":
        said = one_line(" ".join([reply.cause, reply.text]), 300)
        raise TaskError("refused", f"{reply.model} refused: {said or 'it gave no reason'}")
    if reply.stop == "aside":
        raise TaskError("provider", f'{reply.model} stopped without an answer, and gave "{reply.cause}" as the reason')
