"""Our side of the interpreter: send it a script or some outcomes, and get back what the script then did."""

import asyncio
import re
import signal
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec

from deepagent_platform.events import Failure
from deepagent_platform.interpreter.child import OUT_OF_MEMORY, OUT_OF_STACK
from deepagent_platform.interpreter.javascript import for_eval
from deepagent_platform.interpreter.process import Process

_PIECE = 1 << 20
_LONG_LIST = 100
_SECONDS_PER_PIECE = 0.1
# JSON.stringify escapes only the halves of pairs that a slice has split, and those are not text.
_LONE_SURROGATE = re.compile(rb"(\\\\)|\\ud[89a-f][0-9a-f]{2}")


class InterpreterLimits(msgspec.Struct, frozen=True):
    cpu_seconds: float
    memory_mb: int


class Call(msgspec.Struct):
    id: int
    kind: Literal["task", "tool", "host"]
    name: str
    args: Any = None
    phase: str | None = None


class Ending(msgspec.Struct):
    output: str = ""
    error: Failure | None = None


class Report(msgspec.Struct):
    """`ending` is set once the script is over and none of its calls is open."""

    calls: list[Call]
    logs: list[str]
    ending: Ending | None


class Crashed(Exception):
    """The process is gone, and its variables with it."""


def fix_surrogates(json: bytes) -> bytes:
    """Replace the halves of surrogate pairs in JSON."""
    return _LONE_SURROGATE.sub(lambda match: match[1] or rb"\ufffd", json) if rb"\ud" in json else json


def _split(value: Any) -> tuple[Any, list[tuple[str | None, Iterator[Any]]]]:
    """A value without its large parts, and the pieces of each: of the value itself (None), or of one of its fields."""
    if _is_large(value):
        return None, [(None, _pieces(value))]
    if isinstance(value, dict) and (large := [field for field in value if _is_large(value[field])]):
        return value | dict.fromkeys(large), [(field, _pieces(value[field])) for field in large]
    return value, []


def _is_large(value: Any) -> bool:
    return len(value) > _PIECE if isinstance(value, str) else isinstance(value, list) and len(value) > _LONG_LIST


def _pieces(value: str | list[Any]) -> Iterator[Any]:
    if isinstance(value, str):
        yield from (value[start : start + _PIECE] for start in range(0, len(value), _PIECE))
        return
    piece, size = [], 0
    for item in value:
        piece.append(encoded := msgspec.Raw(msgspec.json.encode(item)))
        if (size := size + len(encoded)) > _PIECE:
            yield piece
            piece, size = [], 0
    yield piece


class Interpreter:
    def __init__(self, limits: InterpreterLimits, process: Process | None = None) -> None:
        self.limits = limits
        self.allowance = 0.0
        """CPU seconds that the current script has left."""
        self._process = process or Process()
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    def close(self) -> int:
        if self._streams:
            self._streams[1].transport.abort()
        return self._process.end()

    async def start(self, code: str, *, seed: int, at: float, keep: str, limit: int | None, delegates: bool) -> Report:
        """Begin a script. Its result is JSON without a `limit`; with one it is text, kept whole as `keep` if cut."""
        body, declares = for_eval(code)
        return await self._exchange(
            op="start",
            body=body,
            declares=declares,
            seed=seed,
            now=at * 1000,
            keep=keep,
            limit=limit,
            delegates=delegates,
        )

    async def settle(self, outcomes: Sequence[tuple[int, Failure | None, Any]], at: float) -> Report:
        sent = []
        for call, error, value in outcomes:
            # In one piece, a large value would be held several times over on its way in.
            value, large_parts = _split(value)
            counts: list[list[Any]] = []
            for field, pieces in large_parts:
                counts.append([field, 0])
                for piece in pieces:
                    self.allowance += _SECONDS_PER_PIECE
                    await self._exchange(op="piece", piece=piece)
                    counts[-1][1] += 1
            sent.append((call, error, value, counts))
        return await self._exchange(op="settle", outcomes=sent, now=at * 1000)

    async def _exchange(self, **message: Any) -> Report:
        if self._streams is None:
            self._streams = await asyncio.open_unix_connection(sock=self._process.socket.dup(), limit=1 << 32)
            self._streams[1].write(b"%d\n" % self.limits.memory_mb)
        reader, writer = self._streams
        writer.write(b"%f %b\n" % (self.allowance, msgspec.json.encode(message)))
        whole = Report([], [], None)
        while True:
            try:
                line = await reader.readuntil(b"\n")
                used, _, body = line[1:].partition(b" ")
                report = msgspec.json.decode(fix_surrogates(body), type=Report)
            except (asyncio.IncompleteReadError, ConnectionError):
                raise Crashed(self._cause(self.close())) from None
            except (msgspec.DecodeError, RecursionError) as error:
                self.close()
                raise Crashed(f"the script sent something unreadable ({error})") from None
            if report.ending and report.ending.error and report.ending.error.code == "out_of_memory":
                self.close()  # its variables still fill the memory
                raise Crashed(self._cause(OUT_OF_MEMORY))
            whole = Report(whole.calls + report.calls, whole.logs + report.logs, report.ending)
            if line.startswith(b"."):
                self.allowance -= float(used)
                return whole

    def _cause(self, status: int) -> str:
        causes = {
            -signal.SIGPROF: f"the script used more than interpreter.cpu_seconds ({self.limits.cpu_seconds:g} s)",
            OUT_OF_MEMORY: f"the script used more than interpreter.memory_mb ({self.limits.memory_mb} MB)",
            OUT_OF_STACK: "the script overflowed the stack; is a recursion endless?",
        }
        return causes.get(status, f"the interpreter ended unexpectedly (status {status})")
