"""What OpenAI's two protocols share."""

import re
from types import ModuleType
from typing import Any, ClassVar

import openai

from deepagent_platform.events import Usage
from deepagent_platform.models.providers.base import Json
from deepagent_platform.models.providers.sdk import SdkProvider
from deepagent_platform.models.request import Request, caches_conversation

OPENAIS_OWN = re.compile(r"(.*[/.])?(gpt-(?!oss)|o\d|chatgpt|codex)")


class OpenAIProvider(SdkProvider):
    sdk: ClassVar[ModuleType] = openai

    def connect(self, **options: Any) -> Any:
        return openai.AsyncOpenAI(**options)

    def key_header(self, key: str | None) -> Json:
        return {"Authorization": f"Bearer {key}" if key else openai.omit}

    def with_cache_marks(self, body: Json, request: Request, messages: list[Json], text_type: str) -> Json:
        """Only OpenAI's own models get these: other servers may refuse fields that they do not know."""
        version = re.match(r"gpt-(\d+)(?:\.(\d+))?", name := self.model.name.lower().rpartition("/")[2])
        if not (self.takes_cache_marks and OPENAIS_OWN.match(name)):
            return body
        if request.cache_key:
            body["prompt_cache_key"] = request.cache_key
        # From GPT-5.6, writing costs more, and happens for the whole request unless it is told otherwise.
        if version and (5, 6) <= (int(version[1]), int(version[2] or 0)) < (35, 0):
            if not caches_conversation(request):
                body["prompt_cache_options"] = {"mode": "explicit"}
            if request.cache_key and (request.context_characters or request.system):
                message = messages[1 if request.context_characters and request.system else 0]
                end = request.context_characters or len(request.system)
                shared, rest = message["content"][:end], message["content"][end:]
                message["content"] = [
                    {"type": text_type, "text": shared, "prompt_cache_breakpoint": {"mode": "explicit"}}
                ]
                message["content"] += [{"type": text_type, "text": rest}] if rest else []
        return body


def tokens_of(usage: Json | None, read: str, written: str) -> Usage:
    """`read` and `written` are the protocol's words for input and output."""
    usage = usage or {}
    details = usage.get(f"{read}_tokens_details") or {}
    counted = Usage(
        input=int(usage.get(f"{read}_tokens") or 0),
        output=int(usage.get(f"{written}_tokens") or 0),
        cache_read=int(details.get("cached_tokens") or 0),
        cache_write=int(details.get("cache_write_tokens") or 0),
    )
    if counted.input:
        # Some servers count thinking only in the total.
        counted.output = max(counted.output, int(usage.get("total_tokens") or 0) - counted.input)
    return counted
