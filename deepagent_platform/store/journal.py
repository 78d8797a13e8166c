"""The one stream of a run: each event updates the state, reaches the listeners and is stored."""

import asyncio
import os
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO, Self, TypeVar

import msgspec

from deepagent_platform import events as ev
from deepagent_platform.errors import StoreError
from deepagent_platform.store.database import RunInfo, Store
from deepagent_platform.store.state import RunState
from deepagent_platform.store.writer import StoreWriter

E = TypeVar("E", bound=ev.Event)
Listener = Callable[[ev.Event], None]
_LAZY_SECONDS = 0.05
_GATHER_SECONDS = 0.005
_CROWD = 16
_STALL_SECONDS = 1
_SPENDING = struct.Struct("<dd")


class Journal:
    """Events emitted without an `await` between them are stored together or not at all."""

    def __init__(self, writer: StoreWriter, number: int, lock: BinaryIO, state: RunState, title: str) -> None:
        self.writer, self.state, self.title = writer, state, title
        self.id = state.start.run
        self.listeners: list[Listener] = []
        self.failure: StoreError | None = None
        """Why the last write failed, if it did."""
        self._number, self._lock = number, lock
        self._loop = asyncio.get_running_loop()
        self._buffer: list[ev.Event] = []
        self._status: ev.Status | None = None
        """What the list of runs should say from the next write on."""
        self._listed_at = time.monotonic()
        self._timer: asyncio.TimerHandle | None = None
        self._is_writing = False
        self._is_stalled = False
        self._waiting: list[asyncio.Future[None]] = []
        """Those who wait for the buffer to be stored."""
        self._served: list[asyncio.Future[None]] = []
        """Those who wait for the write that is under way."""
        self._impatient: set[asyncio.Future[None]] = set()

    @classmethod
    async def open(cls, writer: StoreWriter, run: RunInfo | ev.RunStarted) -> Self:
        """Claim a stored run, or store a new one."""

        def claim(store: Store) -> tuple[int, BinaryIO, RunState]:
            number, lock = (run.number, store.hold(run.id)) if isinstance(run, RunInfo) else store.create(run)
            try:
                return number, lock, RunState(store.events(number))
            except BaseException:
                lock.close()
                raise

        return cls(writer, *await writer.submit(claim), run.title)

    def emit(self, event: ev.Event) -> None:
        if not isinstance(event, ev.Waiting | ev.TextStreamed):
            self.state.apply(event)
            self._buffer.append(event)
            if self._timer is None:
                self._timer = self._loop.call_later(_LAZY_SECONDS, self._write)
        for listener in self.listeners:
            listener(event)

    async def commit(self, status: ev.Status | None = None, *, is_patient: bool = True) -> None:
        """Wait until all that was emitted is stored. Raises StoreError; the events then stay for the next try.

        A caller that is not patient goes on without, while the store is held up.
        """
        self._status = status or self._status
        has_news = bool(self._buffer or self._status)
        if not (has_news or self._is_writing) or (self._is_stalled and not is_patient):
            return
        stored = self._loop.create_future()
        if not is_patient:
            self._impatient.add(stored)
        if has_news and not self._waiting and not self._is_writing:
            # In a crowd, callers wait a moment to share one write.
            self._schedule(_GATHER_SECONDS if len(self.state.running) >= _CROWD else 0)
        (self._waiting if has_news else self._served).append(stored)
        await stored

    async def history(self) -> list[ev.Event]:
        await self.commit()
        return await self.writer.submit(lambda store: list(store.events(self._number)))

    async def stored(self, kind: type[E]) -> list[E]:
        """The run's events of one kind, the latest first."""
        await self.commit()
        return await self.writer.submit(lambda store: list(store.latest_first(self._number, kind)))

    def note_spending(self, tokens: int, cost: float) -> None:
        """Leave, in the run's lock file, what the run will have cost if this process is killed now."""
        with suppress(OSError, ValueError):  # a full disk stops the run at the next commit
            os.pwrite(self._lock.fileno(), _SPENDING.pack(tokens, cost), 0)

    def noted_spending(self) -> tuple[int, float]:
        note = os.pread(self._lock.fileno(), _SPENDING.size, 0)
        tokens, cost = _SPENDING.unpack(note) if len(note) == _SPENDING.size else (0, 0.0)
        return int(tokens), cost

    async def close(self, *, delete: bool = False) -> None:
        try:
            await self.commit()
        finally:
            if self._timer:
                self._timer.cancel()
            self._lock.close()
        if delete:
            await self.writer.submit(lambda store: store.delete([store.find(self.id)]))

    def _schedule(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, self._write)

    def _write(self) -> None:
        self._timer = None
        if self._is_writing or not (self._buffer or self._status):
            return
        events, status, self._served = self._buffer, self._status, self._waiting
        self._buffer, self._status, self._waiting = [], None, []
        if status is None and self.state.finish is None and time.monotonic() - self._listed_at > 1:
            status = "running"
        listing = None
        if status:
            self._listed_at = time.monotonic()
            listing = (self.title, status, msgspec.structs.replace(self.state.totals))
        self._is_writing = True
        stall = self._loop.call_later(_STALL_SECONDS, self._stalled)
        write = self.writer.submit(lambda store: store.append(self._number, events, listing))
        write.add_done_callback(lambda _: self._written(write, events, status, stall))

    def _stalled(self) -> None:
        self._is_stalled = True
        self.emit(ev.Waiting("the store", Store.LOCK_SECONDS - _STALL_SECONDS, "it is locked, or the disk is slow"))
        for waiter in self._impatient:
            if not waiter.done():
                waiter.set_result(None)

    def _written(
        self, write: asyncio.Future[None], events: list[ev.Event], status: ev.Status | None, stall: asyncio.TimerHandle
    ) -> None:
        stall.cancel()
        self._is_writing = self._is_stalled = False
        error, waiters = write.exception(), self._served
        self.failure = None if error is None else error if isinstance(error, StoreError) else StoreError(str(error))
        if self.failure:
            self._buffer, self._status = events + self._buffer, self._status or status
            waiters, self._waiting = waiters + self._waiting, []
        self._served = []
        self._impatient.difference_update(waiters)
        for waiter in waiters:
            if waiter.done():
                continue
            if self.failure:
                waiter.set_exception(self.failure)
            else:
                waiter.set_result(None)
        if self._waiting:
            self._schedule(_GATHER_SECONDS if len(self.state.running) >= _CROWD else 0)
        elif self._buffer and not self.failure:
            self._schedule(_LAZY_SECONDS)
