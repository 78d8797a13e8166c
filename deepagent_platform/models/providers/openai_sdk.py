"""What OpenAI's two protocols share."""

from types import ModuleType
from typing import Any, ClassVar

import openai

from deepagent_platform.events import Usage
from deepagent_platform.models.providers.base import Json
from deepagent_platform.models.providers.sdk import SdkProvider


class OpenAIProvider(SdkProvider):
    sdk: ClassVar[ModuleType] = openai

    def connect(self, **options: Any) -> Any:
        return openai.AsyncOpenAI(**options)

    def key_header(self, key: str | None) -> Json:
        return {"Authorization": f"Bearer {key}" if key else openai.omit}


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
