"""Decides what of a completion is an answer: not its thoughts, and nothing that ended for an unknown reason."""

import re
from collections.abc import Awaitable, Callable

from deepagent_platform.events import Replied
from deepagent_platform.models.providers.base import Completion

MALFORMED_CALL = "malformed_call"
_FINISHED = {
    *("", "stop", "end_turn", "stop_sequence", "completed", "complete", "eos", "eos_token", "end", "normal"),
    *("tool_calls", "tool_call", "tool_use", "function_call"),
}
_TRUNCATED = {
    *("length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded", "incomplete"),
    *("token_limit", "time_limit"),
}
_REFUSED = {
    *("content_filter", "content_filtered", "refusal", "safety", "recitation", "prohibited_content", "blocklist"),
    *("spii", "image_safety", "guardrail_intervened", "sensitive"),
}
_BAD_CALL = {"malformed_function_call", "malformed_tool_use", "unexpected_tool_call", "schema_enforcement_failed"}

_OPENING = ("<think>", "<thinking>", "<thought>", "<reasoning>", "[THINK]")
_CLOSING = re.compile(r"</(?:think|thinking|thought|reasoning)>|\[/THINK\]")
# Where the chat template opens the thought, the reply only closes it.
_CLOSING_ALONE = re.compile(r"^</think>[ \t]*$", re.MULTILINE)


def to_reply(completion: Completion, agent: str, label: str) -> Replied:
    reply = Replied(agent, label, without_thoughts(completion.text), completion.calls, completion.usage, cost=None)
    reply.message_id = completion.id
    finish = (completion.finish or "").lower()
    if finish in _TRUNCATED:
        reply.stop = "truncated"
    elif finish in _REFUSED:
        reply.stop, reply.cause = "refused", completion.details or ("" if finish == "refusal" else finish)
    elif finish in _BAD_CALL:
        reply.calls, reply.cause = [], MALFORMED_CALL
    elif finish not in _FINISHED:
        reply.stop, reply.cause = "aside", f"{finish} {completion.details}".strip()
    return reply


def without_thoughts(text: str) -> str:
    """Only thoughts at the start count: further on, the same tags are more likely quoted."""
    if text.lstrip().startswith(_OPENING):
        closing = _CLOSING.search(text)
        return without_thoughts(text[closing.end() :].lstrip()) if closing else ""
    closing = _CLOSING_ALONE.search(text)
    before = text[: closing.start()] if closing else ""
    if closing and "<think>" not in before and before.count("```") % 2 == 0:
        return text[closing.end() :].lstrip()
    return text


class WithoutThoughts:
    """Passes a streamed text on, once it is past any thoughts at its start."""

    def __init__(self, show: Callable[[str], Awaitable[None]]) -> None:
        self._show = show
        self._held: str | None = ""

    async def add(self, text: str) -> None:
        if self._held is not None:
            self._held += text
            text = without_thoughts(self._held) if self._held.lstrip().startswith(_OPENING) else self._held
            if any(opening.startswith(text.lstrip()) for opening in _OPENING):
                return
            self._held = None
        await self._show(text)
