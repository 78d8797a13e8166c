"""Any LangChain chat model as a provider."""

from typing import Any

import msgspec
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs

from deepagent_platform.errors import RunStopped, describe
from deepagent_platform.models.catalog import REPLY_LIMIT_KEYS, ModelEntry, is_reply_limit
from deepagent_platform.models.providers.base import Completion, OnText, Provider
from deepagent_platform.models.providers.messages import to_completion, to_messages
from deepagent_platform.models.providers.traced import tags_of
from deepagent_platform.models.quote import Terms
from deepagent_platform.models.request import Request


class _Tokens(AsyncCallbackHandler):
    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text

    async def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if text := token if isinstance(token, str) else str(getattr(chunk, "text", "")):
            await self._on_text(text)


class LangChainProvider(Provider):
    span_name = None

    def __init__(self, model: ModelEntry) -> None:
        self._label = model.profile.label
        self._chat = model.given or _set_up(model, self.defaults())
        self._cap_field = next((key for key in REPLY_LIMIT_KEYS if key in type(self._chat).model_fields), None)

    def terms(self, known: Terms) -> Terms:
        if self._cap_field and is_reply_limit(limit := getattr(self._chat, self._cap_field)):
            return msgspec.structs.replace(known, longest_reply=limit, cap=None)
        longest = (self._chat.profile or {}).get("max_output_tokens") or known.longest_reply
        return msgspec.structs.replace(known, longest_reply=longest, cap=known.cap if self._cap_field else None)

    def defaults(self) -> dict[str, Any]:
        """The options of the chat model that `params` leave open."""
        return {"max_retries": 0}

    def with_tools(self, chat: BaseChatModel, request: Request) -> Runnable[Any, Any]:
        forced: dict[str, Any] = {"tool_choice": "any"} if request.must_call else {}
        try:
            return chat.bind_tools(request.tools, **forced)
        except NotImplementedError:
            raise RunStopped(f"{self._label} cannot call tools: it has no bind_tools") from None

    def streaming(self, chat: BaseChatModel) -> tuple[BaseChatModel, dict[str, Any]]:
        """The model, and the options of a call, with which it streams."""
        return chat, {"stream": True}

    def messages(self, request: Request) -> list[BaseMessage]:
        return to_messages(request.entries, system=request.system, with_native=True)

    async def complete(self, request: Request, cap: int | None, on_text: OnText | None) -> Completion:
        chat = self._chat.model_copy(update={self._cap_field: cap}) if cap and self._cap_field else self._chat
        config: RunnableConfig = {"tags": tags_of(request)}
        options: dict[str, Any] = {}
        if on_text:
            config["callbacks"] = [_Tokens(on_text)]
            chat, options = self.streaming(chat)
        model = self.with_tools(chat, request) if request.tools else chat
        message = await model.ainvoke(self.messages(request), merge_configs(ensure_config(), config), **options)
        completion = to_completion(message)
        completion.id = message.id
        return completion


def _set_up(model: ModelEntry, options: dict[str, Any]) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    if model.config.base_url:
        # Without a key of its own, the client would send the provider's usual one to this address.
        options |= {"base_url": model.config.base_url, "api_key": "none"}
    if model.key:
        options["api_key"] = model.key
    try:
        chat: BaseChatModel = init_chat_model(model.config.model, **options | model.config.params)
    except Exception as error:  # each provider's package raises its own kinds
        raise RunStopped(f"cannot set up {model.config.model}: {describe(error)}") from error
    return chat
