"""Finds what on the disk a command must not see. A folder is listed again only when it has changed."""

import os
import stat
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from deepagent_platform.util.threads import raise_if_abandoned
from deepagent_platform.workspace.guard import Guard
from deepagent_platform.workspace.view import is_key_file

PACKAGE_FOLDERS = ("site-packages", "dist-packages", "node_modules")
_LARGEST_KEY_FILE = 100_000
# A folder that changed this lately could change again within one tick of the file system's clock.
_SETTLED_SECONDS = 2


@dataclass
class Folder:
    """The paths that a folder holds, from the workspace's root."""

    stamp: tuple[int, int] | None
    files: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    foreign: list[str] = field(default_factory=list)
    """Those of the files and folders that have another owner or group than this process."""
    whole: list[str] = field(default_factory=list)
    """Folders that are shown without a look inside: installed packages, and a `.git` that is allowed."""


class Survey:
    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self._known: dict[str, Folder] = {}
        denied = " ".join(guard.registry.config.workspace.deny)
        self._package_folders = [name for name in PACKAGE_FOLDERS if name not in denied]

    def folders(self, opened: Container[str]) -> Iterator[Folder]:
        """Every folder that is not hidden. Those in `opened` are looked into even if they are packages."""
        pending = [""]
        while pending:
            if folder := self._folder(pending.pop()):
                if inside := [path for path in folder.whole if path in opened]:
                    whole = [path for path in folder.whole if path not in inside]
                    folder = replace(folder, folders=folder.folders + inside, whole=whole)
                pending += folder.folders
                yield folder

    def _folder(self, path: str) -> Folder | None:
        full = f"{self.guard.root}/{path}"
        try:
            status = os.stat(full)
            stamp = (status.st_ino, status.st_ctime_ns)
            if (known := self._known.get(path)) and known.stamp == stamp:
                return known
            raise_if_abandoned()
            folder = Folder(stamp if time.time() - status.st_ctime > _SETTLED_SECONDS else None)
            for entry in os.scandir(full):
                with suppress(FileNotFoundError):
                    self._sort(entry, path, folder)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            return Folder(None, hidden=[path])
        self._known[path] = folder
        return folder

    def _sort(self, entry: os.DirEntry[str], parent: str, folder: Folder) -> None:
        guard, status = self.guard, entry.stat(follow_symlinks=False)
        path = f"{parent}/{entry.name}" if parent else entry.name
        if stat.S_ISDIR(status.st_mode):
            if guard.denies(f"{path}/") and not guard.may_hold_allowed(f"{path}/"):
                kind = folder.hidden
            elif self._is_package(parent, entry.name) or (entry.name == ".git" and not guard.denies(f"{path}/")):
                kind = folder.whole
            else:
                kind = folder.folders
        elif guard.denies(path):
            kind = folder.hidden
        elif stat.S_ISLNK(status.st_mode):
            kind = folder.links
        elif stat.S_ISREG(status.st_mode) and not self._is_key(path, status.st_size):
            kind = folder.files
        else:
            kind = folder.hidden
        kind.append(path)
        is_own = (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())
        if not is_own and (kind is folder.files or kind is folder.folders):
            folder.foreign.append(path)

    def _is_package(self, parent: str, name: str) -> bool:
        """A package's own certificates and sample keys are not the user's secrets, and it may need them."""
        is_installed = any(part in self._package_folders for part in parent.split("/"))
        return is_installed and name not in (".bin", "__pycache__") and not name.startswith("@")

    def _is_key(self, path: str, size: int) -> bool:
        """A file that cannot be read counts as one."""
        if size > _LARGEST_KEY_FILE:
            return False
        try:
            with open(f"{self.guard.root}/{path}", "rb", buffering=0) as file:
                return is_key_file(file.read(1000)) and not self.guard.is_allowed(path)
        except PermissionError:
            return True
