"""How many requests a provider gets at once: what it was seen to admit, plus a probe now and then."""

import time

from deepagent_platform.util.slots import Slots
from deepagent_platform.util.timing import Clock, StopSignal


class Throttle:
    def __init__(self, ceiling: int) -> None:
        self.successes = 0
        self.last_success = 0.0
        self._ceiling = ceiling
        self._slots = Slots(ceiling)
        self._streak = 0
        """Successes since the last refusal."""
        self._allowance_used = 0
        """Successes since the provider last refused a request that came alone."""
        self._limit_to_restore = 0
        self._quiet_until = 0.0

    @property
    def limit(self) -> float:
        return self._slots.limit

    async def enter(self, clock: Clock, stop: StopSignal) -> None:
        """Raises, without a place, if the run is stopping."""
        if not self._slots.try_acquire():
            with clock.paused():
                await self._slots.acquire()
        try:
            while (quiet := self._quiet_until - time.monotonic()) > 0:
                with clock.paused():
                    await stop.sleep(quiet)
            stop.check()
        except BaseException:
            self.leave()
            raise

    def leave(self) -> None:
        self._slots.release()

    def succeeded(self) -> None:
        self.successes += 1
        self.last_success = time.monotonic()
        self._streak += 1
        self._allowance_used += 1
        # Slowly at first, so that probes at a hard ceiling are rare; then ever faster, so that a dip is soon undone.
        grown = self.limit + min(1, self._streak / (8 * self.limit**2))
        self._slots.limit = min(self._ceiling, max(grown, self._limit_to_restore))
        self._limit_to_restore = 0

    def refused(self, seconds: float) -> None:
        others = self._slots.in_use - 1
        self._slots.limit = max(1, min(self.limit, others))
        self._streak = 0
        if not others:
            self._quiet_until = time.monotonic() + seconds
            # So the cause was a spent allowance, not a crowd. Once it is back, as many may go as it took last time.
            self._limit_to_restore = self._allowance_used or self._limit_to_restore
            self._allowance_used = 0
