"""Runs a confined program to its end or its time limit, and keeps both ends of what it prints."""

import os
import select
import subprocess
import time
from dataclasses import dataclass

from deepagent_platform.util.threads import raise_if_abandoned

_KEPT_AT_EACH_END = 500_000
_POLL_SECONDS = 0.05
_SECONDS_TO_END = 10


@dataclass(frozen=True)
class Ended:
    exit_code: int | None
    """None if its time ran out."""
    output: str
    seconds: float


def shell_arguments(text: str, memory_mb: int, output: str = "&1") -> list[str]:
    """The outer shell sets the limits, and stays to collect the processes that lose their parent."""
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    limits = f"ulimit -d {memory_mb * 1024} 2>/dev/null; ulimit -c 0; umask 022"
    return ["/bin/sh", "-c", f'exec >{output} 2>&1 </dev/null; {limits}; {shell} -c "$1"; exit $?', "sh", text]


class _Output:
    def __init__(self) -> None:
        self._head, self._tail, self._cut = bytearray(), bytearray(), 0

    def add(self, data: bytes) -> None:
        room = _KEPT_AT_EACH_END - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (over := len(self._tail) - _KEPT_AT_EACH_END) > 0:
            del self._tail[:over]
            self._cut += over

    def text(self) -> str:
        gap = f"\n[{self._cut:,} bytes cut]\n" if self._cut else ""
        return (self._head + gap.encode() + self._tail).decode(errors="replace")


def run_process(arguments: list[str], env: dict[str, str], seconds: float) -> Ended:
    """The program must end all its processes on SIGTERM or when its input closes, as it does if we are killed."""
    process = subprocess.Popen(
        arguments,
        env=env,
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    output, started, pipe = _Output(), time.monotonic(), process.stdout.fileno()
    waiting = select.poll()
    waiting.register(pipe, select.POLLIN)
    try:
        # The outer shell holds the pipe, so it closes only at the very end.
        while (left := started + seconds - time.monotonic()) > 0:
            raise_if_abandoned()
            if waiting.poll(min(left, _POLL_SECONDS) * 1000):
                if not (data := os.read(pipe, 1 << 16)):
                    return Ended(process.wait(), output.text(), time.monotonic() - started)
                output.add(data)
        return Ended(None, output.text(), seconds)
    finally:
        process.terminate()
        process.stdin.close()
        deadline = time.monotonic() + _SECONDS_TO_END
        while time.monotonic() < deadline and waiting.poll(_SECONDS_TO_END * 1000) and os.read(pipe, 1 << 16):
            pass
        process.stdout.close()
        process.kill()
        process.wait()
