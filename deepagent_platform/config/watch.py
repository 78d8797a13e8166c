"""Reloads the config when its files change."""

import asyncio
import os
import threading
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


class Watcher:
    """Calls `report` on the event loop with each new registry, or with the faults of a broken save.

    Folders are watched one by one, without recursion: the config's own folder is often a large repository,
    and holds our busy store.
    """

    def __init__(self, loader: Loader, report: Callable[[Registry | ConfigError], None]) -> None:
        self._loader, self._report = loader, report
        self._loop = asyncio.get_running_loop()
        self._closed = False
        self._watched: dict[str, int] = {}
        self._threads: list[tuple[threading.Thread, threading.Event]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._first_change = 0.0
        self._survey()

    def close(self) -> None:
        self._closed = True
        for thread, stop in self._threads:
            stop.set()
            thread.join()

    def _survey(self) -> None:
        """Watch the folders that the last load looked at, or their nearest ancestors that exist."""
        sources, root = self._loader.sources, self._loader.path.parent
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
            self._loop.call_soon_threadsafe(self._report, Place(self._loader.path).error(problem))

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
            outcome = self._loader.load()
        except ConfigError as error:
            outcome = error
        if self._loader.sources.changed():
            self._changed(set())
        else:
            self._report(outcome)
        self._survey()
