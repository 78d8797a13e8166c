"""When a request may start: the run's brake, a task's clock, and each provider's throttle."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from deepagent_platform.errors import DeepAgentError, TaskError
from deepagent_platform.events import Event, Waiting

_PATIENCE_SECONDS = 30


class Brake:
    """Once pulled, nothing new starts. What is in flight finishes and is kept."""

    def __init__(self, must_stop: Callable[[], DeepAgentError | None] = lambda: None) -> None:
        self.reason: DeepAgentError | None = None
        self._must_stop = must_stop
        self._pulled = asyncio.Event()

    def pull(self, reason: DeepAgentError) -> DeepAgentError:
        """Returns the first reason, to raise."""
        self.reason = self.reason or reason
        self._pulled.set()
        return self.reason

    def release(self) -> None:
        self.reason = None
        self._pulled.clear()

    def check(self) -> None:
        if reason := self.reason or self._must_stop():
            raise self.pull(reason).with_traceback(None)

    async def sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._pulled.wait(), seconds)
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


class Throttle:
    """How many requests a provider gets at once: what it was seen to admit, plus a probe now and then."""

    def __init__(self, ceiling: int) -> None:
        self.successes = 0
        self.last_success = 0.0
        self._ceiling = self._limit = float(ceiling)
        self._streak = 0
        self._spell = 0
        """Successes since the provider last refused a request that came alone."""
        self._owed = 0
        self._in_flight = 0
        self._quiet_until = 0.0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def enter(self, clock: Clock, brake: Brake) -> None:
        """Raises, without a place, if the brake is pulled."""
        if self._waiting or self._in_flight + 1 > self._limit:
            self._waiting.append(turn := asyncio.get_running_loop().create_future())
            try:
                with clock.paused():
                    await turn
            except asyncio.CancelledError:
                if not turn.cancelled():
                    self.leave()
                raise
        else:
            self._in_flight += 1
        try:
            while (quiet := self._quiet_until - time.monotonic()) > 0:
                with clock.paused():
                    await brake.sleep(quiet)
            brake.check()
        except BaseException:
            self.leave()
            raise

    def leave(self) -> None:
        self._in_flight -= 1
        while self._waiting and self._in_flight + 1 <= self._limit:
            if not (turn := self._waiting.popleft()).done():
                self._in_flight += 1
                turn.set_result(None)

    def succeeded(self) -> None:
        # Slowly at first, so that probes at a hard ceiling are rare; then ever faster, so that a dip is soon undone.
        self.successes += 1
        self.last_success = time.monotonic()
        self._streak += 1
        self._spell += 1
        grown = self._limit + min(1, self._streak / (8 * self._limit**2))
        self._limit, self._owed = min(self._ceiling, max(grown, self._owed)), 0

    def refused(self, seconds: float) -> None:
        others = self._in_flight - 1
        self._limit, self._streak = max(1, min(self._limit, others)), 0
        if not others:
            self._quiet_until = time.monotonic() + seconds
            # So the cause was a spent allowance, not a crowd. Once it is back, as many may go as it took last time.
            self._owed, self._spell = self._spell or self._owed, 0


@asynccontextmanager
async def time_limit(seconds: float, what: str, emit: Callable[[Event], None]) -> AsyncIterator[asyncio.Timeout]:
    """`asyncio.timeout`, which also says what it waits for once that takes long."""
    patience = min(_PATIENCE_SECONDS, seconds / 2)
    telling = asyncio.get_running_loop().call_later(
        patience, lambda: emit(Waiting(what, seconds - patience, "no answer yet"))
    )
    try:
        async with asyncio.timeout(seconds) as timeout:
            yield timeout
    finally:
        telling.cancel()
