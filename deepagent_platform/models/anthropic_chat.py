"""Anthropic's Messages protocol."""

from collections.abc import AsyncIterator, Sequence
from types import ModuleType
from typing import Any, ClassVar

import anthropic
import msgspec
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from deepagent_platform.events import Usage
from deepagent_platform.models.catalog import ANTHROPIC_MAX_TOKENS
from deepagent_platform.models.prices import billing_of
from deepagent_platform.models.sdk_chat import BrokenReply, Json, OnText, SdkChat, ai_message, with_call_ids

_CACHE = {"cache_control": {"type": "ephemeral"}}
_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def _blocks(message: BaseMessage) -> list[Json]:
    if isinstance(message, ToolMessage):
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.content}
        return [result | {"is_error": True} if message.status == "error" else result]
    if native := message.additional_kwargs.get("blocks"):
        return with_call_ids(native, "tool_use", "id", message)
    text = str(message.text)
    return [{"type": "text", "text": text}] * bool(text.strip()) + [
        {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["args"]}
        for call in getattr(message, "tool_calls", ())
    ]


class Messages(SdkChat):
    sdk: ClassVar[ModuleType] = anthropic
    path: ClassVar[str] = "/v1/messages"

    @property
    def _llm_type(self) -> str:
        return "anthropic"

    def connect(self, **options: Any) -> Any:
        return anthropic.AsyncAnthropic(**options)

    def key_header(self, key: str | None) -> Json:
        return {"X-Api-Key": key or anthropic.omit}

    def request(self, messages: list[BaseMessage], tools: Sequence[Json], stream: bool) -> Json:
        body: Json = {"max_tokens": ANTHROPIC_MAX_TOKENS, "stream": stream}
        turns: list[Json] = []
        for message in messages:
            role, blocks = "assistant" if message.type == "ai" else "user", _blocks(message)
            if message.type == "system":
                body["system"] = [block | _CACHE for block in blocks]
            elif turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": blocks})
        # Writing to the cache costs a quarter more, which a task that ends at its first reply never earns back.
        if len(turns) > 1:
            turns[-1]["content"][-1] = turns[-1]["content"][-1] | _CACHE
        if tools:
            functions = [tool["function"] for tool in tools]
            body["tools"] = [
                {"name": tool["name"], "description": tool.get("description", ""), "input_schema": tool["parameters"]}
                for tool in functions
            ]
        return body | {"messages": turns}

    def usage(self, body: Json) -> tuple[Usage, Json]:
        usage = body.get("usage") or {}
        read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
        tokens = Usage(
            (usage.get("input_tokens") or 0) + read + written, usage.get("output_tokens") or 0, read, written
        )
        return tokens, billing_of(usage) | {
            "cache_write_1h_tokens": (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"),
            "web_searches": (usage.get("server_tool_use") or {}).get("web_search_requests"),
        }

    def reply(self, body: Json) -> AIMessage:
        blocks = body["content"]
        return ai_message(
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            [(block["id"], block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"],
            self.usage(body)[0],
            body.get("stop_reason"),
            {"blocks": blocks} if any(block["type"] not in ("text", "tool_use") for block in blocks) else {},
        )

    async def assemble(self, chunks: AsyncIterator[Json], on_text: OnText) -> Json:
        body: Json = {"content": [], "usage": {}}
        async for chunk in chunks:
            if chunk["type"] == "message_start":
                body["usage"] = chunk["message"]["usage"]
            elif chunk["type"] == "content_block_start":
                body["content"].append(chunk["content_block"])
            elif chunk["type"] == "content_block_delta" and (key := _DELTAS.get(chunk["delta"]["type"])):
                block = body["content"][chunk["index"]]
                block[key] = block.get(key, "") + chunk["delta"][key]
                if key == "text":
                    await on_text(chunk["delta"][key])
            elif chunk["type"] == "message_delta":
                body["stop_reason"] = chunk["delta"].get("stop_reason")
                body["usage"] |= {key: value for key, value in chunk["usage"].items() if value is not None}
        if not body.get("stop_reason"):
            raise BrokenReply("the stream ended before the reply did")
        for block in body["content"]:
            if (arguments := block.pop("partial_json", "")) and body["stop_reason"] == "tool_use":
                block["input"] = msgspec.json.decode(arguments)
        return body
