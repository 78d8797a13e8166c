"""Between a conversation's entries and LangChain's messages."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from deepagent_platform.events import Entry, Replied, Said, ToolCall, Usage

_STOPS: dict[str, Literal["truncated", "refused"]] = {
    **dict.fromkeys(
        ["length", "max_tokens", "max_output_tokens", "model_context_window_exceeded", "incomplete"], "truncated"
    ),
    **dict.fromkeys(
        ["content_filter", "refusal", "safety", "recitation", "prohibited_content", "guardrail_intervened"], "refused"
    ),
}


def to_messages(system: str, entries: Iterable[Entry], model: str | None = None) -> list[BaseMessage]:
    """A reply's native parts, such as signed reasoning, go back only to the `model` that made them."""
    messages: list[BaseMessage] = [SystemMessage(system)] if system else []
    for entry in entries:
        if isinstance(entry, Said):
            messages.append(HumanMessage(entry.text))
        elif isinstance(entry, Replied):
            native = entry.native if entry.native and entry.model == model else {}
            calls = [{"id": call.id, "name": call.name, "args": call.args} for call in entry.calls]
            if entry.dropped_calls:
                native = {**native, "content": None}  # another provider's own blocks would still hold them
            content = native.get("content") or entry.text or ("" if calls else "(no answer)")
            messages.append(AIMessage(content, tool_calls=calls, additional_kwargs=native.get("kwargs", {})))
        else:
            status = "success" if entry.ok else "error"
            messages.append(ToolMessage(entry.output, tool_call_id=entry.call, name=entry.name, status=status))
    return messages


def to_reply(message: AIMessage, agent: str, model: str) -> Replied:
    metadata = message.response_metadata
    finish = (metadata.get("incomplete_details") or {}).get("reason") or next(
        filter(None, map(metadata.get, ("finish_reason", "stop_reason", "done_reason", "stopReason"))), ""
    )
    refusal = message.additional_kwargs.get("refusal")
    counted: Any = message.usage_metadata or {}
    details = counted.get("input_token_details") or {}
    calls = [ToolCall(call["id"] or "", call["name"], call["args"]) for call in message.tool_calls]
    calls += [
        ToolCall(call.get("id") or "", call.get("name") or "", {}, call.get("error") or "not valid JSON")
        for call in message.invalid_tool_calls
    ]
    is_plain = isinstance(message.content, str)
    native = {"content": None if is_plain else message.content, "kwargs": message.additional_kwargs}
    return Replied(
        agent,
        model,
        str(refusal or (message.content if is_plain else message.text)),
        calls,
        Usage(
            counted.get("input_tokens", 0),
            # Some providers count thinking only in the total.
            max(counted.get("output_tokens", 0), counted.get("total_tokens", 0) - counted.get("input_tokens", 0)),
            details.get("cache_read") or 0,
            details.get("cache_creation") or 0,
        ),
        None,
        "refused" if refusal else _STOPS.get(str(finish).lower(), "done"),
        msgspec.to_builtins(native, enc_hook=str) if any(native.values()) else None,
    )
