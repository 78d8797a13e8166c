"""Between a conversation's entries and LangChain's messages."""

from collections.abc import Iterable
from typing import Any

import msgspec
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from deepagent_platform.events import Entry, Replied, Said, ToolCall, ToolFinished, Usage
from deepagent_platform.models.prices import billing_of
from deepagent_platform.models.providers.base import Completion, extras_of
from deepagent_platform.models.providers.pictures import content_of

_FINISH_KEYS = ("finish_reason", "stop_reason", "done_reason", "stopReason")


def to_messages(entries: Iterable[Entry], *, system: str = "", with_native: bool = False) -> list[BaseMessage]:
    messages: list[BaseMessage] = [SystemMessage(system)] if system else []
    for entry in entries:
        if isinstance(entry, Said):
            messages.append(HumanMessage(content_of(entry.text, entry.images)))
        elif isinstance(entry, ToolFinished):
            status = "success" if entry.ok else "error"
            content = content_of(entry.output, entry.images)
            messages.append(ToolMessage(content, tool_call_id=entry.call, name=entry.name, status=status))
        else:
            native = entry.native if with_native else None
            calls = [{"id": call.id, "name": call.name, "args": call.args} for call in entry.calls]
            content = _native_content(entry) if native else None
            text = entry.text or ("" if calls else "(no answer)")
            messages.append(AIMessage(content or text, tool_calls=calls, additional_kwargs=extras_of(native)))
    return messages


def _native_content(reply: Replied) -> list[Any] | None:
    """A provider's own blocks, without empty text, and without calls: the adapter adds those from `tool_calls`."""
    blocks = [
        block
        for block in (reply.native or {}).get("content") or ()
        if not (isinstance(block, dict) and block.get("type") in ("tool_use", "function_call", "tool_call"))
        and not (isinstance(block, dict) and block.get("type") == "text" and not block.get("text", "").strip())
    ]
    has_text = any(isinstance(block, str) or block.get("type") == "text" for block in blocks)
    return blocks if has_text or not reply.text else [*blocks, {"type": "text", "text": reply.text}]


def to_entry(message: BaseMessage, agent: str) -> Entry:
    text = str(message.text)
    if isinstance(message, AIMessage):
        calls = [ToolCall(call["id"] or "", call["name"], call["args"]) for call in message.tool_calls]
        return Replied(agent, model="", text=text, calls=calls, usage=Usage(), cost=0.0)
    if isinstance(message, ToolMessage):
        return ToolFinished(agent, message.tool_call_id, message.name or "", text, ok=message.status != "error")
    return Said(agent, text, "note")


def to_completion(message: AIMessage) -> Completion:
    metadata = message.response_metadata
    finish = (metadata.get("incomplete_details") or {}).get("reason")
    finish = finish or next(filter(None, map(metadata.get, _FINISH_KEYS)), None)
    # Gemini reports a blocked prompt apart from the reply, which is then empty.
    blocked = (metadata.get("prompt_feedback") or {}).get("block_reason")
    refusal = message.additional_kwargs.get("refusal")
    counted: Any = message.usage_metadata or {}
    read, details = counted.get("input_tokens", 0), counted.get("input_token_details") or {}
    calls = [ToolCall(call["id"] or "", call["name"], call["args"]) for call in message.tool_calls]
    calls += [
        ToolCall(call.get("id") or "", call.get("name") or "", {}, call.get("error") or "not valid JSON")
        for call in message.invalid_tool_calls
    ]
    is_plain = isinstance(message.content, str)
    native = {"content": None if is_plain else message.content, "kwargs": message.additional_kwargs}
    return Completion(
        text=str(refusal or (message.content if is_plain else message.text)),
        calls=calls,
        finish="refusal" if refusal or blocked else finish and str(finish),
        details=str(blocked or ""),
        usage=Usage(
            input=read,
            # Some providers count thinking only in the total.
            output=max(counted.get("output_tokens", 0), counted.get("total_tokens", 0) - read),
            cache_read=details.get("cache_read") or 0,
            cache_write=details.get("cache_creation") or 0,
        ),
        native=msgspec.to_builtins(native, enc_hook=str) if any(native.values()) else None,
        billing=billing_of(metadata),
        server=metadata.get("system_fingerprint"),
    )
