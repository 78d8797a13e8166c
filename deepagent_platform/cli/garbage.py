"""Tunes the garbage collector. Imports make a million objects that all stay; scanning them is a third of start-up."""

import gc


def hold() -> None:
    gc.disable()


def resume() -> None:
    """For commands that go on: collect again, but leave what exists so far out of it."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 100)
    gc.enable()
