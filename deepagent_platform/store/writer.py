"""A team's one way into its store. It works on a thread, so a slow disk or a lock never holds up an event loop."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from deepagent_platform.store.database import Store

T = TypeVar("T")
_IDLE_SECONDS = 1
Job = tuple[Callable[[Store], Any], Future[Any]]


class StoreWriter:
    """Does what it is given in order. Its thread and its connection end when it has nothing to do."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._is_running = False

    def submit(self, work: Callable[[Store], T]) -> asyncio.Future[T]:
        """The work is done even if nobody waits for it any more."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._jobs.put((work, future))
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._serve, name="deepagent-store", daemon=True).start()
        return asyncio.wrap_future(future)

    async def disconnect(self) -> None:
        """Close the connection now, which folds SQLite's log into the file. Later work opens it again."""
        await self.submit(Store.close)

    def _serve(self) -> None:
        with Store(self._root) as store:
            while job := self._next():
                work, future = job
                try:
                    future.set_result(work(store))
                except Exception as error:
                    future.set_exception(error)

    def _next(self) -> Job | None:
        while True:
            try:
                return self._jobs.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                with self._lock:
                    if self._jobs.empty():
                        self._is_running = False
                        return None
