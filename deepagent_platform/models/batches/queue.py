"""Gathers tasks' requests into batches that the budget covers, and hands each task its reply."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from deepagent_platform.errors import DeepAgentError, RunStopped, TaskError, UsageError
from deepagent_platform.events import BatchPlanned, Failure, Replied
from deepagent_platform.models.batches.api import BatchApi, batch_api
from deepagent_platform.models.batches.following import (
    NOT_TAKEN,
    SEND_AGAIN,
    STOP,
    TOO_LARGE,
    Following,
    account_of,
    custom_id,
)
from deepagent_platform.models.catalog import ADDRESSES, REPLY_LIMIT_KEYS, request_params
from deepagent_platform.models.connection import ModelConnection
from deepagent_platform.models.failures import classify
from deepagent_platform.models.gateway import Gateway
from deepagent_platform.models.interface import Models, Scope, TooLong
from deepagent_platform.models.prefixes import PrefixKeys
from deepagent_platform.models.profile import Profile
from deepagent_platform.models.providers.sdk import SdkProvider
from deepagent_platform.models.quote import REPLY_CAP, Amount, Quote
from deepagent_platform.models.request import Request
from deepagent_platform.store.journal import Journal

_QUIET_SECONDS = 0.4
# The budget must cover each request's longest reply. A lower cap lets more go at once, and one that hits it goes again.
_LEAST_CAP = 2000
_CAP_GROWTH = 4


@dataclass
class _Waiting:
    request: Request
    least_cap: int
    placed: asyncio.Future[None]


@dataclass
class _Lane:
    """One model's way into batches."""

    connection: ModelConnection
    provider: SdkProvider
    api: BatchApi
    most_requests: int
    one_at_a_time: bool = False
    """The provider has refused a batch for how much was queued."""


class BatchQueue(Models):
    def __init__(
        self,
        gateway: Gateway,
        journal: Journal,
        without_slot: Callable[[str], AbstractAsyncContextManager[None]],
        *,
        may_send_twice: bool,
    ) -> None:
        self._gateway, self._journal, self._state = gateway, journal, journal.state
        self._without_slot, self._may_send_twice = without_slot, may_send_twice
        self._lanes: dict[str, asyncio.Future[_Lane]] = {}
        self._waiting: dict[str, list[_Waiting]] = defaultdict(list)
        self._following: dict[str, asyncio.Task[None]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._prefixes = PrefixKeys()

    def close(self) -> None:
        """The provider goes on with what it has."""
        if self._timer:
            self._timer.cancel()
        works: list[asyncio.Future[Any]] = [*self._following.values(), *self._lanes.values()]
        for work in works:
            if not work.cancel() and not work.cancelled():
                work.exception()

    async def profile(self, name: str, scope: Scope) -> Profile:
        profile, entry = await self._gateway.profile(name, scope), self._gateway.entry(name, scope.registry)
        if entry.provider not in ADDRESSES:
            raise UsageError(f"--batch needs a model of Anthropic or OpenAI, and {profile.label} has no batch API here")
        return replace(profile, terms=replace(profile.terms, rates=entry.batch_rates))

    async def lane(self, name: str, scope: Scope) -> _Lane:
        """Raises UsageError if the model's server has no batch API."""
        if name not in self._lanes:
            self._lanes[name] = asyncio.ensure_future(self._open(name, scope))
        return await asyncio.shield(self._lanes[name])

    async def _open(self, name: str, scope: Scope) -> _Lane:
        await self.profile(name, scope)
        connection = self._gateway.connection(name, scope.registry)
        await connection.open(scope)
        provider = connection.provider
        assert isinstance(provider, SdkProvider)
        api = batch_api(provider)
        try:
            await api.probe()
        except Exception as raised:
            error = classify(raised, connection.model.key)
            if getattr(raised, "status_code", None) in (400, 404, 405, 501):
                raise UsageError(
                    f"--batch: the server of {connection.label} has no batch API ({error.message})"
                ) from None
            if error.kind == "fatal":
                raise RunStopped(f"{connection.label}: {error.message}") from None
        return _Lane(connection, provider, api, api.most_requests)

    async def ask(self, request: Request, scope: Scope) -> Replied:
        with scope.clock.paused():
            async with self._without_slot(request.agent):
                try:
                    return await self._until_reply(request, scope)
                except RunStopped as stop:
                    raise scope.budget.stop.set(stop) from None

    async def _until_reply(self, request: Request, scope: Scope) -> Replied:
        lane, state = await self.lane(request.model, scope), self._state
        await self._take_up_stored_batches(scope)
        least_cap, failures = _LEAST_CAP, 0
        while True:
            is_from_before = request.id in state.batched
            if not is_from_before:
                await self._placed(request, least_cap, scope)
            batch = state.batches[state.batched[request.id]]
            if batch.plan.batch in self._following:
                await asyncio.shield(self._following[batch.plan.batch])
            del state.batched[request.id]
            outcome = batch.outcomes.pop(request.id)
            if isinstance(outcome, Replied):
                cap = batch.plan.caps.get(request.id)
                if not (cap and outcome.stop == "truncated" and cap < lane.connection.terms.longest_reply):
                    return lane.connection.bound_to(outcome, request)
                # The cap was ours, so it must not be why the task fails.
                scope.emit(replace(outcome, stop="aside", text="", calls=[], native=None))
                request = replace(request, id=state.request_id(request.agent))
                least_cap = cap * _CAP_GROWTH
            elif outcome.code == TOO_LARGE and len(batch.plan.requests) > 1:
                lane.most_requests = min(lane.most_requests, (len(batch.plan.requests) + 1) // 2)
                lane.one_at_a_time = True
            elif not (is_from_before and outcome.code in (STOP, NOT_TAKEN)):
                failures += 1
                _raise_unless_worth_another_try(outcome, lane, failures > scope.registry.config.limits.retries)

    async def _take_up_stored_batches(self, scope: Scope) -> None:
        for name, batch in list(self._state.batches.items()):
            if not batch.is_cleaned and name not in self._following:
                lane = await self.lane(batch.plan.model, scope)
                if name not in self._following:
                    self._follow(batch.plan, lane, None, scope)

    async def _placed(self, request: Request, least_cap: int, scope: Scope) -> None:
        waiting = _Waiting(request, least_cap, asyncio.get_running_loop().create_future())
        self._waiting[request.model].append(waiting)
        self._submit_when_quiet(scope)
        await waiting.placed

    def _submit_when_quiet(self, scope: Scope) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._submit_all, scope)

    def _submit_all(self, scope: Scope) -> None:
        for model, queue in self._waiting.items():
            queue[:] = [waiting for waiting in queue if not waiting.placed.done()]
            try:
                while queue and (taken := self._submit(model, queue, scope)):
                    del queue[:taken]
            except Exception as error:  # it is for the tasks to raise, not for the loop's callback
                for waiting in queue:
                    waiting.placed.set_exception(error)

    def _submit(self, model: str, queue: list[_Waiting], scope: Scope) -> int:
        """Plan and start one batch, from the front of the queue. Says how many it took."""
        lane, budget = self._lanes[model].result(), scope.budget
        budget.stop.check()
        is_busy = any(not batch.has_ended for batch in self._state.batches.values())
        if lane.one_at_a_time and is_busy:
            return 0
        chosen = queue[: lane.most_requests]
        terms = replace(lane.connection.terms, rates=lane.connection.model.batch_rates)
        quotes = [Quote.of(waiting.request, terms) for waiting in chosen]
        keys = [self._prefixes.of(waiting.request, terms.label) for waiting in chosen]
        sharers, shared_cap = Counter(keys), _cap_for(quotes, budget.room, lane)
        name = f"deepagent-{self._journal.id}-{len(self._state.batches) + 1}"
        plan = BatchPlanned(name, model, account_of(lane.connection), {}, {})
        lines: list[bytes] = []
        reserved, size = Amount(), 0
        for waiting, quote, key in zip(chosen, quotes, keys, strict=True):
            cap = shared_cap and min(terms.longest_reply, max(shared_cap, waiting.least_cap))
            if not (reserved + quote.most(cap)).fits(budget.room):
                if lines or is_busy:
                    break
                if stop := budget.exhausted(quote.likely()):
                    raise budget.stop.set(stop)
            request = replace(waiting.request, cache_key=key if sharers[key] > 1 else "")
            line = lane.api.line(
                custom_id(name, request.id), lane.provider.payload(lane.connection.outgoing(request), cap)
            )
            if lines and (size := size + len(line) + 1) > lane.api.most_bytes - len(lines[0]):
                break
            lines.append(line)
            reserved += quote.most(cap)
            plan.requests[request.id] = request.agent
            if cap:
                plan.caps[request.id] = cap
        if lines:
            plan.tokens, plan.cost = reserved.tokens, reserved.cost
            self._journal.emit(plan)
            self._follow(plan, lane, lines, scope)
            for waiting in chosen[: len(lines)]:
                waiting.placed.set_result(None)
        return len(lines)

    def _follow(self, plan: BatchPlanned, lane: _Lane, lines: list[bytes] | None, scope: Scope) -> None:
        batch, retries = self._state.batches[plan.batch], scope.registry.config.limits.retries
        following = Following(
            plan, self._journal, lane.connection, lane.provider, lane.api, retries, self._may_send_twice
        )
        was_counted = batch.has_ended
        reserved = Amount() if was_counted else Amount(plan.tokens, plan.cost)
        scope.budget.set_aside(reserved)

        async def follow() -> None:
            try:
                await following.to_the_end(lines)
            except DeepAgentError as error:
                raise scope.budget.stop.set(error) from None
            finally:
                scope.budget.release(reserved, Amount() if was_counted else billed_in([batch.outcomes]))
                self._submit_when_quiet(scope)

        self._following[plan.batch] = asyncio.create_task(follow())


def billed_in(outcomes: list[dict[str, Replied | Failure]]) -> Amount:
    replies = [each for own in outcomes for each in own.values() if isinstance(each, Replied)]
    return sum(map(Amount.of, replies), Amount())


def _cap_for(quotes: list[Quote], room: Amount, lane: _Lane) -> int | None:
    """The highest at which all of them fit. None where the model's params say how long a reply may be."""
    params = request_params(lane.connection.model.config)
    if any(key in params for key in (*REPLY_LIMIT_KEYS, "thinking")):
        return None
    cap = REPLY_CAP
    while cap > _LEAST_CAP and not sum((quote.most(cap) for quote in quotes), Amount()).fits(room):
        cap //= 2
    return cap


def _raise_unless_worth_another_try(failure: Failure, lane: _Lane, is_out_of_tries: bool) -> None:
    message = f"{lane.connection.label}: {failure.message}"
    if failure.code == STOP or (failure.code == NOT_TAKEN and is_out_of_tries):
        raise RunStopped(message)
    if failure.code in ("too_long", TOO_LARGE):
        raise TooLong(message)
    if failure.code not in (SEND_AGAIN, NOT_TAKEN) or is_out_of_tries:
        raise TaskError("provider", message)
