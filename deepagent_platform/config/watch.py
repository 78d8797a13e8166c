"""Reloads the config when its files change."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import watchfiles

from deepagent_platform.config.faults import ConfigError, Place
from deepagent_platform.config.loader import Loader
from deepagent_platform.config.registry import Registry
from deepagent_platform.config.sources import STARTER

_QUIET_MS = 20
_LONGEST_WAIT_MS = 1000
_SAVE_SECONDS = 1.0


def _was_there_before(path: Path) -> bool:
    """Whether a file has content, and is too old to have come back since the load that missed it."""
    try:
        status = path.stat()
    except OSError:
        return False
    return status.st_size > 0 and time.time() - status.st_ctime > _SAVE_SECONDS


class Watcher:
    """Calls `report` on the event loop with each new registry, or with the faults of a broken save.

    Folders are watched one by one, without recursion: the config's own folder is often a large repository,
    and holds our busy store.
    """

    def __init__(self, loader: Loader, report: Callable[[Registry | ConfigError], None]) -> None:
        self.loader, self._report = loader, report
        self._loop = asyncio.get_running_loop()
        self._closed = False
        self._watched: dict[str, int] = {}
        self._threads: list[tuple[threading.Thread, threading.Event]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._first_change = 0.0
        self._filled = loader.sources.filled()
        """The files that had content at the last load that was taken."""
        self._missing_since: dict[Path, float] = {}
        self._survey()

    def close(self) -> None:
        self._closed = True
        for thread, stop in self._threads:
            stop.set()
            thread.join()

    def _survey(self) -> None:
        """Watch the folders that the last load looked at, or their nearest ancestors that exist."""
        sources, root = self.loader.sources, self.loader.path.parent
        files = [os.fspath(path) for path in sources.files]
        links = [os.path.realpath(path) for path in files if os.path.islink(path)]
        wanted = {*map(os.fspath, sources.folders), *map(os.path.dirname, files + links)}
        wanted |= {os.fspath(parent) for path in wanted for parent in Path(path).parents if parent.is_relative_to(root)}
        wanted.discard(os.fspath(STARTER / "workflows") if root != STARTER else "")
        self._own_folders = {*map(os.fspath, sources.folders)}
        self._own_paths = {*files, *links, *wanted}
        watched = {}
        for folder in wanted:
            with suppress(OSError):
                watched[folder] = os.stat(folder).st_ino
        if watched != self._watched:
            self._watched = watched
            for _, stop in self._threads:
                stop.set()
            self._threads = [entry for entry in self._threads if entry[0].is_alive()]
            stop = threading.Event()
            thread = threading.Thread(target=self._watch, args=(list(watched), stop), daemon=True)
            self._threads.append((thread, stop))
            thread.start()

    def _matters(self, _: watchfiles.Change, path: str) -> bool:
        folder, name = os.path.split(path)
        return path in self._own_paths or folder in self._own_folders or name.startswith("..") or name.endswith(".py")

    def _watch(self, folders: list[str], stop: threading.Event) -> None:
        # The first wake-up reloads too: a save may have fallen between the last load and this watch.
        is_first = True
        try:
            for found in watchfiles.watch(
                *folders,
                watch_filter=self._matters,
                stop_event=stop,
                recursive=False,
                step=5,
                debounce=10,
                rust_timeout=30,
                yield_on_timeout=True,
                poll_delay_ms=50,
                raise_interrupt=False,
            ):
                if found or is_first:
                    self._loop.call_soon_threadsafe(self._changed, {path for _, path in found})
                is_first = False
        except FileNotFoundError:
            self._loop.call_soon_threadsafe(self._changed, set(folders))
        except OSError as error:
            problem = f"cannot watch for changes ({error}); set WATCHFILES_FORCE_POLLING=1"
            self._loop.call_soon_threadsafe(self._report, Place(self.loader.path).error(problem))

    def _changed(self, paths: set[str]) -> None:
        """Wait for a quiet moment, so that a save of several files lands as one."""
        if paths & self._watched.keys():
            self._watched = {}  # a folder that was replaced may keep its inode number, but has lost its watch
        if self._timer is None:
            self._first_change = self._loop.time()
        elif self._loop.time() - self._first_change > _LONGEST_WAIT_MS / 1000:
            return
        else:
            self._timer.cancel()
        self._timer = self._loop.call_later(_QUIET_MS / 1000, self._reload)

    def _reload(self) -> None:
        # This runs on the loop: in a thread, a busy fan-out would starve it of the GIL at every file.
        self._timer = None
        if self._closed:
            return
        outcome: Registry | ConfigError
        try:
            outcome = self.loader.load()
        except ConfigError as error:
            outcome = error
        if self.loader.sources.changed():
            self._changed(set())
        elif self._may_be_in_mid_save():
            self._timer = self._loop.call_later(_SAVE_SECONDS / 10, self._reload)
        else:
            self._take(outcome)
        self._survey()

    def _may_be_in_mid_save(self) -> bool:
        """Editors save by emptying a file or by moving it away. For that moment, the config is valid without it."""
        now = self._loop.time()
        missing = self._filled - self.loader.sources.filled()
        # A file that the config merely stopped using is still there.
        gone = [path for path in missing if path in self.loader.sources.files or not _was_there_before(path)]
        self._missing_since = {path: self._missing_since.get(path, now) for path in gone}
        return any(now - since < _SAVE_SECONDS for since in self._missing_since.values())

    def _take(self, outcome: Registry | ConfigError) -> None:
        if isinstance(outcome, Registry) and self.loader.path in self._missing_since:
            outcome = Place(self.loader.path).error('the file is empty; to use the defaults, write "{}"')
        if isinstance(outcome, Registry):
            self._filled = self.loader.sources.filled()
        self._report(outcome)
