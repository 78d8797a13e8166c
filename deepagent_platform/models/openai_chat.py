"""OpenAI's two protocols: Chat Completions, which compatible servers speak, and Responses."""

from collections.abc import AsyncIterator, Sequence
from types import ModuleType
from typing import Any, ClassVar

import openai
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from deepagent_platform.events import Usage
from deepagent_platform.models.prices import billing_of
from deepagent_platform.models.sdk_chat import BrokenReply, Json, OnText, SdkChat, ai_message, with_call_ids
from deepagent_platform.text import to_json

_ROLES = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}
_REASONING = ("reasoning_content", "reasoning_details")


def _usage(usage: Json | None, read: str, written: str) -> Usage:
    usage = usage or {}
    details = usage.get(f"{read}_tokens_details") or {}
    counts = (
        usage.get(f"{read}_tokens"),
        usage.get(f"{written}_tokens"),
        details.get("cached_tokens"),
        details.get("cache_write_tokens"),
    )
    counted = Usage(*(int(number or 0) for number in counts))
    # Some servers count thinking only in the total.
    if counted.input:
        counted.output = max(counted.output, int(usage.get("total_tokens") or 0) - counted.input)
    return counted


class _OpenAI(SdkChat):
    sdk: ClassVar[ModuleType] = openai

    @property
    def _llm_type(self) -> str:
        return "openai"

    def connect(self, **options: Any) -> Any:
        return openai.AsyncOpenAI(**options)

    def key_header(self, key: str | None) -> Json:
        return {"Authorization": f"Bearer {key}" if key else openai.omit}


class ChatCompletions(_OpenAI):
    path: ClassVar[str] = "/chat/completions"

    def request(self, messages: list[BaseMessage], tools: Sequence[Json], stream: bool) -> Json:
        body: Json = {"messages": [self._message(message) for message in messages]}
        if tools:
            body["tools"] = tools
        return body | {"stream": True, "stream_options": {"include_usage": True}} if stream else body

    def _message(self, message: BaseMessage) -> Json:
        wire: Json = {"role": _ROLES[message.type], "content": message.content}
        if isinstance(message, ToolMessage):
            wire["tool_call_id"] = message.tool_call_id
        elif isinstance(message, AIMessage) and message.tool_calls:
            native = message.additional_kwargs
            wire |= {key: native[key] for key in _REASONING if key in native}
            wire["tool_calls"] = [
                {
                    "id": call["id"],
                    "type": "function",
                    "function": {"name": call["name"], "arguments": to_json(call["args"])},
                    **native.get(f"call {index}", {}),
                }
                for index, call in enumerate(message.tool_calls)
            ]
        return wire

    def usage(self, body: Json) -> tuple[Usage, Json]:
        return _usage(body.get("usage"), "prompt", "completion"), billing_of(body)

    def reply(self, body: Json) -> AIMessage:
        choice = body["choices"][0]
        message = choice["message"]
        calls = message.get("tool_calls") or []
        text = message.get("content") or message.get("refusal") or ""
        if isinstance(text, list):
            text = "".join(part.get("text", "") for part in text)
        if choice.get("finish_reason") in ("error", "abort"):
            raise BrokenReply("the server gave up in the middle of the reply")
        # Some servers sign their reasoning, and refuse a later request that does not bring it back.
        native = {key: message[key] for key in _REASONING if calls and message.get(key)}
        for index, call in enumerate(calls):
            if call.get("extra_content"):
                native[f"call {index}"] = {"extra_content": call["extra_content"]}
        reply = ai_message(
            text,
            [(call.get("id"), call["function"].get("name"), call["function"].get("arguments")) for call in calls],
            self.usage(body)[0],
            "refusal" if message.get("refusal") else choice.get("finish_reason"),
            native,
        )
        reply.response_metadata["system_fingerprint"] = body.get("system_fingerprint")
        return reply

    async def assemble(self, chunks: AsyncIterator[Json], on_text: OnText) -> Json:
        texts: dict[str, list[str]] = {"content": [], "refusal": [], "reasoning_content": []}
        calls: list[Json] = []
        by_index: dict[int, Json] = {}
        body: Json = {}
        finish = None
        async for chunk in chunks:
            body |= {key: chunk[key] for key in ("usage", "system_fingerprint", "service_tier") if chunk.get(key)}
            for choice in chunk.get("choices") or ():
                finish, delta = choice.get("finish_reason") or finish, choice.get("delta") or {}
                for key, pieces in texts.items():
                    pieces.append(delta.get(key) or "")
                if delta.get("content"):
                    await on_text(delta["content"])
                for piece in delta.get("tool_calls") or ():
                    _add_piece(piece, calls, by_index)
        if finish is None:
            raise BrokenReply("the stream ended before the reply did")
        message = {key: "".join(pieces) for key, pieces in texts.items()} | {"tool_calls": calls}
        return body | {"choices": [{"message": message, "finish_reason": finish}]}


def _add_piece(piece: Json, calls: list[Json], by_index: dict[int, Json]) -> None:
    function = piece.get("function") or {}
    call = by_index.get(index := piece.get("index") or 0)
    # Local servers give every call index 0, so a new id, or a name after whole arguments, also starts one.
    if call is None or (
        function.get("name")
        and (piece.get("id") not in (call.get("id"), None, "") or call["function"]["arguments"].rstrip().endswith("}"))
    ):
        calls.append(call := piece | {"function": {"name": function.get("name"), "arguments": ""}})
        by_index[index] = call
    arguments = function.get("arguments") or ""
    call["function"]["arguments"] += arguments if isinstance(arguments, str) else to_json(arguments)


class Responses(_OpenAI):
    """OpenAI's newer models take tools only over this protocol."""

    path: ClassVar[str] = "/responses"
    cap_key: str = "max_output_tokens"

    def request(self, messages: list[BaseMessage], tools: Sequence[Json], stream: bool) -> Json:
        items: list[Json] = []
        for message in messages:
            if isinstance(message, ToolMessage):
                items.append(
                    {"type": "function_call_output", "call_id": message.tool_call_id, "output": message.content}
                )
            elif native := message.additional_kwargs.get("output"):
                items += with_call_ids(native, "function_call", "call_id", message)
            else:
                if message.content:
                    items.append({"type": "message", "role": _ROLES[message.type], "content": message.content})
                items += [
                    {
                        "type": "function_call",
                        "call_id": call["id"],
                        "name": call["name"],
                        "arguments": to_json(call["args"]),
                    }
                    for call in getattr(message, "tool_calls", ())
                ]
        # Strict mode is the default here, and rejects many ordinary schemas.
        functions = [{"type": "function", **tool["function"], "strict": False} for tool in tools]
        return {"input": items, "tools": functions, "store": False, "stream": stream}

    def usage(self, body: Json) -> tuple[Usage, Json]:
        searches = sum(item.get("type") == "web_search_call" for item in body.get("output") or ())
        return _usage(body.get("usage"), "input", "output"), billing_of(body) | {"web_searches": searches}

    def reply(self, body: Json) -> AIMessage:
        output = body["output"]
        parts = [part for item in output if item["type"] == "message" for part in item["content"]]
        finish = (body.get("incomplete_details") or {}).get("reason") or body.get("status")
        usage, _ = self.usage(body)
        if usage.output == self._body_params.get("max_output_tokens"):
            finish = "max_output_tokens"  # llama.cpp calls a reply that it cut off "completed"
        can_echo = all(item.get("encrypted_content") for item in output if item["type"] == "reasoning")
        return ai_message(
            "".join(part.get("text") or part.get("refusal") or "" for part in parts),
            [(item["call_id"], item["name"], item["arguments"]) for item in output if item["type"] == "function_call"],
            usage,
            "refusal" if any(part["type"] == "refusal" for part in parts) else finish,
            {"output": output} if can_echo and any(item["type"] == "reasoning" for item in output) else {},
        )

    async def assemble(self, chunks: AsyncIterator[Json], on_text: OnText) -> Json:
        async for chunk in chunks:
            if chunk["type"] == "response.output_text.delta":
                await on_text(chunk["delta"])
            elif chunk["type"] in ("response.completed", "response.incomplete", "response.failed"):
                return dict(chunk["response"])
            elif chunk["type"] == "error":
                return {"error": chunk}
        raise BrokenReply("the stream ended before the reply did")
