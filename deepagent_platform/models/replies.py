"""Decides what of a completion is an answer: not its thoughts, and nothing that ended for an unknown reason."""

from deepagent_platform.events import Replied
from deepagent_platform.models.providers.base import Completion
from deepagent_platform.models.thoughts import without_thoughts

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
