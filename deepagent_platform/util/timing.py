"""Waiting and giving up: a run's stop signal, a task's clock, and the time limit of one call."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from deepagent_platform.errors import DeepAgentError, TaskError
from deepagent_platform.events import Event, Waiting

_PATIENCE_SECONDS = 30


class StopSignal:
    """Once it is set, nothing new starts. What is in flight finishes and is kept."""

    def __init__(self, must_stop: Callable[[], DeepAgentError | None] = lambda: None) -> None:
        self.reason: DeepAgentError | None = None
        self._must_stop = must_stop
        self._is_set = asyncio.Event()

    def set(self, reason: DeepAgentError) -> DeepAgentError:
        """Returns the first reason, to raise."""
        self.reason = self.reason or reason
        self._is_set.set()
        return self.reason

    def clear(self) -> None:
        self.reason = None
        self._is_set.clear()

    def check(self) -> None:
        if reason := self.reason or self._must_stop():
            raise self.set(reason).with_traceback(None)

    async def sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_set.wait(), seconds)
        self.check()


class Clock:
    """A task's time. It stands still while the task waits for something that is not its own work."""

    def __init__(self, seconds: float | None = None) -> None:
        self.limit = self._left = seconds
        self._timeout: asyncio.Timeout | None = None
        self._pauses = 0

    @property
    def left(self) -> float | None:
        deadline = self._timeout.when() if self._timeout else None
        return self._left if deadline is None else deadline - asyncio.get_running_loop().time()

    @property
    def has_run_out(self) -> bool:
        return bool(self._timeout and self._timeout.expired())

    def spend(self, seconds: float) -> None:
        """Count time that passed elsewhere, during a pause."""
        if self._left is not None:
            self._left -= seconds

    def expired(self) -> TaskError:
        return TaskError("timeout", f"it ran past limits.task_seconds ({self.limit:g} s)")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._timeout = timeout = asyncio.timeout(self._left)
        try:
            async with timeout:
                yield
        except TimeoutError:
            if timeout.expired():
                raise self.expired() from None
            raise
        finally:
            self._left, self._timeout = self.left, None

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._left = self.left
        self._pauses += 1
        self._schedule(None)
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses and self._left is not None:
                self._schedule(asyncio.get_running_loop().time() + self._left)

    def _schedule(self, deadline: float | None) -> None:
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(deadline)


@contextmanager
def announced(what: str, seconds: float, emit: Callable[[Event], None]) -> Iterator[None]:
    """Says what is waited for, once that takes long."""
    patience = min(_PATIENCE_SECONDS, seconds / 2)
    telling = asyncio.get_running_loop().call_later(
        patience, lambda: emit(Waiting(what, seconds - patience, "no answer yet"))
    )
    try:
        yield
    finally:
        telling.cancel()


@asynccontextmanager
async def time_limit(seconds: float, what: str, emit: Callable[[Event], None]) -> AsyncIterator[asyncio.Timeout]:
    with announced(what, seconds, emit):
        async with asyncio.timeout(seconds) as timeout:
            yield timeout
