"""A limit on how many may do something at once, across threads and event loops."""

import asyncio
import threading
from collections import deque


class Slots:
    """Like `asyncio.Semaphore`, but a team's runs may be on different loops, and `limit` may change."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.in_use = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *_: object) -> None:
        self.release()

    def try_acquire(self) -> bool:
        with self._lock:
            return self._take()

    async def acquire(self) -> None:
        """Waits in order of arrival."""
        with self._lock:
            if self._take():
                return
            turn = asyncio.get_running_loop().create_future()
            self._waiting.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        with self._lock:
            self.in_use -= 1
            while self._waiting and self.in_use + 1 <= self.limit:
                turn = self._waiting.popleft()
                if not turn.done() and not turn.get_loop().is_closed():
                    self.in_use += 1
                    turn.get_loop().call_soon_threadsafe(self._hand_over, turn)

    def _take(self) -> bool:
        if self._waiting or self.in_use + 1 > self.limit:
            return False
        self.in_use += 1
        return True

    def _hand_over(self, turn: asyncio.Future[None]) -> None:
        if turn.cancelled():
            self.release()
        else:
            turn.set_result(None)
