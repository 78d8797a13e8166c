"""The one path to a model: throttle, retries, fallbacks and cost."""

import asyncio
import dataclasses
import random
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs

from deepagent_platform.config import providers
from deepagent_platform.config.registry import Registry
from deepagent_platform.config.schema import Model
from deepagent_platform.errors import RunStopped, TaskError
from deepagent_platform.events import Event, Notice, Replied, Said, TextStreamed, Waiting
from deepagent_platform.models import catalog
from deepagent_platform.models.budget import Budget, Reservation
from deepagent_platform.models.failures import Trouble, classify
from deepagent_platform.models.messages import to_messages, to_reply
from deepagent_platform.models.overflow import dropped_input
from deepagent_platform.models.pacing import Clock, Throttle, time_limit
from deepagent_platform.models.prices import HOW_TO_PRICE, billing_of
from deepagent_platform.models.request import Quote, Request, Terms
from deepagent_platform.models.sdk_chat import BrokenReply, OwnChat, SdkChat
from deepagent_platform.store.conversation import BYTES_PER_TOKEN, size_of
from deepagent_platform.text import digest, to_json

_LONGEST_WAIT = 600
_EXTRA_TRIES_WHEN_BUSY = 3
_BUSY_SECONDS_PER_RETRY = 30
_CAP_GROWTH = 4
_NAMES_THE_CAP = re.compile(r"max_?(completion|output|new)?_?tokens|in the completion", re.IGNORECASE)
_ADVICE = {
    "fatal": "check the key, the quota, and the model's name and address",
    "rejected": "it refuses the smallest request too; check the key, and the model's name and params",
}
_PROBE_TOOLS = [
    {
        "type": "function",
        "function": {"name": "ok", "description": "Says ok.", "parameters": {"type": "object", "properties": {}}},
    }
]


class TooLong(TaskError):
    def __init__(self, message: str) -> None:
        super().__init__("provider", message)


@dataclass
class _Line:
    """A model, and how it has been doing."""

    offer: catalog.Offer
    throttle: Throttle
    terms: Terms
    successes: int = 0
    down: RunStopped | None = None
    connecting: asyncio.Lock = field(default_factory=asyncio.Lock)
    probing: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass
class _Call:
    """A request on its way to one model."""

    registry: Registry
    line: _Line
    request: Request
    clock: Clock
    budget: Budget


class _Tokens(AsyncCallbackHandler):
    def __init__(self, emit: Callable[[Event], None]) -> None:
        self.emit = emit

    async def on_llm_new_token(self, token: Any, **_: Any) -> None:
        if token and isinstance(token, str):
            self.emit(TextStreamed(token))


class Gateway:
    def __init__(self, emit: Callable[[Event], None], given: Mapping[str, BaseChatModel]) -> None:
        self._emit, self._given = emit, given
        self._lines: dict[str, _Line] = {}
        self._throttles: dict[str, Throttle] = {}
        self._resolved: dict[str, tuple[Registry, _Line]] = {}

    async def aclose(self) -> None:
        for line in self._lines.values():
            if isinstance(line.offer.chat, OwnChat):
                await line.offer.chat.aclose()

    def forgive(self) -> None:
        """Let models that were found down be tried again."""
        for line in self._lines.values():
            line.down = None

    def profile(self, registry: Registry, reference: str) -> catalog.Profile:
        offer = self._line(registry, reference).offer
        chain = [offer, *(self._line(registry, name).offer for name in offer.spec.fallback)]
        unpriced = tuple(other.profile.label for other in chain if other.price is None)
        return msgspec.structs.replace(offer.profile, unpriced=unpriced)

    def _line(self, registry: Registry, reference: str) -> _Line:
        if (known := self._resolved.get(reference)) and known[0] is registry:
            return known[1]
        chat = self._given.get(reference)
        if chat is None:
            spec = registry.model(reference)
        else:
            spec = Model(
                model=f"given:{getattr(chat, 'model_name', None) or getattr(chat, 'model', None) or chat.get_name()}"
            )
        key = digest([spec.model_dump(), id(chat), registry.env.get(spec.api_key_env or "")])
        if key not in self._lines:
            offer = catalog.offer(spec, registry.env, chat)
            throttle = Throttle(1 if offer.profile.is_small else 10_000)
            self._lines[key] = _Line(
                offer, self._throttles.setdefault(spec.base_url or offer.provider, throttle), offer.profile.terms
            )
            if chat:
                self._lines[key].terms = catalog.terms_of_langchain(chat, offer.profile.terms)
            if reference == "auto" and reference not in registry.config.models:
                self._emit(Notice(f"model: {spec.model} ({providers.auto(registry.env)[1]})"))
            if offer.price is None and "max_cost" in registry.config.limits.model_fields_set:
                warning = f"{spec.model} has no known price, so limits.max_cost does not bound it. {HOW_TO_PRICE}"
                self._emit(Notice(warning, "warning"))
            if offer.priced_as and catalog.address_of(spec, registry.env):
                self._emit(Notice(_priced_by_name(offer)))
            if offer.profile.is_small:
                self._emit(Notice("the embedded model is small and slow; a hosted model does much better"))
        self._resolved[reference] = (registry, self._lines[key])
        return self._lines[key]

    async def ask(self, registry: Registry, request: Request, clock: Clock, budget: Budget) -> Replied:
        """Raises TaskError if this request fails, and RunStopped if every request would."""
        first = line = self._line(registry, request.model)
        fallbacks, brake = list(line.offer.spec.fallback), budget.brake
        while True:
            try:
                reply = await self._persist(_Call(registry, line, request, clock, budget))
            except RunStopped as stop:
                if stop is brake.reason:
                    raise
                if not fallbacks:
                    line.down = stop
                    raise brake.pull(stop) from None
                if line.down is None:
                    self._emit(Notice(f"{stop}; falling back to {fallbacks[0]}", "warning"))
                line.down = stop
            except TaskError:
                if not fallbacks:
                    raise
            else:
                reply.by_fallback = line is not first
                return reply
            line = self._line(registry, fallbacks.pop(0))
            request = msgspec.structs.replace(request, failures=0)

    async def _connect(self, registry: Registry, line: _Line) -> None:
        loop = asyncio.get_running_loop()

        def tell(text: str) -> None:
            loop.call_soon_threadsafe(self._emit, Notice(text))

        async with line.connecting:
            if line.offer.chat is None and line.down is None:
                chat = line.offer.chat = await catalog.connect(line.offer, registry.env, registry.root, tell)
                if not isinstance(chat, OwnChat):
                    line.terms = catalog.terms_of_langchain(chat, line.terms)

    async def _persist(self, call: _Call) -> Replied:
        line, retries = call.line, call.registry.config.limits.retries
        label = line.offer.profile.label
        if line.offer.chat is None:
            with call.clock.paused():
                await self._connect(call.registry, line)
        failures, refusals = call.request.failures, 0
        admitted, began = line.throttle.successes, time.monotonic()
        while True:
            answered = line.successes
            outcome = await self._attempt_within_cap(call)
            if isinstance(outcome, Replied):
                return outcome
            message = f"{label}: {outcome.message}"
            if outcome.kind == "busy":
                refusals = 1 if line.throttle.successes > admitted else refusals + 1
            else:
                failures += 1
            admitted = line.throttle.successes
            if outcome.kind == "too_long":
                raise TooLong(message)
            if outcome.kind in ("fatal", "rejected") or failures > retries:
                if await self._fails_alone(call, answered, outcome):
                    raise TaskError("provider", f"{message} (tried {failures} times)" if failures > 1 else message)
                raise RunStopped(f"{message} ({_ADVICE.get(outcome.kind, 'the provider seems to be down')})")
            if (outcome.retry_after or 0) > _LONGEST_WAIT:
                raise RunStopped(f"{message} (it asks for a wait of {outcome.retry_after:.0f} s)")
            closed = time.monotonic() - max(began, line.throttle.last_success)
            if refusals > retries + _EXTRA_TRIES_WHEN_BUSY and closed > retries * _BUSY_SECONDS_PER_RETRY:
                raise RunStopped(f"{message} (it has let no request through for {closed:.0f} s)")
            backoff = min(30, 0.5 * 2 ** min(8, max(failures, refusals) - 1)) * random.uniform(0.5, 1)
            wait = backoff if outcome.retry_after is None else max(0, outcome.retry_after) + min(backoff, 1) / 5
            self._emit(Waiting(label, wait, "rate limit" if outcome.kind == "busy" else outcome.message))
            with call.clock.paused():
                await call.budget.brake.sleep(wait)

    async def _fails_alone(self, call: _Call, answered: int, trouble: Trouble) -> bool:
        """Whether the trouble lies with this request, and not with every one to its model.

        The status does not tell: a wrong key may be a 400, and a firewall's dislike of one text a 403. So unless the
        model has answered another request meanwhile, it is asked the smallest question.
        """
        if trouble.kind == "fatal" or (trouble.kind == "unreachable" and not trouble.may_be_billed):
            return False
        line, request = call.line, call.request
        async with line.probing:
            if line.successes > answered:
                return True
            tools = _PROBE_TOOLS if request.tools else []
            probe = Request(request.agent, request.model, "", [Said(request.agent, "Reply with: ok")], tools)
            outcome = await self._attempt_within_cap(dataclasses.replace(call, request=probe))
        if isinstance(outcome, Replied):
            self._emit(msgspec.structs.replace(outcome, stop="aside"))
        # A model that is only busy has not refused the question itself.
        return isinstance(outcome, Replied) or (trouble.kind, outcome.kind) == ("rejected", "busy")

    async def _attempt_within_cap(self, call: _Call) -> Replied | Trouble:
        """The budget's cap on a reply is ours, not the user's, so it must never be why a request fails."""
        line = call.line
        while True:
            if line.down:
                raise line.down.with_traceback(None)
            with await call.budget.reserve(Quote.of(call.request, line.terms), call.clock) as reservation:
                outcome = await self._attempt(call, reservation)
            if (cap := reservation.cap) is None:
                return outcome
            if isinstance(outcome, Trouble):
                if outcome.kind not in ("rejected", "too_long") or not _NAMES_THE_CAP.search(outcome.message):
                    return outcome
                line.terms = msgspec.structs.replace(line.terms, cap=None)
            elif outcome.usage.output == cap or (outcome.stop == "truncated" and outcome.usage.output > cap / 2):
                self._emit(msgspec.structs.replace(outcome, stop="aside", text="", calls=[], native=None))
                if line.terms.cap == cap:
                    line.terms = msgspec.structs.replace(line.terms, cap=cap * _CAP_GROWTH)
            else:
                return outcome

    async def _attempt(self, call: _Call, reservation: Reservation) -> Replied | Trouble:
        line = call.line
        await line.throttle.enter(call.clock, call.budget.brake)
        try:
            if line.down:
                raise line.down.with_traceback(None)
            reservation.mark_sent()
            outcome = await self._send(call, reservation)
            if isinstance(outcome, Trouble) and outcome.kind == "busy":
                line.throttle.refused(min(outcome.retry_after or 0, _LONGEST_WAIT))
            return outcome
        finally:
            line.throttle.leave()

    async def _send(self, call: _Call, reservation: Reservation) -> Replied | Trouble:
        """One request. Whatever becomes of it, all that it may be billed for is charged."""
        line, agent = call.line, call.request.agent
        offer, seconds = line.offer, call.request.seconds or call.registry.config.limits.request_seconds
        try:
            async with time_limit(seconds, offer.profile.label, self._emit) as timeout:
                reply, trouble = await _invoke(offer, call.request, reservation.cap, self._emit)
        except asyncio.CancelledError:
            self._emit(reservation.abandon(agent, ran_out=call.clock.has_run_out))
            raise
        except RunStopped:
            raise
        except Exception as error:  # any LangChain model may be plugged in, with errors of its own
            if timeout.expired():
                self._emit(reservation.abandon(agent, ran_out=True))
                return Trouble("passing", f"no whole reply came within limits.request_seconds ({seconds:g} s)")
            trouble = classify(error, offer.key)
            if isinstance(error, BrokenReply) and error.usage:
                cost = offer.cost(error.usage, error.billing)
                self._emit(reservation.charge(Replied(agent, offer.profile.label, "", [], error.usage, cost, "aside")))
            elif trouble.may_be_billed:
                self._emit(reservation.abandon(agent, ran_out=False))
            return trouble
        # The model is up and let the request in, even if its reply is of no use.
        line.successes += 1
        line.throttle.succeeded()
        reservation.charge(reply)
        if trouble:
            self._emit(msgspec.structs.replace(reply, stop="aside"))
        return trouble or reply


def _priced_by_name(offer: catalog.Offer) -> str:
    listed, rates = offer.priced_as, offer.profile.terms.rates
    assert listed and rates
    return (
        f"{offer.profile.label} is priced as {listed.name} at {listed.provider} (${rates.input * 1e6:.4g} in, "
        f'${rates.output * 1e6:.4g} out, per million tokens); if this address charges otherwise, set its "price"'
    )


async def _invoke(
    offer: catalog.Offer, request: Request, cap: int | None, emit: Callable[[Event], None]
) -> tuple[Replied, Trouble | None]:
    """The reply, and the reason why it is of no use, if there is one."""
    chat = offer.chat
    assert chat is not None
    options: dict[str, Any] = {}
    if cap and isinstance(chat, SdkChat):
        options[chat.cap_key] = cap
    elif cap and (field_name := catalog.cap_field(chat)):
        chat = chat.model_copy(update={field_name: cap})
    model: Runnable[Any, Any] = chat
    if isinstance(chat, OwnChat):
        options["tools"] = request.tools
        if offer.profile.is_small and request.must_call:
            options["tool_choice"] = "required"
    elif request.tools:
        try:
            model = chat.bind_tools(request.tools)
        except NotImplementedError:
            raise RunStopped(f"{offer.profile.label} cannot call tools: it has no bind_tools") from None
    config: RunnableConfig | None = None
    if request.stream:
        config, options["stream"] = merge_configs(ensure_config(), {"callbacks": [_Tokens(emit)]}), True
    sent = to_messages(request.system, request.entries, offer.profile.label)
    message = await model.ainvoke(sent, config, **options)
    reply = to_reply(message, request.agent, offer.profile.label)
    if not reply.usage.input:
        # A server that reports no usage must not slip past the budgets.
        fixed = len(request.system) + len(to_json(request.tools))
        reply.usage.input = fixed // BYTES_PER_TOKEN + sum(map(size_of, request.entries))
        reply.usage.output = reply.usage.output or size_of(reply)
    metadata = message.response_metadata
    reply.cost = offer.cost(reply.usage, metadata.get("billing") or billing_of(metadata))
    return reply, dropped_input(offer.provider, sent, message)
