"""What a request may use, in tokens and dollars."""

import msgspec

from deepagent_platform.events import LEAD, Replied, Usage, add_cost
from deepagent_platform.models.prices import LONG_INPUT, Rates
from deepagent_platform.models.request import Request, fixed_bytes
from deepagent_platform.store.conversation import bytes_of

# As much as Anthropic's default, and little enough that $10 covers 32 replies of each default model at once.
REPLY_CAP = 16_000
# What a reply that was cut off early is taken to have written, until others of its model were seen.
USUAL_REPLY = 1000
_USUAL_BYTES_PER_TOKEN = 4
# Providers add words of their own about tools, and marks around each message.
_PROVIDER_TOKENS = 500


class Amount(msgspec.Struct, frozen=True):
    """Tokens and USD, as the limits count them."""

    tokens: int = 0
    cost: float = 0.0

    @classmethod
    def of(cls, reply: Replied) -> "Amount":
        return cls(reply.usage.input + reply.usage.output, reply.cost or 0.0)

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.tokens + other.tokens, add_cost(self.cost, other.cost))

    def __sub__(self, other: "Amount") -> "Amount":
        return Amount(self.tokens - other.tokens, add_cost(self.cost, -other.cost))

    def __mul__(self, times: float) -> "Amount":
        return Amount(int(self.tokens * times), self.cost * times)

    def fits(self, room: "Amount") -> bool:
        return self.tokens <= room.tokens and self.cost <= room.cost

    def at_least(self, other: "Amount") -> "Amount":
        return Amount(max(self.tokens, other.tokens), max(self.cost, other.cost))


class Terms(msgspec.Struct, frozen=True):
    """What bounds the price of one model's requests."""

    label: str
    rates: Rates | None
    longest_reply: int
    """In tokens, if the request sets no cap."""
    cap: int | None = None
    """A lower limit on the reply that a request may set."""


class Quote(msgspec.Struct, frozen=True):
    """What one request may use."""

    terms: Terms
    likely_input: int
    most_input: int
    cap: int | None

    @classmethod
    def of(cls, request: Request, terms: Terms) -> "Quote":
        size, known = 0, None
        for entry in reversed(request.entries):
            # The provider has counted all up to its last reply.
            if known is None and isinstance(entry, Replied) and entry.usage.input and entry.model == terms.label:
                known = (entry.usage.input + entry.usage.output, size)
            size += bytes_of(entry)
        size += fixed_bytes(request.system, request.tools)
        # No token is shorter than a byte.
        likely, most = size // _USUAL_BYTES_PER_TOKEN, size
        if known and known[0] < size:
            likely, most = known[0] + known[1] // _USUAL_BYTES_PER_TOKEN, known[0] + known[1]
        # No other request is in flight beside the lead's, so a cap would gain it nothing.
        is_capped = terms.cap is not None and terms.cap < terms.longest_reply and request.agent != LEAD
        return cls(terms, likely, most + _PROVIDER_TOKENS, terms.cap if is_capped else None)

    def likely(self, output: int = 0) -> Amount:
        rates = self.terms.rates
        cost = self.likely_input * rates.input + output * rates.output if rates else 0.0
        return Amount(self.likely_input + output, add_cost(0, cost))

    def most(self, cap: int | None) -> Amount:
        output, rates = cap or self.terms.longest_reply, self.terms.rates
        cost = 0.0
        if rates:
            factor = rates.long_factor if self.likely_input > LONG_INPUT else 1
            cost = (self.most_input * rates.dearest_input + output * rates.output) * factor
        return Amount(self.most_input + output, add_cost(0, cost))

    def estimate(self, agent: str, output: int) -> Replied:
        """The record of a request whose usage never came back."""
        cost = self.likely(output).cost if self.terms.rates else None
        return Replied(
            agent,
            self.terms.label,
            text="",
            calls=[],
            usage=Usage(self.likely_input, output),
            cost=cost,
            stop="aside",
            estimated=True,
        )
