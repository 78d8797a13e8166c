"""Blocking work beside the event loop, and async work for callers that block."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
_NAME = "deepagent-call"
_SECONDS_TO_END = 15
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
        return asyncio.run(work)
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


def run_in_background(work: Callable[[], Awaitable[T]]) -> T:
    """As `run_sync`, but on a loop that lives on, for work that leaves something open for the next call."""
    ended = threading.Event()

    async def until_ended() -> T:
        try:
            return await work()
        finally:
            ended.set()

    future = asyncio.run_coroutine_threadsafe(until_ended(), _background_loop(os.getpid()))
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        ended.wait(_SECONDS_TO_END)
        raise


@cache
def _background_loop(process: int) -> asyncio.AbstractEventLoop:
    """There is one for each `process`, because a fork leaves its thread behind."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="deepagent-loop", daemon=True).start()
    return loop


def _in_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def any_abandoned() -> bool:
    """Whether a call is still running. At the end of a command, nobody waits for it any more."""
    return any(thread.name == _NAME for thread in threading.enumerate())
