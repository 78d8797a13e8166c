"""All printing goes through here, so that text from models and files cannot control the terminal."""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from typing import BinaryIO

from deepagent_platform.util.text import printable

# JSON escapes the other control characters itself.
_UNESCAPED = re.compile("[\x7f-\x9f]")
_CHANGED_CRLF = re.compile(r"^([-+].*)\r$", re.MULTILINE)


def say(text: str) -> None:
    """Progress, warnings and errors."""
    with suppress(OSError):  # a closed pipe is no reason to stop a paid run
        print(printable(text), file=sys.stderr, flush=True)


def answer(text: str, end: str = "\n") -> None:
    _write(printable(text) + end)


def answer_diff(diff: str) -> None:
    """A pipe gets line endings as they are, for `git apply`. A terminal shows those of changed lines, as git does."""
    if stdout().isatty():
        _write(printable(_CHANGED_CRLF.sub(r"\1^M", diff).replace("\ufeff", "<BOM>")))
    else:
        _write("\r\n".join(map(printable, diff.split("\r\n"))))


def answer_data(text: str) -> None:
    """A file or a pipe gets a table's cells as they are."""
    _write(printable(text.removeprefix("\ufeff")) if stdout().isatty() else text)


def answer_json(text: str) -> None:
    _write(_UNESCAPED.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n")


@cache
def stdout() -> BinaryIO:
    """The real one, which carries only the answer. From the first call on, what a user's tool prints goes to stderr."""
    reserved = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return reserved


def _write(text: str) -> None:
    try:
        stdout().write(text.encode(errors="replace"))
        stdout().flush()
    except BrokenPipeError:
        # A reader such as `head` has had enough, which is no reason to stop a paid run.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout().fileno())


def is_interactive() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()
