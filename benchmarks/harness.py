"""Runs a command and measures it, with its child processes."""

import os
import pty
import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.project import Project
from tests.scripted import Server


@dataclass
class Measured:
    seconds: float
    cpu: float
    megabytes: float
    out: str


def _note_peaks(pid, peaks):
    with suppress(OSError, IndexError):
        peaks[pid] = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            _note_peaks(int(child), peaks)


def _discard(terminal):
    with suppress(OSError):
        while os.read(terminal, 65536):
            pass
    os.close(terminal)


def measure(command, cwd, *, in_terminal=False, stdin=b""):
    """Memory is the sum of each process's own peak, read from /proc."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        given.write(stdin)
        given.seek(0)
        ours, theirs = pty.openpty()
        threading.Thread(target=_discard, args=(ours,), daemon=True).start()
        began, peaks, ended = time.perf_counter(), {}, threading.Event()
        process = subprocess.Popen(
            [*map(str, command)],
            cwd=cwd,
            stdin=given,
            stdout=out,
            stderr=theirs if in_terminal else err,
            env=os.environ | {"TERM": "xterm"},
        )
        os.close(theirs)

        def watch():
            while not ended.wait(0.1):
                _note_peaks(process.pid, peaks)

        threading.Thread(target=watch, daemon=True).start()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        ended.set()
        out.seek(0)
        err.seek(0)
        assert process.returncode == 0, err.read()[-2000:]
        return Measured(seconds, usage.ru_utime + usage.ru_stime, sum(peaks.values()), out.read())


def median(sample, times=5):
    return statistics.median(sample() for _ in range(times))


@contextmanager
def scratch(brain=None, protocol="chat"):
    """A project with default settings, but for limits that a benchmark would reach."""
    with tempfile.TemporaryDirectory() as folder, Server(brain, records=False) as server:
        project = Project(folder, server, protocol)
        project.configure(limits={"retries": 5, "max_tasks": 10**6, "max_tokens": 10**10, "max_cost": 10**6})
        try:
            yield project
        finally:
            project.close()


def row(name, ours, other="", verdict=""):
    print(f"| {name} | {ours} | {other} | {verdict} |", flush=True)
