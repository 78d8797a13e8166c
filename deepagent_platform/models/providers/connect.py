"""Chooses a model's provider. Each is imported only when it is used, because an SDK takes most of a start."""

import importlib
from typing import Any

from deepagent_platform.errors import RunStopped, require
from deepagent_platform.models.catalog import ADDRESSES, ModelEntry
from deepagent_platform.models.providers.base import Provider


def import_sdk(model: ModelEntry) -> None:
    """For a run that would otherwise stand idle now, and wait for this later."""
    if model.provider in ADDRESSES:
        importlib.import_module(model.provider)


def protocol_of(model: ModelEntry) -> str:
    """For any provider but OpenAI, its name."""
    if model.provider != "openai":
        return model.provider
    return model.config.api or ("chat" if model.address else "responses")


def connect(model: ModelEntry, runner: Any = None) -> Provider:
    """`runner` is the loaded engine of an embedded model. Raises RunStopped where a key or a package is missing."""
    if model.provider == "local":
        from deepagent_platform.models.providers.embedded import EmbeddedProvider

        return EmbeddedProvider(model, runner)
    if model.key is None and model.key_name:
        raise RunStopped(
            f"{model.profile.label} needs a key: export {model.key_name}, or put it in the .env beside the config"
        )
    if model.provider == "anthropic":
        from deepagent_platform.models.providers.anthropic_messages import Messages

        return Messages(model)
    if model.provider == "google_genai" or type(model.given).__module__.startswith("langchain_google_genai"):
        require("langchain_google_genai", "google")
        from deepagent_platform.models.providers.gemini import Gemini

        return Gemini(model)
    if model.provider != "openai":
        from deepagent_platform.models.providers.langchain_adapter import LangChainProvider

        return LangChainProvider(model)
    if protocol_of(model) == "chat":
        from deepagent_platform.models.providers.openai_chat import ChatCompletions

        return ChatCompletions(model)
    from deepagent_platform.models.providers.openai_responses import Responses

    return Responses(model)
