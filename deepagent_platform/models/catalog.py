"""From a model's entry in the config to its profile, its price and its provider."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from deepagent_platform.config.providers import usual_key
from deepagent_platform.config.schema import ModelConfig, Price
from deepagent_platform.events import Usage
from deepagent_platform.models import prices
from deepagent_platform.models.profile import Profile
from deepagent_platform.models.quote import REPLY_CAP, Terms
from deepagent_platform.util.text import digest

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

UNKNOWN_CONTEXT = 32_768
ADDRESSES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
DEFAULT_REPLY_LIMITS = {"anthropic": REPLY_CAP, "local": 700}
# What protocols and LangChain's models call the limit on a reply.
REPLY_LIMIT_KEYS = ("max_output_tokens", "max_completion_tokens", "max_tokens", "num_predict")
_EMBEDDED_CONTEXT = 4096


@dataclass
class ModelEntry:
    """A model as the config names it. Making one connects to nothing, and loads nothing."""

    config: ModelConfig
    profile: Profile
    price: prices.Pricer | None
    address: str | None
    """Where requests go, if not to the provider's own address."""
    key_name: str | None
    key: str | None
    priced_as: prices.Listed | None = None
    """The list's entry, where the price comes from there."""
    given: "BaseChatModel | None" = None
    """The caller's own LangChain model, if that is what it is."""

    @property
    def provider(self) -> str:
        return self.config.model.partition(":")[0]

    @property
    def name(self) -> str:
        return self.config.model.partition(":")[2]

    @cached_property
    def batch_rates(self) -> prices.Rates | None:
        return prices.rates_of(self.price, prices.IN_A_BATCH) if self.price else None

    def cost(self, usage: Usage, billing: prices.Billing) -> float | None:
        """`billing` is from the reply. Where that does not name a tier, the one that was asked for holds."""
        if self.price is None:
            return None
        return self.price(usage, prices.billing_of(request_params(self.config)) | dict(billing))


def request_params(config: ModelConfig) -> dict[str, Any]:
    """The parameters that go into the body of each request."""
    params = {key: value for key, value in config.params.items() if key not in ("extra_headers", "extra_body")}
    return params | dict(config.params.get("extra_body", {}))


def is_reply_limit(value: Any) -> bool:
    return isinstance(value, int) and value > 0


def model_entry(config: ModelConfig, env: Mapping[str, str], given: "BaseChatModel | None" = None) -> ModelEntry:
    provider, _, name = config.model.partition(":")
    is_embedded = provider == "local"
    address = config.base_url
    if address is None and provider in ADDRESSES:
        address = env.get(f"{provider.upper()}_BASE_URL")
    listed = None
    if not is_embedded and not (config.price and config.context_tokens):
        listed = prices.look_up("" if given else provider, name, address)

    price = listed.price if listed else None
    if config.price or is_embedded:
        price = prices.own_price(config.price or Price(input=0, output=0))
    context = (
        config.context_tokens
        or (given.profile or {} if given else {}).get("max_input_tokens")
        or (listed.context_tokens if listed else None)
        or (_EMBEDDED_CONTEXT if is_embedded else UNKNOWN_CONTEXT)
    )
    params = request_params(config)
    limits = [params[key] for key in REPLY_LIMIT_KEYS if is_reply_limit(params.get(key))]
    reply_limit = limits[0] if limits else DEFAULT_REPLY_LIMITS.get(provider)
    is_small = is_embedded if config.small is None else config.small
    profile = Profile(
        label=config.model,
        identity=digest([config.model, address, config.params, config.api, given.asdict() if given else None]),
        context_tokens=context,
        terms=Terms(
            label=config.model,
            rates=prices.rates_of(price, prices.billing_of(params)) if price else None,
            longest_reply=reply_limit or context,
            cap=None if reply_limit else REPLY_CAP,
        ),
        needs_guidance=is_small,
        can_be_forced=is_small or is_embedded,
        parallel_requests=1 if is_embedded else 10_000,
    )
    key_name = config.api_key_env or (None if config.base_url else usual_key(provider, env))
    key = env.get(key_name or "", "").strip() or None
    return ModelEntry(
        config, profile, price, address, key_name, key, priced_as=None if config.price else listed, given=given
    )
