"""The files that an agent sees: the disk below one folder, under the run's layer and its own. All reads come here."""

import copy
import os
import re
from pathlib import Path
from typing import Self

from deepagent_platform.config.registry import CurrentRegistry
from deepagent_platform.errors import ToolError
from deepagent_platform.events import FileRead
from deepagent_platform.store.journal import Journal
from deepagent_platform.store.layers import Change, Changes, File, Layer
from deepagent_platform.util.text import digest
from deepagent_platform.util.threads import Threads
from deepagent_platform.workspace.disk import decode, is_emptied, mode_of, read_disk
from deepagent_platform.workspace.guard import Denied, Guard
from deepagent_platform.workspace.listing import Listing, walk
from deepagent_platform.workspace.private_keys import hide_keys_in_bytes

STANDARD_INPUT = "-"
_KEY_FILE = re.compile(rb'\s*(?:\{[^{}]{0,400}"private_key"\s*:\s*")?-----BEGIN [A-Z0-9 ]*PRIVATE KEY')


def is_key_file(data: bytes) -> bool:
    """Whether a file that starts so is a private key and little else."""
    return bool(_KEY_FILE.match(data, 0, 1000))


class Workspace:
    def __init__(self, root: Path | str, registry: CurrentRegistry, journal: Journal | None = None) -> None:
        self.root = os.path.realpath(root)
        self._registry, self.journal = registry, journal
        self._layers: tuple[Layer, ...] = (journal.state.files.pending,) if journal else ()
        """The topmost first."""
        self._guards = [Guard(self.root, registry())]
        """The current one, in a list that all the views of this workspace share."""
        self.task = ""
        """The task whose layer is on top, if any."""
        self.threads = Threads(4)
        """For listings and searches, which would hold up the event loop."""

    def of(self, agent: str) -> Self:
        """The run's files as this agent sees them."""
        if not (self.journal and agent in self.journal.state.tasks):
            return self
        view = self.under(self.journal.state.files.of_tasks[agent])
        view.task = agent
        return view

    def under(self, layer: Layer) -> Self:
        view = copy.copy(self)
        view._layers = (layer, *self._layers)
        return view

    @property
    def guard(self) -> Guard:
        if self._guards[0].registry is not self._registry():
            self._guards[0] = Guard(self.root, self._registry())
        return self._guards[0]

    def full(self, path: str) -> str:
        return f"{self.root}/{path}"

    def change_at(self, path: str) -> Change | None:
        for layer in self._layers:
            if change := layer.changes.get(path):
                return change
        return None

    def changes(self) -> Changes:
        """The topmost change of every path that is not as on the disk."""
        return {path: change for layer in reversed(self._layers) for path, change in layer.changes.items()}

    def content(self, path: str) -> bytes | None:
        """The bytes at a resolved path, if any, with private keys hidden."""
        if change := self.change_at(path):
            return change.after.data if change.after else None
        if self._is_input(path):
            assert self.journal
            return (self.journal.state.input or "").encode()
        return self.on_disk(path)

    def file(self, path: str) -> File | None:
        """As `content`, with the mode. A folder is no file."""
        if change := self.change_at(path):
            return change.after
        return self.file_on_disk(path)

    def on_disk(self, path: str) -> bytes | None:
        """As `content`, but without the layers."""
        data = read_disk(self.full(path), path)
        return None if data is None else self.visible(path, data)

    def file_on_disk(self, path: str) -> File | None:
        data = None if os.path.isdir(self.full(path)) else self.on_disk(path)
        return None if data is None else File(data, mode_of(self.full(path)))

    def visible(self, path: str, data: bytes) -> bytes:
        """What agents may see of a file's bytes. Raises Denied if the file is a private key and little else."""
        if is_key_file(data) and not self.guard.is_allowed(path):
            raise Denied(f"access to {path} is denied: it is a private key")
        return hide_keys_in_bytes(data)

    def read(self, given: str, agent: str | None, errors: str = "replace") -> str:
        """A file's text. The version that `agent` saw is noted, so that a later write cannot undo another's."""
        path = self.guard.resolve(given)
        return decode(self.read_bytes(path, agent), path, errors=errors)

    def read_bytes(self, path: str, agent: str | None) -> bytes:
        if (data := self.content(path)) is None:
            raise ToolError(f"no file {path} in the workspace")
        if agent and self.journal:
            self.journal.emit(FileRead(agent, path, digest(data), is_virtual=self.change_at(path) is not None))
        return data

    def _is_input(self, path: str) -> bool:
        return path == STANDARD_INPUT and self.journal is not None and self.journal.state.input is not None

    def is_file(self, path: str) -> bool:
        change = self.change_at(path)
        return change.after is not None if change else os.path.isfile(self.full(path))

    def is_folder(self, path: str) -> bool:
        """As in git, a folder goes with its last file."""
        if not (path and any(layer.below.get(f"{path}/") for layer in self._layers)):
            return os.path.isdir(self.full(path))
        written, deleted = self._changed_below(path)
        return bool(written) or (os.path.isdir(self.full(path)) and not is_emptied(self.root, path, deleted))

    def has_room_for(self, path: str) -> bool:
        """Whether a file at this path would share its name with no folder, and lie below no file."""
        return not (self.is_folder(path) or any(self.is_file(str(above)) for above in Path(path).parents[:-1]))

    def children(self, folder: str) -> list[str]:
        """Paths of what a resolved folder holds; folders end in a slash."""
        prefix = f"{folder}/" if folder else ""
        listing, (written, deleted) = walk(self.guard, folder, 1), self._changed_below(folder)
        names = {*listing.files, *(path for path in listing.folders if self.is_folder(path[:-1]))} - deleted
        for path in written:
            name, slash, _ = path[len(prefix) :].partition("/")
            names.add(prefix + name + slash)
        return sorted(names)

    def listing(self, folder: str, depth: float = float("inf")) -> Listing:
        """What lies down to `depth` levels below a resolved folder, with its files in order."""
        listing, (written, deleted) = walk(self.guard, folder, depth), self._changed_below(folder)
        listing.files = sorted({*listing.files, *written} - deleted)
        return listing

    def _changed_below(self, folder: str) -> tuple[set[str], set[str]]:
        """The written paths, and the deleted ones."""
        prefix = f"{folder}/" if folder else ""
        written: set[str] = set()
        deleted: set[str] = set()
        for layer in self._layers:
            # A copy, because listings run on a thread while tasks write.
            for path in list(layer.below.get(prefix, ())):
                if (change := self.change_at(path)) and not self.guard.denies(path):
                    (written if change.after else deleted).add(path)
        return written, deleted
