"""A temporary folder that is removed even if its process is killed: by the next one that makes such a folder."""

import fcntl
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from deepagent_platform.sandbox.command import NoSandbox
from deepagent_platform.sandbox.mirror import remove_trees
from deepagent_platform.sandbox.toolchain import is_inside

_PREFIX = "deepagent-sandbox-"
# A folder that has just been made may not be locked yet.
_YOUNG_SECONDS = 5


class Scratch:
    def __init__(self, root: str) -> None:
        parent = os.path.realpath(tempfile.gettempdir())
        if is_inside(parent, root):
            raise NoSandbox(f"the workspace holds the temporary folder {parent}; set TMPDIR to one outside it")
        for left in Path(parent).glob(f"{_PREFIX}*"):
            with suppress(OSError):
                _remove_if_abandoned(left)
        self.folder = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
        self._lock = os.open(self.folder, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def remove(self) -> None:
        remove_trees(self.folder)
        os.close(self._lock)


def _remove_if_abandoned(folder: Path) -> None:
    lock = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        status = os.fstat(lock)
        if status.st_uid == os.geteuid() and time.time() - status.st_mtime > _YOUNG_SECONDS:
            remove_trees(str(folder))
    finally:
        os.close(lock)
