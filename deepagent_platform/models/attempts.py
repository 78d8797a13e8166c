"""Takes one request to one model: reserves its cost, waits for its turn, and tries again where that can help."""

import asyncio
import random
import re
import time

from msgspec.structs import replace

from deepagent_platform.errors import RunStopped, TaskError
from deepagent_platform.events import Replied, Said, Waiting
from deepagent_platform.models.budget import Reservation
from deepagent_platform.models.connection import ModelConnection
from deepagent_platform.models.failures import ProviderError, classify
from deepagent_platform.models.interface import Scope, TooLong
from deepagent_platform.models.providers.base import BrokenReply
from deepagent_platform.models.quote import Quote
from deepagent_platform.models.replies import MALFORMED_CALL
from deepagent_platform.models.request import Request
from deepagent_platform.util.timing import time_limit

_LONGEST_WAIT = 600
_EXTRA_TRIES_WHEN_BUSY = 3
_BUSY_SECONDS_PER_RETRY = 30
_CAP_GROWTH = 4
# A refusal has no code for these, but names the part of the request that it is about.
_NAMES_THE_CAP = re.compile(r"max_?(completion|output|new)?_?tokens|in the completion", re.IGNORECASE)
_NAMES_REASONING = re.compile(r"thinking|reasoning|signature|encrypted", re.IGNORECASE)
_ADVICE = {
    "fatal": "check the key, the quota, and the model's name and address",
    "rejected": "it refuses the smallest request too; check the key, and the model's name and params",
}
_PROBE_TOOL = {
    "type": "function",
    "function": {"name": "ok", "description": "Says ok.", "parameters": {"type": "object", "properties": {}}},
}


class Attempts:
    def __init__(self, connection: ModelConnection, scope: Scope) -> None:
        self._connection, self._scope = connection, scope

    async def until_reply(self, request: Request) -> Replied:
        """Raises TaskError if this request fails, and RunStopped if every request to this model would."""
        connection, scope = self._connection, self._scope
        throttle, retries = connection.throttle, scope.registry.config.limits.retries
        if not connection.is_open:
            with scope.clock.paused():
                await connection.open(scope)
        failures, refusals = request.failures, 0
        admitted, began = throttle.successes, time.monotonic()
        while True:
            answered = connection.successes
            error = await self._with_or_without_reasoning(request)
            if isinstance(error, Replied):
                return error
            message = f"{connection.label}: {error.message}"
            if error.kind == "busy":
                refusals = 1 if throttle.successes > admitted else refusals + 1
            else:
                failures += 1
            admitted = throttle.successes
            if error.kind == "too_long":
                raise TooLong(message)
            if error.kind in ("fatal", "rejected") or failures > retries:
                if await self._fails_alone(request, answered, error):
                    raise TaskError("provider", f"{message} (tried {failures} times)" if failures > 1 else message)
                raise RunStopped(f"{message} ({_ADVICE.get(error.kind, 'the provider seems to be down')})")
            if (error.retry_after or 0) > _LONGEST_WAIT:
                raise RunStopped(f"{message} (it asks for a wait of {error.retry_after:.0f} s)")
            closed = time.monotonic() - max(began, throttle.last_success)
            if refusals > retries + _EXTRA_TRIES_WHEN_BUSY and closed > retries * _BUSY_SECONDS_PER_RETRY:
                raise RunStopped(f"{message} (it has let no request through for {closed:.0f} s)")
            await self._back_off(error, max(failures, refusals))

    async def _back_off(self, error: ProviderError, tries: int) -> None:
        wait = min(30, 0.5 * 2 ** min(8, tries - 1)) * random.uniform(0.5, 1)
        if error.retry_after is not None:
            wait = max(0, error.retry_after) + min(wait, 1) / 5
        self._scope.emit(Waiting(self._connection.label, wait, "rate limit" if error.kind == "busy" else error.message))
        with self._scope.clock.paused():
            await self._scope.budget.stop.sleep(wait)

    async def _fails_alone(self, request: Request, answered: int, error: ProviderError) -> bool:
        """Whether the error lies with this request, and not with every one to its model.

        The status does not tell: a wrong key may be a 400, and a firewall's dislike of one text a 403. So unless the
        model has answered another request meanwhile, it is asked the smallest question.
        """
        if error.kind in ("fatal", "unreachable"):
            return False
        async with self._connection.probing:
            if self._connection.successes > answered:
                return True
            tools = [_PROBE_TOOL] if request.tools else []
            probe = Request(request.agent, request.model, "", [Said(request.agent, "Reply with: ok")], tools)
            outcome = await self._within_budget(replace(probe, seconds=request.seconds))
        if isinstance(outcome, Replied):
            self._scope.emit(replace(outcome, stop="aside"))
            return True
        # A model that is only busy has not refused the question itself.
        return (error.kind, outcome.kind) == ("rejected", "busy")

    async def _with_or_without_reasoning(self, request: Request) -> Replied | ProviderError:
        """A provider may refuse its own earlier reasoning, as after a change of key. The run then goes on without."""
        outcome = await self._within_budget(request)
        if isinstance(outcome, ProviderError) and outcome.kind == "rejected" and "prompt_cache" in outcome.message:
            self._connection.provider.takes_cache_marks = False  # a gateway that does not know those fields
            outcome = await self._within_budget(request)
        if isinstance(outcome, Replied) or outcome.kind != "rejected" or not _NAMES_REASONING.search(outcome.message):
            return outcome
        entries = [replace(entry, native=None) if isinstance(entry, Replied) else entry for entry in request.entries]
        if entries == request.entries:
            return outcome
        outcome = await self._within_budget(replace(request, entries=entries))
        if isinstance(outcome, Replied):
            outcome.drops_reasoning = True
        return outcome

    async def _within_budget(self, request: Request) -> Replied | ProviderError:
        """The budget's cap on a reply is ours, not the user's, so it must never be why a request fails."""
        connection, scope = self._connection, self._scope
        while True:
            self._raise_if_down()
            with await scope.budget.reserve(Quote.of(request, connection.terms), scope.clock) as reservation:
                outcome = await self._in_turn(request, reservation)
            if (cap := reservation.cap) is None:
                return outcome
            if isinstance(outcome, ProviderError):
                if outcome.kind not in ("rejected", "too_long") or not _NAMES_THE_CAP.search(outcome.message):
                    return outcome
                connection.terms = replace(connection.terms, cap=None)
            elif outcome.usage.output == cap or (outcome.stop == "truncated" and outcome.usage.output > cap / 2):
                scope.emit(replace(outcome, stop="aside", text="", calls=[], native=None))
                if connection.terms.cap == cap:
                    connection.terms = replace(connection.terms, cap=cap * _CAP_GROWTH)
            else:
                return outcome

    def _raise_if_down(self) -> None:
        if reason := self._scope.health.down.get(self._connection.key):
            raise reason.with_traceback(None)

    async def _in_turn(self, request: Request, reservation: Reservation) -> Replied | ProviderError:
        throttle = self._connection.throttle
        await throttle.enter(self._scope.clock, self._scope.budget.stop)
        try:
            self._raise_if_down()
            reservation.mark_sent()
            outcome = await self._send(request, reservation)
            if isinstance(outcome, ProviderError) and outcome.kind == "busy":
                throttle.refused(min(outcome.retry_after or 0, _LONGEST_WAIT))
            return outcome
        finally:
            throttle.leave()

    async def _send(self, request: Request, reservation: Reservation) -> Replied | ProviderError:
        """One request. Whatever becomes of it, all that it may be billed for is charged."""
        connection, scope = self._connection, self._scope
        seconds = request.seconds or scope.registry.config.limits.request_seconds
        try:
            async with time_limit(seconds, connection.label, scope.emit) as timeout:
                reply, problem = await connection.send(request, reservation.cap, scope)
        except asyncio.CancelledError:
            scope.emit(reservation.abandon(request.agent, ran_out=scope.clock.has_run_out))
            raise
        except RunStopped:
            raise
        except Exception as raised:  # any LangChain model may be plugged in, with errors of its own
            if timeout.expired():
                scope.emit(reservation.abandon(request.agent, ran_out=True))
                return ProviderError("temporary", f"no whole reply came within limits.request_seconds ({seconds:g} s)")
            return self._account_for(raised, request.agent, reservation)
        # The model is up and let the request in, even if its reply is of no use.
        connection.successes += 1
        connection.throttle.succeeded()
        reservation.charge(reply)
        if problem:
            scope.emit(replace(reply, stop="aside"))
        return problem or reply

    def _account_for(self, raised: Exception, agent: str, reservation: Reservation) -> Replied | ProviderError:
        model = self._connection.model
        error = classify(raised, model.key)
        if error.kind == "bad_call":
            # The model did reply, with a call that the server could not read. It is told, like any other mistake.
            return replace(reservation.abandon(agent, ran_out=False), stop="done", cause=MALFORMED_CALL)
        if isinstance(raised, BrokenReply) and raised.usage:
            cost = model.cost(raised.usage, raised.billing)
            billed = Replied(agent, model.profile.label, text="", calls=[], usage=raised.usage, cost=cost, stop="aside")
            self._scope.emit(reservation.charge(billed))
        elif error.may_be_billed:
            self._scope.emit(reservation.abandon(agent, ran_out=False))
        return error
