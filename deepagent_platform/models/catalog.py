"""From a model's name to a chat model, with its price and context window."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from deepagent_platform.config.providers import USUAL_KEYS
from deepagent_platform.config.schema import Model, Price
from deepagent_platform.errors import RunStopped, describe
from deepagent_platform.events import Usage
from deepagent_platform.models import prices
from deepagent_platform.models.request import REPLY_CAP, Terms
from deepagent_platform.text import digest
from deepagent_platform.threads import in_thread

UNKNOWN_CONTEXT = 32_768
_EMBEDDED_CONTEXT = 4096
_ADDRESSES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
ANTHROPIC_MAX_TOKENS = REPLY_CAP
EMBEDDED_MAX_TOKENS = 700
# What protocols and LangChain's models call the limit on a reply.
REPLY_LIMIT_KEYS = ("max_output_tokens", "max_completion_tokens", "max_tokens", "num_predict")


class Profile(msgspec.Struct, frozen=True):
    """What an agent needs to know about a model. `identity` changes whenever its answers might."""

    label: str
    identity: str
    context_tokens: int
    terms: Terms
    is_small: bool = False
    unpriced: tuple[str, ...] = ()
    """Which of it and its fallbacks have no price."""


@dataclass
class Offer:
    """A model as the config names it. Nothing connects or loads until `connect`."""

    spec: Model
    profile: Profile
    price: prices.Pricer | None
    key: str | None = None
    chat: BaseChatModel | None = None
    priced_as: prices.Listed | None = None
    """The list's entry, where the price comes from there."""

    @property
    def provider(self) -> str:
        return self.spec.model.partition(":")[0]

    def cost(self, usage: Usage, billing: prices.Billing) -> float | None:
        """`billing` is from the reply. Where that does not name a tier, the one that was asked for holds."""
        return self.price(usage, prices.billing_of(_request_params(self.spec)) | dict(billing)) if self.price else None


def _request_params(spec: Model) -> dict[str, Any]:
    return {**spec.params, **spec.params.get("extra_body", {})}


def address_of(spec: Model, env: Mapping[str, str]) -> str | None:
    """Where requests go, if not to the provider's own address."""
    provider = spec.model.partition(":")[0]
    return spec.base_url or (env.get(f"{provider.upper()}_BASE_URL") if provider in _ADDRESSES else None)


def offer(spec: Model, env: Mapping[str, str], chat: BaseChatModel | None = None) -> Offer:
    provider, _, name = spec.model.partition(":")
    address, listed = address_of(spec, env), None
    if provider != "local" and not (spec.price and spec.context_tokens):
        listed = prices.look_up("" if chat else provider, name, address)
    price: prices.Pricer | None
    if provider == "local":
        price, context = prices.own_price(spec.price or Price(input=0, output=0)), _EMBEDDED_CONTEXT
    else:
        price = prices.own_price(spec.price) if spec.price else listed.price if listed else None
        known = (getattr(chat, "profile", None) or {}).get("max_input_tokens")
        context = known or (listed and listed.context_tokens) or UNKNOWN_CONTEXT
    context = spec.context_tokens or context
    params = _request_params(spec)
    rates = prices.rates_of(price, prices.billing_of(params)) if price else None
    usual_limit = {"local": EMBEDDED_MAX_TOKENS, "anthropic": ANTHROPIC_MAX_TOKENS}.get(provider)
    limit = next((params[key] for key in REPLY_LIMIT_KEYS if _is_limit(params.get(key))), usual_limit)
    terms = Terms(spec.model, rates, limit or context, None if limit else REPLY_CAP)
    identity = digest([spec.model, address, spec.params, spec.api, chat.asdict() if chat else None])
    profile = Profile(spec.model, identity, context, terms, is_small=provider == "local")
    key = env.get(_key_name(spec) or "", "").strip() or None
    return Offer(spec, profile, price, key, chat, None if spec.price else listed)


def _is_limit(value: Any) -> bool:
    return isinstance(value, int) and value > 0


def cap_field(chat: BaseChatModel) -> str | None:
    """The field that limits the replies of a LangChain model, if it has one."""
    return next((key for key in REPLY_LIMIT_KEYS if key in type(chat).model_fields), None)


def terms_of_langchain(chat: BaseChatModel, terms: Terms) -> Terms:
    """`terms`, with what a LangChain model knows about the length of its replies."""
    field = cap_field(chat)
    if field and _is_limit(limit := getattr(chat, field)):
        return msgspec.structs.replace(terms, longest_reply=limit, cap=None)
    longest = (chat.profile or {}).get("max_output_tokens") or terms.longest_reply
    return msgspec.structs.replace(terms, longest_reply=longest, cap=terms.cap if field else None)


def _key_name(spec: Model) -> str | None:
    return spec.api_key_env or (None if spec.base_url else USUAL_KEYS.get(spec.model.partition(":")[0]))


async def connect(model: Offer, env: Mapping[str, str], root: Path, tell: Callable[[str], None]) -> BaseChatModel:
    """Raises RunStopped where a key, a package or the weights are missing."""
    spec = model.spec
    provider, _, name = spec.model.partition(":")
    if provider == "local":
        from deepagent_platform.models import embedded, weights

        return embedded.EmbeddedChat(runner=await in_thread(weights.load, name, root, tell), params=spec.params)
    if model.key is None and (variable := _key_name(spec)):
        raise RunStopped(f"{spec.model} needs a key: export {variable}, or put it in the .env beside the config")
    if provider not in _ADDRESSES:
        return _through_langchain(model)
    address = address_of(spec, env)
    options: dict[str, Any] = {
        "model": name,
        "base_url": address or _ADDRESSES[provider],
        "api_key": SecretStr(model.key) if model.key else None,
        "params": spec.params,
        "is_private": spec.base_url is not None,
    }
    if provider == "anthropic":
        from deepagent_platform.models.anthropic_chat import Messages

        return Messages(**options)
    from deepagent_platform.models.openai_chat import ChatCompletions, Responses

    if (spec.api or ("chat" if address else "responses")) == "responses":
        return Responses(**options)
    # OpenAI's own models refuse the older name, and many other servers know no other.
    is_openais = re.match(r"(.*[/.])?(gpt-(?!oss)|o\d|chatgpt|codex)", name)
    return ChatCompletions(**options, cap_key="max_completion_tokens" if is_openais else "max_tokens")


def _through_langchain(model: Offer) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    spec = model.spec
    options: dict[str, Any] = {"max_retries": 0}
    if spec.base_url:
        # Without a key of its own, the client would send the provider's usual one to this address.
        options |= {"base_url": spec.base_url, "api_key": "none"}
    if model.key:
        options["api_key"] = model.key
    try:
        chat: BaseChatModel = init_chat_model(spec.model, **options | spec.params)
    except Exception as error:  # each provider's package raises its own kinds
        raise RunStopped(f"cannot set up {spec.model}: {describe(error)}") from error
    return chat
