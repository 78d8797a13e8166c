"""The one stream of a run: each event updates the state, reaches the listeners and is stored."""

import asyncio
import os
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from deepagent_platform import events as ev
from deepagent_platform.errors import StoreError
from deepagent_platform.store.database import RunInfo, Store
from deepagent_platform.store.state import RunState

E = TypeVar("E", bound=ev.Event)
Listener = Callable[[ev.Event], None]
_LAZY_SECONDS = 0.05
_GATHER_SECONDS = 0.003
_CROWD = 16
_SPENDING = struct.Struct("<dd")


class Journal:
    """Events emitted without an `await` between them are stored together or not at all."""

    def __init__(self, store: Store, run: RunInfo | ev.RunStarted) -> None:
        self.store = store
        self.id = run.id if isinstance(run, RunInfo) else run.run
        self.listeners: list[Listener] = []
        self.failure: StoreError | None = None
        """Why the last write failed, if it did."""
        self._lock = store.hold(self.id)
        try:
            self._number = run.number if isinstance(run, RunInfo) else store.create(run)
            self.state = RunState(store.events(self._number))
        except BaseException:
            self._lock.close()
            raise
        self.title = run.title
        self.updated = run.updated if isinstance(run, RunInfo) else run.at
        """When the run was last worked on, before this process took it up."""
        self._loop = asyncio.get_running_loop()
        self._buffer: list[ev.Event] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._summarized = time.monotonic()

    def emit(self, event: ev.Event) -> None:
        if not isinstance(event, ev.Waiting | ev.TextStreamed):
            self.state.apply(event)
            self._buffer.append(event)
            if self._timer is None:
                self._timer = self._loop.call_later(_LAZY_SECONDS, self._tick)
        for listener in self.listeners:
            listener(event)

    async def commit(self) -> None:
        """Wait until all that was emitted is stored. In a crowd, callers wait a moment to share one write."""
        if self._buffer:
            if not self._waiters:
                self._loop.call_later(_GATHER_SECONDS * (len(self.state.running) >= _CROWD), self._release)
            self._waiters.append(waiter := self._loop.create_future())
            await waiter

    def flush(self, status: ev.Status | None = None) -> None:
        """Store now. After a failure the events stay in the buffer, for the next try."""
        if self._buffer:
            self.store.append(self._number, self._buffer)
            self._buffer = []
            if status is None and time.monotonic() - self._summarized > 1:
                status = "running" if self.state.finish is None else None
        if status:
            self._summarized = time.monotonic()
            self.store.summarize(self._number, self.title, status, self.state.totals)

    def latest_first(self, kind: type[E]) -> Iterator[E]:
        """The run's events of one kind."""
        self.flush()
        return self.store.latest_first(self._number, kind)

    def note_spending(self, tokens: int, cost: float) -> None:
        """Leave, in the run's lock file, what the run will have cost if this process is killed now."""
        with suppress(OSError):  # a full disk stops the run at the next commit
            os.pwrite(self._lock.fileno(), _SPENDING.pack(tokens, cost), 0)

    def noted_spending(self) -> tuple[int, float]:
        note = os.pread(self._lock.fileno(), _SPENDING.size, 0)
        tokens, cost = _SPENDING.unpack(note) if len(note) == _SPENDING.size else (0, 0.0)
        return int(tokens), cost

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        try:
            self.flush()
        finally:
            self._lock.close()

    def _tick(self) -> None:
        self._timer = None
        self._release()

    def _release(self) -> None:
        waiters, self._waiters = self._waiters, []
        failure = self.failure = None
        try:
            self.flush()
        except StoreError as error:
            failure = self.failure = error
        for waiter in waiters:
            if waiter.done():
                continue
            if failure:
                waiter.set_exception(failure)
            else:
                waiter.set_result(None)
