"""Holds a run to `max_cost` and `max_tokens`: each request reserves what it may use, and settles when it ends."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from deepagent_platform.config.schema import Limits
from deepagent_platform.errors import LimitReached
from deepagent_platform.events import Replied
from deepagent_platform.models.quote import REPLY_CAP, USUAL_REPLY, Amount, Quote
from deepagent_platform.util.timing import Clock, StopSignal

_NOTHING = Amount()


@dataclass
class Reservation:
    """A share of the budget, held until its `with` block ends."""

    budget: "Budget"
    quote: Quote
    amount: Amount
    cap: int | None
    """The limit that the request must set on its reply, if any."""
    is_alone: bool = False
    """The budget does not cover the longest reply, so nothing else goes until this has ended."""
    billed: Amount = _NOTHING
    at_risk: Amount = _NOTHING
    """What it will have cost if this process is killed now."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.budget.settle(self)

    def mark_sent(self) -> None:
        self.at_risk = self.quote.likely(self._usual_reply())
        self.budget.note_sent(self)

    def charge(self, reply: Replied) -> Replied:
        self.billed += Amount.of(reply)
        if not reply.estimated:
            self.budget.note_reply(reply, self.quote)
        return reply

    def abandon(self, agent: str, *, ran_out: bool) -> Replied:
        """Charge an estimate for a request that was cut off. One that `ran_out` of time may have written all it may."""
        output = self._longest_reply() if ran_out else self._usual_reply()
        return self.charge(self.quote.estimate(agent, output))

    def _longest_reply(self) -> int:
        longest_seen = self.budget.longest_replies.get(self.quote.terms.label, 0)
        return min(self.cap or max(REPLY_CAP, longest_seen), self.quote.terms.longest_reply)

    def _usual_reply(self) -> int:
        return min(self.budget.longest_replies.get(self.quote.terms.label, USUAL_REPLY), self._longest_reply())


@dataclass
class _Waiter:
    quote: Quote
    at_least: Amount
    turn: asyncio.Future[Reservation]


class Budget:
    """Requests go while their reservations fit. When none does, one at a time may go if its input fits."""

    def __init__(self, limits: Callable[[], Limits], spent: Amount, stop: StopSignal) -> None:
        self._limits, self.spent, self.stop = limits, spent, stop
        self.longest_replies: dict[str, int] = {}
        self.on_change: Callable[[Amount], None] = lambda _: None
        """Told what the run will have cost if this process is killed now."""
        self._reserved = self._at_risk = _NOTHING
        self._holders = 0
        self._waiting: deque[_Waiter] = deque()
        self._counted_shares: dict[str, float] = {}
        """How much of our estimate of the input each model last counted, so that the estimate stops no run early."""
        self._overruns: dict[str, Amount] = {}
        """The most by which each model has billed more than was foreseen, as a gateway that adds a prompt does."""

    @property
    def left(self) -> Amount:
        limits = self._limits()
        return Amount(limits.max_tokens, limits.max_cost) - self.spent

    @property
    def room(self) -> Amount:
        return self.left - self._reserved

    def set_aside(self, amount: Amount) -> None:
        """For a batch, which is not lost with this process."""
        self._holders += 1
        self._reserved += amount

    def release(self, amount: Amount, billed: Amount) -> None:
        self._holders -= 1
        self._reserved -= amount
        self.spent += billed
        self.on_change(self.spent + self._at_risk)
        self._admit()

    def exhausted(self, next_input: Amount = _NOTHING) -> LimitReached | None:
        """The limit that is used up, or that the input of the next request would pass."""
        limits, spent = self._limits(), self.spent
        if spent.tokens + max(1, next_input.tokens) > limits.max_tokens:
            key, used = "max_tokens", f"{spent.tokens:,} used, and the next request takes about {next_input.tokens:,}"
        elif spent.cost >= limits.max_cost or (spent + next_input).cost > limits.max_cost:
            key, used = "max_cost", f"${spent.cost:.4g} spent, and the next request takes about ${next_input.cost:.2g}"
        else:
            return None
        reason = f"the run reached limits.{key} ({getattr(limits, key):,.10g})"
        if next_input.tokens:
            reason += f": {used}"
        return LimitReached(reason, [key], next_tokens=next_input.tokens, next_cost=next_input.cost)

    async def reserve(self, quote: Quote, clock: Clock, at_least: Amount = _NOTHING) -> Reservation:
        """Waits for room, in order of arrival. Raises LimitReached if there will be none."""
        self.stop.check()
        if not self._waiting and (reservation := self._grant(quote, at_least)):
            return reservation
        turn: asyncio.Future[Reservation] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiter(quote, at_least, turn))
        try:
            with clock.paused():
                return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and not turn.exception():
                self.settle(turn.result())
            self._admit()
            raise

    def settle(self, reservation: Reservation) -> None:
        self._at_risk -= reservation.at_risk
        foreseen = reservation.quote.most(reservation.cap)
        if not reservation.billed.fits(foreseen):
            label = reservation.quote.terms.label
            self._overruns[label] = (reservation.billed - foreseen).at_least(self._overruns.get(label, _NOTHING))
        self.release(reservation.amount, reservation.billed)

    def note_sent(self, reservation: Reservation) -> None:
        self._at_risk += reservation.at_risk
        self.on_change(self.spent + self._at_risk)

    def note_reply(self, reply: Replied, quote: Quote) -> None:
        self._counted_shares[reply.model] = min(1, reply.usage.input / max(1, quote.likely_input))
        self.longest_replies[reply.model] = max(reply.usage.output, self.longest_replies.get(reply.model, 0))

    def _admit(self) -> None:
        while self._waiting:
            waiter = self._waiting[0]
            if not waiter.turn.done():
                try:
                    self.stop.check()
                    if not (reservation := self._grant(waiter.quote, waiter.at_least)):
                        return
                    waiter.turn.set_result(reservation)
                except Exception as stop:  # whatever stops the run is the waiter's to raise
                    waiter.turn.set_exception(stop)
            self._waiting.popleft()

    def _grant(self, quote: Quote, at_least: Amount) -> Reservation | None:
        left = self.left
        # Where the budget covers the longest replies of all tasks at once, the request is sent as it is.
        is_ample = (quote.most(None) * self._limits().concurrency).fits(left)
        cap = None if is_ample else quote.cap
        amount = (quote.most(cap) + self._overruns.get(quote.terms.label, _NOTHING)).at_least(at_least)
        fits = amount.fits(left - self._reserved)
        if not fits and self._holders:
            return None
        if not fits and (stop := self.exhausted(quote.likely() * self._counted_shares.get(quote.terms.label, 1))):
            raise self.stop.set(stop)
        self._holders += 1
        self._reserved += amount
        return Reservation(self, quote, amount, cap, is_alone=not fits)


class NeedsMore(Exception):
    """A worker's next attempt at a request is past what the caller reserved for it."""

    def __init__(self, quote: Quote) -> None:
        super().__init__()
        self.quote = quote


class Allowance(Budget):
    """A worker's budget for one request: what the caller has reserved for it, and no more."""

    def __init__(self, amount: Amount, *, is_alone: bool) -> None:
        super().__init__(Limits, _NOTHING, StopSignal())
        self._amount, self._is_alone = amount, is_alone

    def _grant(self, quote: Quote, at_least: Amount) -> Reservation:
        left = self._amount - self.spent
        for cap in (None, quote.cap):
            if quote.most(cap).fits(left):
                return Reservation(self, quote, _NOTHING, cap)
        if self._is_alone and self.spent == _NOTHING:
            return Reservation(self, quote, _NOTHING, quote.cap, is_alone=True)
        raise NeedsMore(quote)
