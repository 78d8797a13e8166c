"""Tunes the garbage collector. Imports make a million objects that all stay; scanning them is a third of start-up."""

import gc
import threading

_START_SECONDS = 1


def hold() -> None:
    gc.disable()


def collect_soon() -> None:
    """For commands that go on: once the last imports are done, collect again, but leave their objects out of it."""

    def resume() -> None:
        gc.freeze()
        gc.set_threshold(50_000, 10, 100)
        gc.enable()

    timer = threading.Timer(_START_SECONDS, resume)
    timer.daemon = True
    timer.start()
