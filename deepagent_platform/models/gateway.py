"""The one path to a model: throttle, retries, fallbacks and cost."""

import asyncio
import random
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
from deepagent_platform.events import Entry, Event, Notice, Replied, Said, TextStreamed, Waiting
from deepagent_platform.models import catalog
from deepagent_platform.models.failures import Trouble, classify
from deepagent_platform.models.messages import to_messages, to_reply
from deepagent_platform.models.overflow import dropped_input
from deepagent_platform.models.pacing import Brake, Clock, Throttle
from deepagent_platform.models.sdk_chat import OwnChat
from deepagent_platform.store.conversation import BYTES_PER_TOKEN, size_of
from deepagent_platform.text import digest, to_json

_LONGEST_WAIT = 600
_EXTRA_TRIES_WHEN_BUSY = 3
_BUSY_SECONDS_PER_RETRY = 30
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


class Request(msgspec.Struct):
    agent: str
    model: str
    system: str
    entries: list[Entry]
    tools: list[dict[str, Any]] = []
    must_call: bool = False
    """Only the embedded model is forced: hosted ones refuse or ignore a forced choice too often."""
    stream: bool = False


class TooLong(TaskError):
    def __init__(self, message: str) -> None:
        super().__init__("provider", message)


@dataclass
class _Line:
    """A model, and how it has been doing."""

    offer: catalog.Offer
    throttle: Throttle
    successes: int = 0
    down: RunStopped | None = None
    connecting: asyncio.Lock = field(default_factory=asyncio.Lock)
    probing: asyncio.Lock = field(default_factory=asyncio.Lock)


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
        return self._line(registry, reference).offer.profile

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
            self._lines[key] = _Line(offer, self._throttles.setdefault(spec.base_url or offer.provider, throttle))
            if reference == "auto" and reference not in registry.config.models:
                self._emit(Notice(f"model: {spec.model} ({providers.auto(registry.env)[1]})"))
            if offer.profile.is_small:
                self._emit(Notice("the embedded model is small and slow; a hosted model does much better"))
        self._resolved[reference] = (registry, self._lines[key])
        return self._lines[key]

    async def ask(self, registry: Registry, request: Request, clock: Clock, brake: Brake) -> Replied:
        """Raises TaskError if this request fails, and RunStopped if every request would."""
        line = self._line(registry, request.model)
        fallbacks = list(line.offer.spec.fallback)
        while True:
            try:
                return await self._persist(registry, line, request, clock, brake)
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
            line = self._line(registry, fallbacks.pop(0))

    async def _connect(self, registry: Registry, line: _Line) -> None:
        loop = asyncio.get_running_loop()

        def tell(text: str) -> None:
            loop.call_soon_threadsafe(self._emit, Notice(text))

        async with line.connecting:
            if line.offer.chat is None and line.down is None:
                line.offer.chat = await catalog.connect(line.offer, registry.env, registry.root, tell)

    async def _persist(self, registry: Registry, line: _Line, request: Request, clock: Clock, brake: Brake) -> Replied:
        label, retries = line.offer.profile.label, registry.config.limits.retries
        if line.offer.chat is None:
            with clock.paused():
                await self._connect(registry, line)
        failures = refusals = 0
        admitted, began = line.throttle.successes, time.monotonic()
        while True:
            answered = line.successes
            outcome = await self._attempt(line, request, clock, brake)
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
                if await self._fails_alone(line, request, answered, outcome, clock, brake):
                    raise TaskError("provider", message + f" (tried {failures} times)" * (failures > 1))
                raise RunStopped(f"{message} ({_ADVICE.get(outcome.kind, 'the provider seems to be down')})")
            if (outcome.retry_after or 0) > _LONGEST_WAIT:
                raise RunStopped(f"{message} (it asks for a wait of {outcome.retry_after:.0f} s)")
            closed = time.monotonic() - max(began, line.throttle.last_success)
            if refusals > retries + _EXTRA_TRIES_WHEN_BUSY and closed > retries * _BUSY_SECONDS_PER_RETRY:
                raise RunStopped(f"{message} (it has let no request through for {closed:.0f} s)")
            backoff = min(30, 0.5 * 2 ** min(8, max(failures, refusals) - 1)) * random.uniform(0.5, 1)
            wait = backoff if outcome.retry_after is None else max(0, outcome.retry_after) + min(backoff, 1) / 5
            self._emit(Waiting(label, wait, "rate limit" if outcome.kind == "busy" else outcome.message))
            with clock.paused():
                await brake.sleep(wait)

    async def _fails_alone(
        self, line: _Line, request: Request, answered: int, trouble: Trouble, clock: Clock, brake: Brake
    ) -> bool:
        """Whether the trouble lies with this request, and not with every one to its model.

        The status does not tell: a wrong key may be a 400, and a firewall's dislike of one text a 403. So unless the
        model has answered another request meanwhile, it is asked the smallest question.
        """
        if trouble.kind == "fatal" or (trouble.kind == "unreachable" and "Connect" in trouble.message):
            return False
        async with line.probing:
            if line.successes > answered:
                return True
            tools = _PROBE_TOOLS if request.tools else []
            probe = Request(request.agent, request.model, "", [Said(request.agent, "Reply with: ok")], tools)
            outcome = await self._attempt(line, probe, clock, brake)
        if isinstance(outcome, Replied):
            self._emit(msgspec.structs.replace(outcome, stop="aside"))
        # A model that is only busy has not refused the question itself.
        return isinstance(outcome, Replied) or (trouble.kind, outcome.kind) == ("rejected", "busy")

    async def _attempt(self, line: _Line, request: Request, clock: Clock, brake: Brake) -> Replied | Trouble:
        await line.throttle.enter(clock, brake)
        try:
            if line.down:
                raise line.down.with_traceback(None)
            outcome = await _invoke(line.offer, request, self._emit)
        except RunStopped:
            raise
        except Exception as error:  # any LangChain model may be plugged in, with errors of its own
            trouble = classify(error, line.offer.key)
            if trouble.kind == "busy":
                line.throttle.refused(min(trouble.retry_after or 0, _LONGEST_WAIT))
            return trouble
        else:
            # The model is up and let the request in, even if its reply is of no use.
            line.successes += 1
            line.throttle.succeeded()
            return outcome
        finally:
            line.throttle.leave()


async def _invoke(offer: catalog.Offer, request: Request, emit: Callable[[Event], None]) -> Replied | Trouble:
    assert offer.chat is not None
    model: Runnable[Any, Any] = offer.chat
    options: dict[str, Any] = {}
    if isinstance(offer.chat, OwnChat):
        options["tools"] = request.tools
        if offer.profile.is_small and request.must_call:
            options["tool_choice"] = "required"
    elif request.tools:
        try:
            model = offer.chat.bind_tools(request.tools)
        except NotImplementedError:
            raise RunStopped(f"{offer.profile.label} cannot call tools: it has no bind_tools") from None
    config: RunnableConfig | None = None
    if request.stream:
        config, options["stream"] = merge_configs(ensure_config(), {"callbacks": [_Tokens(emit)]}), True
    sent = to_messages(request.system, request.entries, offer.profile.label)
    message = await model.ainvoke(sent, config, **options)
    if trouble := dropped_input(offer.provider, sent, message):
        return trouble
    reply = to_reply(message, request.agent, offer.profile.label)
    if not reply.usage.input:
        # A server that reports no usage must not slip past the budgets.
        fixed = len(request.system) + len(to_json(request.tools))
        reply.usage.input = fixed // BYTES_PER_TOKEN + sum(map(size_of, request.entries))
        reply.usage.output = reply.usage.output or size_of(reply)
    reply.cost = offer.price(reply.usage) if offer.price else None
    return reply
