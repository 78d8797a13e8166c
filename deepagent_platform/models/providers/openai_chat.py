"""OpenAI's Chat Completions protocol, which compatible servers speak."""

from collections.abc import AsyncIterator
from typing import Any, ClassVar

from deepagent_platform.events import Entry, Said, ToolFinished, Usage
from deepagent_platform.models.catalog import ModelEntry
from deepagent_platform.models.prices import billing_of
from deepagent_platform.models.providers.base import (
    NO_GEMINI_SIGNATURE,
    BrokenReply,
    Completion,
    Json,
    OnText,
    extras,
    extras_of,
    tool_call,
)
from deepagent_platform.models.providers.openai_sdk import OPENAIS_OWN, OpenAIProvider, tokens_of
from deepagent_platform.models.providers.pictures import content_of
from deepagent_platform.models.request import Request
from deepagent_platform.util.text import to_json

_REASONING = ("reasoning_content", "reasoning_details")
_UNSIGNED = {"extra_content": {"google": {"thought_signature": NO_GEMINI_SIGNATURE}}}


class ChatCompletions(OpenAIProvider):
    path: ClassVar[str] = "/chat/completions"

    def __init__(self, model: ModelEntry) -> None:
        super().__init__(model)
        name = model.name.lower()
        # OpenAI's own models refuse the older name, and many other servers know no other.
        self.cap_key = "max_completion_tokens" if OPENAIS_OWN.match(name) else "max_tokens"
        # These refuse a reply that comes without reasoning, as one of a fallback model does.
        self._least_reasoning = {"reasoning_content": ""} if name.startswith(("deepseek-", "kimi-")) else {}
        self._least_signature = _UNSIGNED if name.startswith(("gemini-", "google/gemini-")) else {}

    def body(self, request: Request, *, stream: bool) -> Json:
        system = [{"role": "system", "content": request.system}] if request.system else []
        body: Json = {"messages": system + [self._message(entry) for entry in request.entries]}
        if request.tools:
            body["tools"] = request.tools
        if request.must_call:
            body["tool_choice"] = "required"
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return self.with_cache_marks(body, request, body["messages"], "text")

    def _message(self, entry: Entry) -> Json:
        if isinstance(entry, Said):
            return {"role": "user", "content": content_of(entry.text, entry.images)}
        if isinstance(entry, ToolFinished):
            return {"role": "tool", "content": entry.output, "tool_call_id": entry.call}
        native = extras_of(entry.native)
        message: Json = {"role": "assistant", "content": entry.text, **self._least_reasoning}
        if entry.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": to_json(call.args)},
                    **native.get(f"call {index}", {} if native or index else self._least_signature),
                }
                for index, call in enumerate(entry.calls)
            ]
        return message | {key: native[key] for key in _REASONING if key in native}

    def usage(self, body: Json) -> tuple[Usage, Json]:
        return tokens_of(body.get("usage"), "prompt", "completion"), billing_of(body)

    def completion(self, body: Json) -> Completion:
        choice = body["choices"][0]
        message = choice["message"]
        calls = message.get("tool_calls") or []
        if choice.get("finish_reason") in ("error", "abort", "insufficient_system_resource") or choice.get("error"):
            raise BrokenReply("the server gave up in the middle of the reply", choice)
        # Some servers refuse a later request that does not bring their reasoning back, even where it was empty.
        native = {key: message[key] for key in _REASONING if message.get(key) is not None}
        for index, call in enumerate(calls):
            if call.get("extra_content"):
                native[f"call {index}"] = {"extra_content": call["extra_content"]}
        return Completion(
            text=_text(message.get("content")) or message.get("refusal") or "",
            calls=[
                tool_call(call.get("id"), call["function"].get("name"), call["function"].get("arguments"))
                for call in calls
            ],
            finish="refusal" if message.get("refusal") else choice.get("finish_reason"),
            native=extras(**native),
            server=body.get("system_fingerprint"),
        )

    async def assemble(self, chunks: AsyncIterator[Json], on_text: OnText) -> Json:
        body: Json = {}
        message, finish = _StreamedMessage(), None
        async for chunk in chunks:
            body |= {key: chunk[key] for key in ("usage", "system_fingerprint", "service_tier") if chunk.get(key)}
            for choice in chunk.get("choices") or ():
                finish = choice.get("finish_reason") or finish
                if text := message.add(choice.get("delta") or {}):
                    await on_text(text)
        if finish is None:
            raise BrokenReply("the stream ended before the reply did")
        return body | {"choices": [{"message": message.whole(), "finish_reason": finish}]}


def _text(content: Any) -> str:
    """Content is text, or a list of parts, of which some may be thinking."""
    if isinstance(content, list):
        return "".join(
            part.get("text") or "" for part in content if part.get("type", "text") in ("text", "output_text")
        )
    return str(content or "")


class _StreamedMessage:
    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._calls: list[Json] = []
        self._call_at: dict[int, Json] = {}

    def add(self, delta: Json) -> str:
        """Returns the delta's part of the answer."""
        for key in ("content", "refusal", "reasoning_content"):
            if delta.get(key) is not None:
                self._texts.setdefault(key, []).append(_text(delta[key]))
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)
        return _text(delta.get("content"))

    def whole(self) -> Json:
        message: Json = {key: "".join(pieces) for key, pieces in self._texts.items()}
        return message | {"tool_calls": self._calls, "reasoning_details": self._details or None}

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams a block of reasoning in pieces, with its signature in the last."""
        last = self._details[-1] if self._details else {}
        text_key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if text_key and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            text = (last.get(text_key) or "") + (detail.get(text_key) or "")
            last |= {key: value for key, value in detail.items() if value} | {text_key: text}
        else:
            self._details.append(dict(detail))

    def _add_call(self, piece: Json) -> None:
        function, index = piece.get("function") or {}, piece.get("index") or 0
        call = self._call_at.get(index)
        # Local servers give every call index 0, so a new id, or a name after whole arguments, also starts one.
        if call is None or (function.get("name") and _starts_another(piece, call)):
            call = self._call_at[index] = piece | {"function": {"name": function.get("name"), "arguments": ""}}
            self._calls.append(call)
        arguments = function.get("arguments") or ""
        call["function"]["arguments"] += arguments if isinstance(arguments, str) else to_json(arguments)
        if piece.get("extra_content"):
            call["extra_content"] = piece["extra_content"]


def _starts_another(piece: Json, call: Json) -> bool:
    return piece.get("id") not in (call.get("id"), None, "") or call["function"]["arguments"].rstrip().endswith("}")
