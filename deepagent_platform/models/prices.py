"""What a model costs: by the config's own price, or by the bundled list."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from deepagent_platform.config.schema import Price
from deepagent_platform.events import Usage

# No provider's dearer tier for long prompts starts below this.
LONG_INPUT = 100_000
HOW_TO_PRICE = (
    'Give its entry under "models" a price in USD per million tokens, as in "price: {input: 3, output: 15}", '
    'or "price: {input: 0, output: 0}" for a free server'
)
_CACHE_WRITE_PREMIUM = 1.25
# The keys of a request or a reply that choose between a model's prices.
_PRICE_KEYS = ("service_tier", "speed", "processing")
IN_A_BATCH = {"processing": "batch", "service_tier": None}
# LangChain's names that the list knows otherwise, or would take for another provider's.
_LISTED_AS = {
    "anthropic_bedrock": "aws",
    "bedrock_mantle_anthropic": "aws",
    "bedrock_mantle_openai": "aws",
    "azure_openai": "azure",
    "azure_ai": "azure",
    "google_anthropic_vertex": "google",
}
Billing = Mapping[str, Any]
"""What bears on a price beside the tokens: `_PRICE_KEYS`, `cache_write_1h_tokens` and `web_searches`."""
Pricer = Callable[[Usage, Billing], float]


class Rates(msgspec.Struct, frozen=True):
    """USD a token, to plan with."""

    input: float
    dearest_input: float
    """With the premium for writing to the provider's cache."""
    output: float
    long_factor: float
    """How much dearer all of it may be past LONG_INPUT."""


@dataclass(frozen=True)
class Listed:
    """A model as the bundled list has it."""

    name: str
    provider: str
    price: Pricer
    context_tokens: int | None


def rates_of(price: Pricer, billing: Billing) -> Rates:
    def each(usage: Usage) -> float:
        return price(usage, billing) / (usage.input + usage.output)

    plain, written = each(Usage(1000, 0)), each(Usage(1000, 0, cache_write=1000))
    long_factor = each(Usage(10 * LONG_INPUT, 0)) / plain if plain else 1
    return Rates(plain, max(plain, written), each(Usage(0, 1000)), max(1, long_factor))


def billing_of(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The choices of price in a request's parameters, or in a reply."""
    return {key: fields[key] for key in _PRICE_KEYS if isinstance(fields.get(key), str)}


def own_price(price: Price) -> Pricer:
    read = price.input if price.cached_input is None else price.cached_input
    written = price.input * _CACHE_WRITE_PREMIUM if price.cache_write is None else price.cache_write

    def cost(used: Usage, billing: Billing) -> float:
        plain = max(0, used.input - used.cache_read - used.cache_write)
        tokens_in = plain * price.input + used.cache_read * read + used.cache_write * written
        share = 0.5 if billing.get("processing") == "batch" else 1
        return (tokens_in + used.output * price.output) * share / 1e6

    return cost


def look_up(provider: str, name: str, address: str | None) -> Listed | None:
    """The list's entry for the provider at `address`, else for the named provider, else for the name alone."""
    import genai_prices

    for model, where in _searches(provider, name, address):
        try:
            found = genai_prices.calc_price(genai_prices.Usage(), model, **where)
        except LookupError:
            continue
        return Listed(found.model.id, found.provider.name, _listed_price(found.model), found.model.context_window)
    return None


def _searches(provider: str, name: str, address: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    if address:
        yield name, {"provider_api_url": address}
    if provider:
        yield name, {"provider_id": _LISTED_AS.get(provider, provider)}
    # Gateways put a vendor, a route or an ARN in front, as in "bedrock/us.anthropic.claude-sonnet-5-6".
    last_part = name.rpartition("/")[2]
    yield last_part, {}
    yield last_part, {"provider_id": "aws"}
    yield name, {"provider_id": "openrouter"}


def _listed_price(model: Any) -> Pricer:
    import genai_prices

    def cost(used: Usage, billing: Billing) -> float:
        prices = model.get_prices(datetime.now(UTC), billing_of(billing))
        counts = {
            "input_tokens": max(used.input, used.cache_read + used.cache_write),
            "output_tokens": used.output,
            "cache_read_tokens": used.cache_read,
            "cache_write_tokens": used.cache_write,
            "cache_write_1h_tokens": min(used.cache_write, billing.get("cache_write_1h_tokens") or 0),
            "web_searches": billing.get("web_searches") or 0,
        }
        return float(prices.calc_price(genai_prices.Usage(**counts))["total_price"])

    return cost
