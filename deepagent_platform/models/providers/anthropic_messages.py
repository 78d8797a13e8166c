"""Anthropic's Messages protocol."""

from collections.abc import AsyncIterator
from itertools import takewhile
from types import ModuleType
from typing import Any, ClassVar

import anthropic

from deepagent_platform.events import Entry, Said, ToolFinished, Usage
from deepagent_platform.models.catalog import DEFAULT_REPLY_LIMITS
from deepagent_platform.models.prices import billing_of
from deepagent_platform.models.providers.base import (
    BrokenReply,
    Completion,
    Json,
    OnText,
    extras,
    extras_of,
    tool_call,
    with_calls,
)
from deepagent_platform.models.providers.sdk import SdkProvider
from deepagent_platform.models.request import Request, caches_conversation

_CACHE = {"cache_control": {"type": "ephemeral"}}
_THINKING = ("thinking", "redacted_thinking")
_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def _with_images(text: str, images: list[str]) -> list[Json]:
    pairs = (url.removeprefix("data:").split(";base64,") for url in images)
    sources = ({"type": "base64", "media_type": kind, "data": data} for kind, data in pairs)
    return [{"type": "text", "text": text}, *({"type": "image", "source": source} for source in sources)]


def _blocks(entry: Entry) -> list[Json]:
    if isinstance(entry, Said):
        return _with_images(entry.text, entry.images)
    if isinstance(entry, ToolFinished):
        content = _with_images(entry.output, entry.images) if entry.images else entry.output
        result = {"type": "tool_result", "tool_use_id": entry.call, "content": content}
        return [result if entry.ok else result | {"is_error": True}]
    calls = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.args} for call in entry.calls]
    text = [{"type": "text", "text": entry.text}] if entry.text else []
    native = [
        block for block in extras_of(entry.native).get("blocks", ()) if block["type"] != "text" or block["text"].strip()
    ]
    blocks = with_calls(native, "tool_use", calls) if native else text + calls
    # A turn may not end in thinking.
    return blocks + text if blocks[-1]["type"] in _THINKING and text else blocks


class Messages(SdkProvider):
    sdk: ClassVar[ModuleType] = anthropic
    path: ClassVar[str] = "/v1/messages"

    def connect(self, **options: Any) -> Any:
        return anthropic.AsyncAnthropic(**options)

    def key_header(self, key: str | None) -> Json:
        return {"X-Api-Key": key or anthropic.omit}

    def body(self, request: Request, *, stream: bool) -> Json:
        turns: list[Json] = []
        for entry in request.entries:
            role = "user" if isinstance(entry, Said | ToolFinished) else "assistant"
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += _blocks(entry)
        system: list[Json] = [{"type": "text", "text": request.system}] if request.system.strip() else []
        if request.context_characters:
            text = turns[0]["content"][0]["text"]
            pieces = (text[: request.context_characters], text[request.context_characters :])
            turns[0]["content"][:1] = [{"type": "text", "text": piece} for piece in pieces if piece.strip()]
        if request.cache_key and (prefix := turns[0]["content"][:1] if request.context_characters else system):
            prefix[0] |= _CACHE
        if caches_conversation(request):
            turns[-1]["content"][-1] |= _CACHE
        body: Json = {"max_tokens": DEFAULT_REPLY_LIMITS["anthropic"], "stream": stream, "messages": turns}
        if system:
            body["system"] = system
        if request.tools:
            functions = [tool["function"] for tool in request.tools]
            body["tools"] = [
                {"name": tool["name"], "description": tool.get("description", ""), "input_schema": tool["parameters"]}
                for tool in functions
            ]
        if request.must_call and "thinking" not in self.params:
            body["tool_choice"] = {"type": "any"}
        return body

    def params_for(self, request: Request) -> Json:
        """With a budget for thinking, a turn that is under way must have begun with some. If not, it ends without."""
        if self.params.get("thinking", {}).get("type") != "enabled":
            return self.params
        turn = list(takewhile(lambda entry: not isinstance(entry, Said), reversed(request.entries)))
        if not turn or _blocks(turn[-1])[0]["type"] in _THINKING:
            return self.params
        return {key: value for key, value in self.params.items() if key != "thinking"}

    def usage(self, body: Json) -> tuple[Usage, Json]:
        usage = body.get("usage") or {}
        read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
        tokens = Usage(
            input=(usage.get("input_tokens") or 0) + read + written,
            output=usage.get("output_tokens") or 0,
            cache_read=read,
            cache_write=written,
        )
        return tokens, billing_of(usage) | {
            "cache_write_1h_tokens": (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"),
            "web_searches": (usage.get("server_tool_use") or {}).get("web_search_requests"),
        }

    def completion(self, body: Json) -> Completion:
        blocks, details = body["content"], body.get("stop_details") or {}
        is_plain = all(block["type"] in ("text", "tool_use") for block in blocks)
        return Completion(
            text="".join(block["text"] for block in blocks if block["type"] == "text"),
            calls=[
                tool_call(block["id"], block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"
            ],
            finish=body.get("stop_reason"),
            details=": ".join(filter(None, [details.get("category"), details.get("explanation")])),
            native=None if is_plain else extras(blocks=blocks),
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
                body |= {key: chunk["delta"].get(key) for key in ("stop_reason", "stop_details")}
                body["usage"] |= {key: value for key, value in chunk["usage"].items() if value is not None}
        if not body.get("stop_reason"):
            raise BrokenReply("the stream ended before the reply did")
        for block in body["content"]:
            if arguments := block.pop("partial_json", ""):
                call = tool_call("", "", arguments)
                block["input"] = arguments if call.error else call.args
        return body
