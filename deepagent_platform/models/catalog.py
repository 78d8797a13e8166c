"""From a model's name to a chat model, with its price and context window."""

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
from deepagent_platform.text import digest
from deepagent_platform.threads import in_thread

UNKNOWN_CONTEXT = 32_768
_EMBEDDED_CONTEXT = 4096
_ADDRESSES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
Pricer = Callable[[Usage], float]


class Profile(msgspec.Struct, frozen=True):
    """What an agent needs to know about a model. `identity` changes whenever its answers might."""

    label: str
    identity: str
    context_tokens: int
    is_small: bool = False
    input_price: float | None = None
    output_price: float | None = None


@dataclass
class Offer:
    """A model as the config names it. Nothing connects or loads until `connect`."""

    spec: Model
    profile: Profile
    price: Pricer | None
    key: str | None = None
    chat: BaseChatModel | None = None

    @property
    def provider(self) -> str:
        return self.spec.model.partition(":")[0]


def _own_price(price: Price) -> Pricer:
    cached = price.input if price.cached_input is None else price.cached_input
    return lambda used: (
        ((used.input - used.cache_read) * price.input + used.cache_read * cached + used.output * price.output) / 1e6
    )


def _listed(provider: str, name: str, address: str | None) -> tuple[Pricer | None, int | None]:
    import genai_prices

    where: dict[str, Any] = (
        {"provider_api_url": address} if address else {"provider_id": provider.split("_")[0] or None}
    )
    try:
        listing = genai_prices.calc_price(genai_prices.Usage(), name, **where)
    except LookupError:
        return None, None

    def price(used: Usage) -> float:
        usage = genai_prices.Usage(
            input_tokens=max(used.input, used.cache_read + used.cache_write),
            output_tokens=used.output,
            cache_read_tokens=used.cache_read,
            cache_write_tokens=used.cache_write,
        )
        return float(listing.model_price.calc_price(usage)["total_price"])

    return price, listing.model.context_window


def offer(spec: Model, env: Mapping[str, str], chat: BaseChatModel | None = None) -> Offer:
    provider, _, name = spec.model.partition(":")
    price: Pricer | None
    if provider == "local":
        price, context = (lambda _: 0.0), _EMBEDDED_CONTEXT
    elif spec.price and spec.context_tokens:
        price, context = None, UNKNOWN_CONTEXT
    else:
        price, listed_context = _listed("" if chat else provider, name, spec.base_url)
        context = (getattr(chat, "profile", None) or {}).get("max_input_tokens") or listed_context or UNKNOWN_CONTEXT
    price = _own_price(spec.price) if spec.price else price
    rates = [price(Usage(1000, 0)) / 1000, price(Usage(0, 1000)) / 1000] if price else [None, None]
    identity = digest([spec.model, spec.base_url, spec.params, spec.api, chat.asdict() if chat else None])
    profile = Profile(spec.model, identity, spec.context_tokens or context, provider == "local", *rates)
    return Offer(spec, profile, price, env.get(_key_name(spec) or "", "").strip() or None, chat)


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
    address = spec.base_url or env.get(f"{provider.upper()}_BASE_URL")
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

    return (ChatCompletions if (spec.api or ("chat" if address else "responses")) == "chat" else Responses)(**options)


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
