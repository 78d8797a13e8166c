"""Lets sibling tasks pay once for what their requests start with: tools, system prompt and context."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from deepagent_platform.events import LEAD, Replied
from deepagent_platform.models.interface import Models, Scope
from deepagent_platform.models.profile import Profile
from deepagent_platform.models.request import Request, shared_context
from deepagent_platform.util.text import digest, to_json

# About the least that each provider caches: 512 and 1,024 tokens.
_LEAST_BYTES = {"anthropic": 2000, "openai": 4000}
# Both keep an entry for at least five minutes from its last use.
_KEPT_SECONDS = 270
_SECONDS_FOR_SIBLINGS = 0.02
_LONGEST_WAIT = 60
_MOST_REMEMBERED = 1000


class PrefixKeys:
    """Finds a request's prefix. An agent's tools are the same objects in each request, so they are measured once."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], tuple[object, str]] = {}

    def of(self, request: Request, label: str) -> str:
        """Empty if the prefix is too short to be cached."""
        context = shared_context(request)
        identity = (label, request.system, context, *map(id, request.tools))
        if identity not in self._known:
            if len(self._known) > _MOST_REMEMBERED:
                self._known.clear()
            prefix = (to_json(request.tools) + request.system + context).encode()
            is_long = len(prefix) >= _LEAST_BYTES.get(label.partition(":")[0], float("inf"))
            self._known[identity] = (request.tools, digest([label, digest(prefix)]) if is_long else "")
        return self._known[identity][1]


@dataclass
class _Prefix:
    askers: set[str] = field(default_factory=set)
    """The first two tasks that had it."""
    first: asyncio.Event | None = None
    """Set when the request that goes ahead has ended."""
    warm_until: float = 0.0


class SharedPrefixes(Models):
    """A prefix is marked for the cache only if a second task has it. Then one request writes it, and the rest wait."""

    def __init__(self, models: Models) -> None:
        self._models, self._keys = models, PrefixKeys()
        self._labels: dict[str, str] = {}
        self._prefixes: dict[str, _Prefix] = {}

    async def profile(self, name: str, scope: Scope) -> Profile:
        profile = await self._models.profile(name, scope)
        self._labels[name] = profile.label
        return profile

    async def ask(self, request: Request, scope: Scope) -> Replied:
        if not (key := self._keys.of(request, self._labels.get(request.model, ""))):
            return await self._models.ask(request, scope)
        marked = replace(request, cache_key=key)
        if request.agent == LEAD:
            return await self._models.ask(marked, scope)
        prefix = self._prefixes.setdefault(key, _Prefix())
        if len(prefix.askers) < 2:
            prefix.askers.add(request.agent)
        if first := prefix.first:
            with scope.clock.paused(), suppress(TimeoutError):
                await asyncio.wait_for(first.wait(), _LONGEST_WAIT)
        elif time.monotonic() > prefix.warm_until:
            return await self._go_first(request, marked, prefix, scope)
        prefix.warm_until = time.monotonic() + _KEPT_SECONDS
        return await self._models.ask(marked, scope)

    async def _go_first(self, request: Request, marked: Request, prefix: _Prefix, scope: Scope) -> Replied:
        ended = prefix.first = asyncio.Event()
        try:
            await asyncio.sleep(_SECONDS_FOR_SIBLINGS)
            if len(prefix.askers) < 2:
                prefix.first = None  # it writes nothing, so there is nothing to wait for
                return await self._models.ask(request, scope)
            prefix.warm_until = time.monotonic() + _KEPT_SECONDS
            return await self._models.ask(marked, scope)
        finally:
            ended.set()
            if prefix.first is ended:
                prefix.first = None
