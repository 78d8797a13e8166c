"""Reads the config's files, and remembers what was made of each so that a reload redoes only what changed."""

import os
import stat
import time
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from deepagent_platform.config.faults import Place

MAX_FILE_BYTES = 1_000_000
MAX_FILES = 20_000
_PACKAGE = Path(__file__).parent.parent
# A wheel holds the starter team inside the package; a checkout holds it at the top.
STARTER = _PACKAGE / "starter" if (_PACKAGE / "starter").is_dir() else _PACKAGE.parent
_EDITOR_LEFTOVERS = ("~", ".swp", ".swx", ".tmp", "#", "___jb_tmp___", "___jb_old___")
_COARSEST_CLOCK_NS = 2_000_000_000

T = TypeVar("T")
Stamp = tuple[int, int, int, int]


def _stamp(path: Path) -> Stamp | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (
        (status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino)
        if stat.S_ISREG(status.st_mode)
        else None
    )


class Sources:
    """The files of one config, over any number of loads."""

    def __init__(self) -> None:
        self.files: dict[Path, Stamp | None] = {}
        self.folders: set[Path] = set()
        self._texts: dict[Path, tuple[Stamp | None, Place]] = {}
        self._made: dict[Hashable, Any] = {}
        self._made_before: dict[Hashable, Any] = {}

    def begin(self) -> None:
        """Start a load. What the last load did not use is forgotten."""
        self._texts = {path: entry for path, entry in self._texts.items() if path in self.files}
        self.files, self.folders = {}, set()
        self._made_before, self._made = self._made, {}

    def memo(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = self._made_before[key] if key in self._made_before else make()
        made: T = self._made[key]
        return made

    def exists(self, path: Path) -> bool:
        if path not in self.files:
            self.files[path] = _stamp(path)
        return self.files[path] is not None

    def read(self, path: Path) -> Place:
        """The start of a file's text. Raises ConfigError if it is no readable text."""
        if not self.exists(path):
            raise Place(path).error("this is not a readable file; is it a broken link?")
        stamp = self.files[path]
        if (known := self._texts.get(path)) and known[0] == stamp:
            return known[1]
        assert stamp
        if stamp[2] > MAX_FILE_BYTES:
            raise Place(path).error(f"the file has {stamp[2]:,} bytes; the limit is {MAX_FILE_BYTES:,}")
        try:
            place = Place(path, path.read_text(encoding="utf-8-sig"))
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise Place(path, line=line).error("the file is not UTF-8 text; save it as UTF-8") from None
        except OSError as error:
            raise Place(path).error(f"cannot read the file: {error.strerror}") from None
        if "\0" in place.text:
            raise Place(path).error("the file is binary or UTF-16; save it as UTF-8 text")
        # A file saved just now could be saved again within the same tick of the file system's clock.
        settled = time.time_ns() - stamp[0] > _COARSEST_CLOCK_NS
        self._texts[path] = (stamp if settled else None, place)
        return place

    def walk(self, folder: Path, parents: tuple[str, ...] = ()) -> Iterator[Path]:
        """Files below a folder, in order. Hidden ones (ConfigMap's `..data` too) and editors' leftovers are not."""
        self.folders.add(folder)
        real = os.path.realpath(folder)
        if real in parents or not folder.is_dir():
            return
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            raise Place(folder).error(f"cannot list the folder: {error.strerror}") from None
        for entry in entries:
            if len(self.files) + len(self.folders) > MAX_FILES:
                raise Place(folder).error(f"the config has over {MAX_FILES:,} files; is this the right folder?")
            if entry.name.startswith(".") or entry.name.endswith(_EDITOR_LEFTOVERS):
                continue
            if entry.is_dir():
                yield from self.walk(folder / entry.name, (*parents, real))
            else:
                yield folder / entry.name

    def filled(self) -> set[Path]:
        """The files in which this load found anything."""
        return {path for path, stamp in self.files.items() if stamp and stamp[2]}

    def changed(self) -> bool:
        """Whether a file is no longer as this load saw it."""
        return any(_stamp(path) != stamp for path, stamp in self.files.items())
