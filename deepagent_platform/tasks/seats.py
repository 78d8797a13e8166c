"""A task's place among those that run at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from deepagent_platform.util.slots import Slots
from deepagent_platform.util.timing import StopSignal


class Seats:
    def __init__(self, concurrency: int, team: Slots, stop: StopSignal) -> None:
        """A run queues for its own first, so that a large one does not keep the team's other runs waiting."""
        self._own, self._team, self._stop = asyncio.Semaphore(concurrency), team, stop
        self._seated: set[str] = set()

    async def take(self, task: str, *, is_new: bool = True) -> None:
        await self._own.acquire()
        try:
            if is_new and self._stop.reason:
                self._stop.check()
            await self._team.acquire()
        except BaseException:
            self._own.release()
            raise
        self._seated.add(task)

    def leave(self, task: str) -> None:
        if task in self._seated:
            self._seated.remove(task)
            self._team.release()
            self._own.release()

    @asynccontextmanager
    async def vacated(self, task: str) -> AsyncIterator[None]:
        """For a long wait. A task that the wait ends does not queue again."""
        self.leave(task)
        yield
        await self.take(task, is_new=False)
