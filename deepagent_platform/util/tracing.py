"""Spans for LangSmith and for a caller's LangChain callbacks. With neither listening, LangChain is not imported."""

import os
import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
_SWITCHES = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2")
_is_traced: ContextVar[bool] = ContextVar("is_traced", default=False)


def look_for_listeners() -> None:
    """Decide whether the current task, and those that it starts, are traced."""
    if "langsmith" not in sys.modules and not any(map(os.environ.get, _SWITCHES)):
        _is_traced.set(False)
        return
    from langchain_core.runnables.config import ensure_config
    from langsmith.utils import tracing_is_enabled

    callbacks = ensure_config().get("callbacks")
    # Inside a graph there is always a manager, with or without handlers.
    _is_traced.set(bool(tracing_is_enabled() or getattr(callbacks, "handlers", callbacks)))


def is_traced() -> bool:
    return _is_traced.get()


async def span(name: str, inputs: Any, work: Callable[[], Awaitable[T]]) -> T:
    if not is_traced():
        return await work()
    from langchain_core.runnables import RunnableLambda

    async def run(_: Any) -> T:
        return await work()

    return await RunnableLambda[Any, T](run, name=name).ainvoke(inputs)
