"""OpenAI's Responses protocol. Its newer models take tools only over this one."""

from collections.abc import AsyncIterator
from typing import ClassVar

from deepagent_platform.events import Entry, Said, ToolFinished, Usage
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
from deepagent_platform.models.providers.openai_sdk import OpenAIProvider, tokens_of
from deepagent_platform.models.request import Request
from deepagent_platform.util.text import to_json

_WHOLE_WITHOUT_ID = ("reasoning", "message", "function_call")


def _message(role: str, text: str | list[Json]) -> Json:
    return {"type": "message", "role": role, "content": text}


def _with_images(text: str, images: list[str]) -> str | list[Json]:
    parts = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in images]
    return [{"type": "input_text", "text": text}, *parts] if images else text


def _items(entry: Entry) -> list[Json]:
    if isinstance(entry, Said):
        return [_message("user", _with_images(entry.text, entry.images))]
    if isinstance(entry, ToolFinished):
        return [
            {"type": "function_call_output", "call_id": entry.call, "output": _with_images(entry.output, entry.images)}
        ]
    calls = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": to_json(call.args)}
        for call in entry.calls
    ]
    # Nothing is stored at the provider, so an item's id would refer to what it does not have.
    native = [
        {key: value for key, value in item.items() if key != "id" or item["type"] not in _WHOLE_WITHOUT_ID}
        for item in extras_of(entry.native).get("output", ())
    ]
    items = with_calls(native, "function_call", calls)
    # Reasoning is refused without the item that followed it.
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    if entry.text and not any(item["type"] == "message" for item in items):
        return [_message("assistant", entry.text), *items]
    return items


def _to_send_back(output: list[Json]) -> list[Json] | None:
    """The output items, where they hold more than text and calls: encrypted reasoning, or the phase of a message."""
    kept = [item for item in output if item["type"] != "reasoning" or item.get("encrypted_content")]
    return kept if any(item["type"] == "reasoning" or item.get("phase") for item in kept) else None


class Responses(OpenAIProvider):
    path: ClassVar[str] = "/responses"
    cap_key = "max_output_tokens"

    def body(self, request: Request, *, stream: bool) -> Json:
        items = [_message("system", request.system)] if request.system else []
        items += [item for entry in request.entries for item in _items(entry)]
        # Strict mode is the default here, and rejects many ordinary schemas.
        functions = [{"type": "function", **tool["function"], "strict": False} for tool in request.tools]
        body = {"input": items, "tools": functions, "store": False, "stream": stream}
        if request.must_call:
            body["tool_choice"] = "required"
        return self.with_cache_marks(body, request, items, "input_text")

    def usage(self, body: Json) -> tuple[Usage, Json]:
        searches = sum(item.get("type") == "web_search_call" for item in body.get("output") or ())
        return tokens_of(body.get("usage"), "input", "output"), billing_of(body) | {"web_searches": searches}

    def completion(self, body: Json) -> Completion:
        output = body["output"]
        calls = [item for item in output if item["type"] == "function_call"]
        messages = [item for item in output if item["type"] == "message"]
        if not calls:
            # Commentary is about work to come, and no answer.
            messages = [item for item in messages if item.get("phase") != "commentary"]
        parts = [part for item in messages for part in item["content"]]
        finish = (body.get("incomplete_details") or {}).get("reason") or body.get("status")
        if any(part["type"] == "refusal" for part in parts):
            finish = "refusal"
        elif self.usage(body)[0].output == self.params.get("max_output_tokens"):
            finish = "max_output_tokens"  # llama.cpp calls a reply that it cut off "completed"
        native = _to_send_back(output)
        return Completion(
            text="".join(part.get("text") or part.get("refusal") or "" for part in parts),
            calls=[tool_call(item["call_id"], item["name"], item["arguments"]) for item in calls],
            finish=finish,
            native=extras(output=native) if native else None,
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
