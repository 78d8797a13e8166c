"""Starts the interpreter's process. It imports little, so that a command can start one before its own imports."""

import os
import socket
import subprocess
import sys


class Process:
    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair()
        child = os.path.join(os.path.dirname(__file__), "child.py")
        # No key reaches it. One compiler thread leaves the other cores to the parent's imports.
        env = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "TZ": "UTC", "RAYON_NUM_THREADS": "1"}
        env |= {name: os.environ[name] for name in ("HOME", "XDG_CACHE_HOME") if name in os.environ}
        with theirs:
            self._popen = subprocess.Popen(
                [sys.executable, "-P", "-S", child, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=env,
                start_new_session=True,
            )

    def end(self) -> int:
        """Kill it, unless it is already on its way out, and return its exit status."""
        self._popen.kill()
        self.socket.close()
        return self._popen.wait()
