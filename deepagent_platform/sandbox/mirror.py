"""A scratch folder that is kept equal to a plan, by changing only what differs from the last one."""

import os
import shutil
import stat
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from deepagent_platform.sandbox.command import Files
from deepagent_platform.store.layers import File, folders_above
from deepagent_platform.util.threads import raise_if_abandoned
from deepagent_platform.workspace.disk import is_emptied, with_keys

Stamp = tuple[int, int, int]


class Kind(Enum):
    FOLDER = 1
    GONE = 2
    """It is not there, whatever the disk holds."""


class Copy(NamedTuple):
    """The workspace's file of the same path, as it was at this stamp."""

    stamp: Stamp


class Link(NamedTuple):
    target: str


Source = File | Copy | Link | Kind
Plan = dict[str, Source]


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_ctime_ns, status.st_size


def copies(root: str, paths: Iterable[str]) -> Iterator[tuple[str, Source]]:
    for path in paths:
        with suppress(FileNotFoundError):
            status = os.lstat(f"{root}/{path}")
            yield path, Kind.FOLDER if stat.S_ISDIR(status.st_mode) else Copy(stamp_of(status))


def parents_of(paths: Iterable[str]) -> set[str]:
    nearest = {path.rpartition("/")[0] for path in paths}
    return {folder[:-1] for path in nearest for folder in folders_above(f"{path}/")} - {""}


def lay_over(plan: Plan, files: Files, root: str) -> Plan:
    """The plan with a layer's files, and without the folders that the layer has emptied."""
    hidden = tuple(f"{path}/" for path, source in plan.items() if source is Kind.GONE)
    plan = plan | {path: file or Kind.GONE for path, file in files.items() if not path.startswith(hidden)}
    deleted = {path for path, file in files.items() if file is None}
    in_use = parents_of(files.keys() - deleted)
    if emptied := [folder for folder in parents_of(deleted) - in_use if is_emptied(root, folder, deleted)]:
        plan |= {folder: files.get(folder) or Kind.GONE for folder in emptied}
        inside = tuple(f"{folder}/" for folder in emptied)
        plan = {path: source for path, source in plan.items() if not path.startswith(inside)}
    return plan | dict.fromkeys(parents_of(plan), Kind.FOLDER)


def entries_below(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """All that a command left in a folder, parents first. No link is followed, and locked folders are opened."""
    pending = [""]
    while pending:
        raise_if_abandoned()
        prefix = pending.pop()
        os.chmod(f"{top}/{prefix}", 0o755)
        for entry in list(os.scandir(f"{top}/{prefix}")):
            status = entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode):
                os.chmod(entry, 0o755)
                pending.append(f"{prefix}{entry.name}/")
            yield prefix + entry.name, status


def remove_trees(*folders: str) -> None:
    """Unlike `shutil.rmtree`, these programs take folders that are locked, or nested to any depth."""
    script = 'rm -rf -- "$@" || { chmod -R u+rwx -- "$@"; rm -rf -- "$@"; }'
    subprocess.run(["/bin/sh", "-c", script, "sh", *folders], capture_output=True, env={"PATH": os.defpath})


class Mirror:
    def __init__(self, folder: str, root: str, copy: Callable[[str, str], object] = shutil.copy2) -> None:
        self.folder, self._root, self._copy = folder, root, copy
        self.held: Plan = {}
        self.stamps: dict[str, Stamp] = {}
        os.mkdir(folder)

    def follow(self, plan: Plan) -> None:
        for path in sorted((path for path, source in self.held.items() if plan.get(path) != source), reverse=True):
            (os.rmdir if self.held.pop(path) is Kind.FOLDER else os.unlink)(f"{self.folder}/{path}")
        for path in sorted(plan.keys() - self.held.keys()):
            raise_if_abandoned()
            with suppress(FileNotFoundError):  # it has just gone from the disk
                self._make(path, plan[path])
                self.held[path] = plan[path]
                self.stamps[path] = stamp_of(os.lstat(f"{self.folder}/{path}"))
        for path, source in plan.items():
            if isinstance(source, File):
                self._make_newer(path)

    def _make(self, path: str, source: Source) -> None:
        full, on_disk = f"{self.folder}/{path}", f"{self._root}/{path}"
        if source is Kind.FOLDER:
            os.mkdir(full)
        elif source is Kind.GONE:
            os.mknod(full, stat.S_IFCHR, 0)  # how an overlay spells a deletion
        elif isinstance(source, Link):
            os.symlink(source.target, full)
        elif isinstance(source, File):
            with open(full, "xb") as file:
                file.write((with_keys(source, on_disk, path) or source).data)
            os.chmod(full, source.mode)
        else:
            self._copy(on_disk, full)

    def _make_newer(self, path: str) -> None:
        """Python and make take what was built from the disk's version for current, unless the time says otherwise."""
        full, when = f"{self.folder}/{path}", time.time()
        with suppress(OSError):
            if int(os.stat(f"{self._root}/{path}").st_mtime) == int(when):
                when = int(when) + 1
        os.utime(full, (when, when))
        self.stamps[path] = stamp_of(os.lstat(full))
