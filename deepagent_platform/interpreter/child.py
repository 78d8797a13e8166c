"""The interpreter's process. It runs as a plain script, and imports nothing of ours so that it starts quickly.

The binding enforces neither its memory limit nor, promptly, its time limit, so the kernel enforces both.
The first line in is the memory limit. Each later one is a CPU allowance in seconds and a message for runtime.js.
Each line out is `+` (more follows) or `.`, the CPU time used, and a report.
"""

import asyncio
import os
import resource
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

OUT_OF_MEMORY, OUT_OF_STACK = 71, 72
_LARGEST_TEXT = 160 * 2**20


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)


class _Memory:
    """The limit on memory, where the system can enforce one."""

    def __init__(self, megabytes: int) -> None:
        status = Path("/proc/self/status")
        used = int(status.read_text().partition("VmData:")[2].split()[0]) * 1024 if status.exists() else None
        self._base = used and used + (megabytes + 8) * 2**20
        self._arriving = self._largest = 0
        self._apply()

    def expect(self, message: str) -> None:
        """Joining a large text's pieces takes a few times its size for a moment. That is not the script's doing."""
        self._arriving = self._arriving + len(message) if message.startswith('{"op":"piece"') else 0
        if self._largest < self._arriving <= _LARGEST_TEXT:
            self._largest = self._arriving
            self._apply()

    def _apply(self) -> None:
        if self._base:
            hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
            soft = self._base + 4 * self._largest
            resource.setrlimit(
                resource.RLIMIT_DATA, (soft if hard == resource.RLIM_INFINITY else min(soft, hard), hard)
            )


async def _advance(context: Any) -> str:
    """Run promise jobs. The binding does that only in `eval_async`, and at most 100,000 at a time."""
    while True:
        began = time.process_time()
        await context.eval_async("0")
        may_have_more = time.process_time() - began > 0.002
        if report := context.eval(f"$report({int(may_have_more)})"):
            return str(report)


async def _serve(context: Any, channel: int) -> None:
    receive = context.eval_handle("$receive")
    with open(channel, "rb", closefd=False) as incoming, open(channel, "wb", closefd=False) as outgoing:
        memory = _Memory(int(incoming.readline()))
        for line in incoming:
            allowance, _, message = line.decode().partition(" ")
            memory.expect(message)
            began = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, max(0.001, float(allowance)))
            receive.call(message).dispose()
            report = await _advance(context)
            while True:
                outgoing.write(f"{report[0]}{time.process_time() - began:.6f} {report[1:]}\n".encode())
                outgoing.flush()
                if report[0] != "+":
                    break
                report = context.eval("$report()")
            signal.setitimer(signal.ITIMER_PROF, 0)


def _cache_compiled_code(wasmtime: Any) -> None:
    """Compiling QuickJS takes a second. Wasmtime can keep the result, but the binding has no way to ask for that."""
    config = wasmtime.Config()
    with suppress(wasmtime.WasmtimeError):  # there is no cache folder to write to
        config.cache = str(Path(__file__).parent / "wasmtime.toml")
        wasmtime.Engine = partial(wasmtime.Engine, config)


def main(channel: int, parent: int) -> None:
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    import quickjs_rs
    import wasmtime

    _cache_compiled_code(wasmtime)
    context = quickjs_rs.Runtime(memory_limit=None).new_context(timeout=1e9)
    context.eval((Path(__file__).parent / "runtime.js").read_text())
    try:
        asyncio.run(_serve(context, channel))
    except wasmtime.Trap as trap:
        os._exit(OUT_OF_STACK if trap.trap_code == wasmtime.TrapCode.STACK_OVERFLOW else OUT_OF_MEMORY)
    except (MemoryError, quickjs_rs.QuickJSError):
        os._exit(OUT_OF_MEMORY)
    os._exit(0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
