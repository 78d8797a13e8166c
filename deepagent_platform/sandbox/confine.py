"""Runs one command under Landlock, and ends all that it started. It runs as a plain script: confine.py POLICY."""

import ctypes
import errno
import json
import os
import platform
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil
import sandlock  # type: ignore[import-untyped]

_DROP_CAPABILITY, _ADOPT_ORPHANS = 24, 36
_WORKING_FOLDER = -100
_CANNOT_RUN = 125
# Landlock does not cover a file's mode, owner, times and attributes. For each such call: its numbers on x86-64 and
# on ARM64, the argument that is a descriptor, and the one that is a path.
_METADATA_CALLS = {
    "chmod": (90, None, None, 0),
    "fchmod": (91, 52, 0, None),
    "fchmodat": (268, 53, 0, 1),
    "fchmodat2": (452, 452, 0, 1),
    "chown": (92, None, None, 0),
    "lchown": (94, None, None, 0),
    "fchown": (93, 55, 0, None),
    "fchownat": (260, 54, 0, 1),
    "utime": (132, None, None, 0),
    "utimes": (235, None, None, 0),
    "futimesat": (261, None, 0, 1),
    "utimensat": (280, 88, 0, 1),
    "setxattr": (188, 5, None, 0),
    "lsetxattr": (189, 6, None, 0),
    "fsetxattr": (190, 7, 0, None),
    "setxattrat": (463, 463, 0, 1),
    "removexattr": (197, 14, None, 0),
    "lremovexattr": (198, 15, None, 0),
    "fremovexattr": (199, 16, 0, None),
    "removexattrat": (466, 466, 0, 1),
}


class OnlyInside(sandlock.Handler):  # type: ignore[misc]
    """Refuses a call on a file outside the writable folders."""

    on_exception = sandlock.ExceptionPolicy.DENY_EPERM

    def __init__(self, writable: list[str], descriptor: int | None, path: int | None) -> None:
        self._writable, self._descriptor, self._path = writable, descriptor, path

    def handle(self, call: Any) -> Any:
        own = f"/proc/{call.pid}"
        number = _WORKING_FOLDER if self._descriptor is None else ctypes.c_int(call.args[self._descriptor]).value
        start = f"{own}/cwd" if number == _WORKING_FOLDER else f"{own}/fd/{number}"
        name = call.read_cstr(call.args[self._path], 4096) if self._path is not None and call.args[self._path] else ""
        place = Path(os.path.realpath(os.path.join(start, name.replace("/proc/self/", f"{own}/", 1))))
        if any(place.is_relative_to(folder) for folder in self._writable):
            return sandlock.NotifAction.continue_()
        return sandlock.NotifAction.errno(errno.EACCES)


def end_all() -> None:
    while processes := psutil.Process().children(recursive=True):
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def end_with_the_caller() -> NoReturn:
    sys.stdin.buffer.read()
    end_all()
    os._exit(_CANNOT_RUN)


def pass_on(reader: int) -> None:
    with suppress(BrokenPipeError):
        while data := os.read(reader, 1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.flush()


def run(policy: dict[str, Any]) -> int:
    column = {"x86_64": 0, "aarch64": 1}[platform.machine()]
    handlers = [
        (row[column], OnlyInside(policy["writable"], *row[2:])) for row in _METADATA_CALLS.values() if row[column]
    ]
    network = {"net_allow": ["*:*"], "net_allow_bind": ["*"]} if policy["network"] else {}
    sandbox = sandlock.Sandbox(
        fs_readable=[path for path in policy["readable"] if os.path.exists(path)],
        fs_writable=policy["writable"] + policy["devices"],
        cwd=policy["cwd"],
        clean_env=True,
        env=policy["env"],
        **network,
    )
    result = sandbox.run_with_handlers(policy["arguments"], handlers)
    if result.error:
        raise RuntimeError(result.error)
    return int(result.exit_code) if result.exit_code >= 0 else 128 + int(result.signal)


def main(policy: dict[str, Any]) -> NoReturn:
    prctl = ctypes.CDLL(None).prctl
    prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)
    for capability in range(64):  # so that root's commands have no more rights than an owner
        prctl(_DROP_CAPABILITY, capability, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: None)  # our input closes with it
    threading.Thread(target=end_with_the_caller, daemon=True).start()
    # The library would keep all output in memory, and wait for whoever holds it open.
    os.mkfifo(policy["output"])
    keeper = os.open(policy["output"], os.O_RDWR)
    passing = threading.Thread(target=pass_on, args=(os.open(policy["output"], os.O_RDONLY),), daemon=True)
    passing.start()
    try:
        code = run(policy)
    except Exception as error:  # the library raises many kinds
        os.write(keeper, f"{type(error).__name__}: {error}".encode())
        code = _CANNOT_RUN
    end_all()
    os.close(keeper)
    passing.join()
    os._exit(code)


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
