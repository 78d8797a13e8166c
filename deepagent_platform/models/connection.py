"""One model of the gateway: its providers, and one request to it from entries to a priced reply."""

import asyncio
import re
import time
from typing import Any

from msgspec.structs import replace

from deepagent_platform.events import Notice, Replied, TextStreamed, Usage, add_cost
from deepagent_platform.models.catalog import ModelEntry
from deepagent_platform.models.failures import ProviderError
from deepagent_platform.models.interface import Scope
from deepagent_platform.models.prices import IN_A_BATCH, Billing
from deepagent_platform.models.providers import connect, pictures
from deepagent_platform.models.providers.base import Completion, Provider
from deepagent_platform.models.providers.history import History
from deepagent_platform.models.providers.ollama import dropped_input
from deepagent_platform.models.replies import to_reply
from deepagent_platform.models.request import Request, fixed_bytes, shared_context
from deepagent_platform.models.thoughts import WithoutThoughts
from deepagent_platform.models.throttle import Throttle
from deepagent_platform.store.conversation import BYTES_PER_TOKEN, size_of
from deepagent_platform.util.slots import Slots
from deepagent_platform.util.threads import in_thread
from deepagent_platform.util.tracing import is_traced

# These speak Anthropic's protocol too, and want their thinking back whatever has changed.
_UNBOUND_THINKING = re.compile("deepseek|kimi|glm|minimax|qwen", re.IGNORECASE)


class ModelConnection:
    def __init__(self, key: str, model: ModelEntry, throttle: Throttle) -> None:
        self.key, self.model, self.throttle = key, model, throttle
        self.label = model.profile.label
        self.terms = model.profile.terms
        self.successes = 0
        self.probing = Slots(1)
        is_claude = "claude" in model.name or (
            model.provider == "anthropic" and not _UNBOUND_THINKING.search(model.name)
        )
        self._can_see = pictures.can_see(model)
        self._history = History(
            self.label,
            model.address,
            binds_thinking=is_claude,
            can_see=self._can_see,
            sees_in_results=connect.protocol_of(model) in ("anthropic", "responses"),
        )
        self._blind = f'{self.label} got no image, and was told so; if it can see, give its entry "images: true"'
        self._providers: dict[asyncio.AbstractEventLoop, Provider] = {}
        self._connecting = Slots(1)
        self._runner: Any = None
        self._has_terms = False

    @property
    def is_open(self) -> bool:
        return asyncio.get_running_loop() in self._providers

    async def open(self, scope: Scope) -> None:
        """Connect on this event loop. Raises RunStopped where a key, a package or the weights are missing."""
        loop = asyncio.get_running_loop()
        async with self._connecting:
            if self.is_open or self.key in scope.health.down:
                return
            if self.model.provider == "local" and self._runner is None:
                from deepagent_platform.models.providers import weights

                def tell(text: str) -> None:
                    loop.call_soon_threadsafe(scope.emit, Notice(text))

                self._runner = await in_thread(weights.load, self.model.name, scope.registry.root, tell)
            provider = self._providers[loop] = connect.connect(self.model, self._runner)
            if not self._has_terms:
                self.terms, self._has_terms = provider.terms(self.terms), True

    def detach(self) -> Provider | None:
        """Give up this event loop's provider, for the caller to close."""
        return self._providers.pop(asyncio.get_running_loop(), None)

    @property
    def provider(self) -> Provider:
        return self._providers[asyncio.get_running_loop()]

    def outgoing(self, request: Request) -> Request:
        """In the form that the provider takes."""
        return replace(
            request,
            entries=self._history.entries(request),
            must_call=request.must_call and bool(request.tools) and self.model.profile.can_be_forced,
            context_characters=len(shared_context(request)),
        )

    async def send(self, request: Request, cap: int | None, scope: Scope) -> tuple[Replied, ProviderError | None]:
        """The reply, and the reason why it is of no use, if there is one."""
        provider, sent = self.provider, self.outgoing(request)
        if not self._can_see and pictures.has_images(request.entries) and self._blind not in scope.health.introduced:
            scope.health.introduced.add(self._blind)
            scope.emit(Notice(self._blind, "warning"))

        async def show(text: str) -> None:
            scope.emit(TextStreamed(text))

        on_text = show if request.stream else None
        if provider.span_name and is_traced():
            from deepagent_platform.models.providers.traced import complete_traced

            completion = await complete_traced(provider, self.model, sent, cap, on_text)
        else:
            completion = await provider.complete(sent, cap, WithoutThoughts(on_text).add if on_text else None)
        problem = dropped_input(self.model, sent, completion)
        reply = to_reply(completion, request.agent, self.label)
        reply.native = self._history.stamp(completion.native, request)
        if not reply.usage.input:
            # A server that reports no usage must not slip past the budgets.
            fixed = fixed_bytes(request.system, request.tools) // BYTES_PER_TOKEN
            reply.usage = Usage(fixed + sum(map(size_of, request.entries)), reply.usage.output or size_of(reply))
        return self._priced(reply, completion.billing), problem

    def reply_from_batch(self, completion: Completion, agent: str) -> Replied:
        reply = to_reply(completion, agent, self.label)
        reply.native = completion.native
        return self._priced(reply, completion.billing | IN_A_BATCH)

    def bound_to(self, reply: Replied, request: Request) -> Replied:
        """A reply from a batch, once the request that it answers is at hand."""
        return replace(reply, native=self._history.stamp(reply.native, request), at=time.time())

    def _priced(self, reply: Replied, billing: Billing) -> Replied:
        usage = reply.usage
        reply.cost = self.model.cost(usage, billing)
        if reply.cost is not None and (usage.cache_read or usage.cache_write):
            uncached = self.model.cost(Usage(usage.input, usage.output), billing)
            reply.cache_saving = add_cost(-reply.cost, uncached)
        return reply
