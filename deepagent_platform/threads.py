"""Blocking work beside the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
_NAME = "deepagent-call"


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Run a call on a thread of its own: no pool fills up behind slow ones, and Ctrl-C does not wait for it."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name=_NAME, daemon=True).start()
    return await asyncio.wrap_future(future)


def any_abandoned() -> bool:
    """Whether a call is still running. At the end of a command, nobody waits for it any more."""
    return any(thread.name == _NAME for thread in threading.enumerate())
