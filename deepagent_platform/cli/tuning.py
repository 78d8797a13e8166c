"""Tunes Python itself for a start that is mostly imports. Only the command touches the garbage collector."""

import gc
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def hold_garbage() -> None:
    """Imports make a million objects that all stay; scanning them is a third of start-up."""
    gc.disable()


def collect_garbage_again() -> None:
    """For commands that go on. What exists so far is left out of it."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 100)
    gc.enable()


def on_roomy_stack(work: Callable[[], T]) -> T:
    """CPython keeps frames in blocks of 16 kB, and maps and unmaps one for every call across a block's edge.

    Deep imports do that 9,000 times, which is a sixth of start-up (python/cpython#142183). A frame that claims just
    over 512 kB gets a block of 1 MB, and all the calls below it fit in the rest.
    """

    def roomy() -> T:
        return work()

    roomy.__code__ = roomy.__code__.replace(co_stacksize=2**16 + 1)
    return roomy()
