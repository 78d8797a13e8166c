"""A team's config as it changes on disk, and each run's view of it."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from deepagent_platform.config.faults import ConfigError
from deepagent_platform.config.loader import Loader
from deepagent_platform.config.registry import Registry, changes
from deepagent_platform.events import Event, Notice
from deepagent_platform.tools.custom import CustomTools

if TYPE_CHECKING:
    from deepagent_platform.config.watch import Watcher

Loaded = Registry | ConfigError


@dataclass
class _Watch:
    """One watcher, for all the runs on an event loop."""

    watcher: "Watcher"
    listeners: list[Callable[[Loaded], None]] = field(default_factory=list)


class LiveConfig:
    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self._registry: Registry | None = None
        self._watches: dict[asyncio.AbstractEventLoop, _Watch] = {}
        self._lock = threading.Lock()

    @property
    def registry(self) -> Registry:
        """The last good one. Raises ConfigError if there has been none."""
        with self._lock:
            self._registry = self._registry or self.loader.load()
        return self._registry

    def refresh(self) -> ConfigError | None:
        """Take up what has changed on disk since the last load. Returns the faults, if it is broken now."""
        with self._lock:
            try:
                self._registry = self._own_loader().load()
            except ConfigError as error:
                return error
        return None

    @contextmanager
    def watching(self, listener: Callable[[Loaded], None]) -> Iterator[None]:
        from deepagent_platform.config.watch import Watcher

        loop = asyncio.get_running_loop()
        with self._lock:
            if loop not in self._watches:
                self._watches[loop] = _Watch(Watcher(self._own_loader(), lambda loaded: self._tell(loop, loaded)))
        watch = self._watches[loop]
        watch.listeners.append(listener)
        try:
            yield
        finally:
            watch.listeners.remove(listener)
            if not watch.listeners:
                del self._watches[loop]
                watch.watcher.close()

    def _own_loader(self) -> Loader:
        """A loader serves one thread at a time, and another loop's watcher may be using ours."""
        if own := self._watches.get(asyncio.get_running_loop()):
            return own.watcher.loader
        if not self._watches:
            return self.loader
        loader = Loader(self.loader.path, self.loader.overrides)
        with suppress(ConfigError):
            loader.load()
        return loader

    def _tell(self, loop: asyncio.AbstractEventLoop, loaded: Loaded) -> None:
        if isinstance(loaded, Registry):
            self._registry = loaded
        for listener in list(self._watches[loop].listeners) if loop in self._watches else ():
            listener(loaded)


class RunConfig:
    """One run's registry. It takes each reload, and tells the person what came of it."""

    def __init__(self, registry: Registry, tools: CustomTools, emit: Callable[[Event], None]) -> None:
        self._registry, self._tools, self._emit = registry, tools, emit
        self._faults = ""

    def current(self) -> Registry:
        return self._registry

    def take(self, loaded: Loaded) -> None:
        before, faults_before = self._registry, self._faults
        if isinstance(loaded, ConfigError):
            self._faults = str(loaded)
            if self._faults != faults_before:
                self._warn(f"not reloaded; the last good config stays:\n{loaded}")
            return
        self._faults = ""
        changed, fixed = changes(before.digests, loaded.digests), self._needing_a_restart(before, loaded)
        if changed or faults_before:
            self._emit(Notice(f"reloaded: {changed or 'the config is good again'}"))
        if fixed:
            self._warn(f"cannot reload {', '.join(fixed)}; that takes a restart")
        known = {warning.message for warning in before.warnings}
        news = [warning for warning in loaded.warnings if warning.message not in known]
        for warning in news:
            self._warn(str(warning))
        # An equal registry is not worth the loss of what was built for this one.
        if changed or fixed or news:
            self._registry = loaded
            self._tools.retire_servers(loaded)

    def _needing_a_restart(self, before: Registry, after: Registry) -> list[str]:
        differs = {
            "limits.concurrency": before.config.limits.concurrency != after.config.limits.concurrency,
            "executor": before.config.executor != after.config.executor,
            ".env": before.dotenv != after.dotenv,
        }
        return [*filter(differs.get, differs), *map(os.path.relpath, self._tools.edited_modules())]

    def _warn(self, text: str) -> None:
        self._emit(Notice(text, "warning"))
