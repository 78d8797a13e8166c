"""Blocking work beside the event loop, and async work for callers that block."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from deepagent_platform.tuning import on_roomy_stack

T = TypeVar("T")
_NAME = "deepagent-call"
_abandoned: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("abandoned")


class _Abandoned(Exception):
    """Nobody waits for this thread's result any more."""


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Run a call on a thread of its own: no pool fills up behind slow ones, and Ctrl-C does not wait for it."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    abandoned = threading.Event()

    def work() -> None:
        _abandoned.set(abandoned)
        try:
            future.set_result(function(*args))
        except BaseException as error:
            # A future cannot carry StopIteration, and would take a CancelledError for its own.
            can_travel = isinstance(error, Exception) and not isinstance(error, StopIteration | CancelledError)
            future.set_exception(error if can_travel else RuntimeError(repr(error)))

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name=_NAME, daemon=True).start()
    try:
        return await asyncio.wrap_future(future)
    finally:
        abandoned.set()


def raise_if_abandoned() -> None:
    """Long work on a thread calls this now and then, to end once its caller was cancelled."""
    if (abandoned := _abandoned.get(None)) and abandoned.is_set():
        raise _Abandoned


class Threads:
    """`in_thread`, a few calls at a time."""

    def __init__(self, most: int) -> None:
        self._slots = asyncio.Semaphore(most)

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        async with self._slots:
            return await in_thread(function, *args)


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, also where a loop is running already, as in a notebook. An interrupt cancels the work."""
    if not _in_loop():
        return on_roomy_stack(lambda: asyncio.run(work))
    interrupted: Future[None] = Future()

    async def until_interrupted() -> T:
        task = asyncio.create_task(work)
        asyncio.wrap_future(interrupted).add_done_callback(lambda _: task.cancel())
        return await task

    context = contextvars.copy_context()
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(lambda: context.run(asyncio.run, until_interrupted())).result()
        except KeyboardInterrupt:
            interrupted.set_result(None)
            raise


def _in_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def any_abandoned() -> bool:
    """Whether a call is still running. At the end of a command, nobody waits for it any more."""
    return any(thread.name == _NAME for thread in threading.enumerate())
