"""The changes to files that a run's events add up to: the run's own layer over the disk, and each task's over that."""

import base64
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from msgspec import Struct

from deepagent_platform.events import USUAL_MODE, ChangesDropped, FileChanged, FileDeleted, FileWritten

UNDO = "undo"


class File(Struct, frozen=True):
    """One version of a file, with its private keys hidden."""

    data: bytes
    mode: int = USUAL_MODE

    @property
    def text(self) -> str | None:
        """None unless it is UTF-8 text."""
        try:
            return None if b"\0" in self.data[:8192] else self.data.decode()
        except UnicodeDecodeError:
            return None


class Change(Struct, frozen=True):
    """What became of one path. None stands for no file."""

    before: File | None
    after: File | None
    base: str | None = None
    """The fingerprint of the version that its author knew."""
    moved_from: str | None = None


Changes = dict[str, Change]


def event_of(change: Change, **fields: Any) -> FileChanged:
    versions = (change.before, change.after)
    texts = [file.text if file else None for file in versions]
    if any(file and text is None for file, text in zip(versions, texts, strict=True)):
        texts = [base64.b64encode(file.data).decode() if file else None for file in versions]
        fields["is_base64"] = True
    if change.before:
        fields |= {"original": texts[0], "original_mode": change.before.mode}
    if change.after is None:
        return FileDeleted(base=change.base, **fields)
    content, mode = texts[1] or "", change.after.mode
    return FileWritten(content=content, mode=mode, base=change.base, moved_from=change.moved_from, **fields)


def change_of(event: FileChanged) -> Change:
    def file(text: str, mode: int) -> File:
        return File(base64.b64decode(text) if event.is_base64 else text.encode(), mode)

    before = None if event.original is None else file(event.original, event.original_mode)
    if isinstance(event, FileWritten):
        return Change(before, file(event.content, event.mode), event.base, event.moved_from)
    return Change(before, None, event.base)


def content_of(change: Change) -> str | bytes | None:
    """As a caller gets it."""
    if change.after is None:
        return None
    return change.after.data if (text := change.after.text) is None else text


def folders_above(path: str) -> Iterator[str]:
    """From the root, which is "", down. The others end in a slash."""
    return accumulate((f"{part}/" for part in path.split("/")[:-1]), initial="")


class Layer:
    def __init__(self) -> None:
        self.changes: Changes = {}
        self.below: dict[str, set[str]] = defaultdict(set)
        """The changed paths at any depth in each folder."""
        self.unresolved: set[str] = set()
        """The paths whose change was dropped for a conflict, and has not been made again."""

    def put(self, path: str, change: Change) -> None:
        self.changes[path] = change
        for folder in folders_above(path):
            self.below[folder].add(path)

    def drop(self, path: str) -> None:
        if self.changes.pop(path, None):
            for folder in folders_above(path):
                self.below[folder].discard(path)


class Layers:
    def __init__(self) -> None:
        self.pending = Layer()
        """The run's virtual files."""
        self.of_tasks: dict[str, Layer] = defaultdict(Layer)
        """A task's layer lasts until it is merged. That of a draft or a failed task stays, and nobody sees it."""
        self.on_disk: Changes = {}
        """What the run has put on the disk, from the version that was there before."""
        self.not_undoable: set[str] = set()
        self.touched: set[str] = set()
        """Every path that any layer has held."""

    def changed(self, event: FileChanged) -> None:
        path, change = event.path, change_of(event)
        self.touched.add(path)
        if event.on_disk:
            self._reached_disk(event, change)
            return
        layer = self.of_tasks[event.layer] if event.layer else self.pending
        layer.unresolved.discard(path)
        if event.agent == UNDO:
            del self.on_disk[path]
        elif earlier := layer.changes.get(path):
            change = Change(earlier.before, change.after, earlier.base, change.moved_from or earlier.moved_from)
        never_existed = change.after is None and change.base is None
        if never_existed or (event.layer and change.before == change.after):
            layer.drop(path)
        else:
            layer.put(path, change)

    def dropped(self, event: ChangesDropped) -> None:
        layer = self.of_tasks[event.task] if event.task else self.pending
        for path in (*event.paths, *event.conflicts):
            layer.drop(path)
        layer.unresolved.update(event.conflicts, event.partly_kept)

    def _reached_disk(self, event: FileChanged, change: Change) -> None:
        path = event.path
        self.pending.drop(path)
        earlier = self.on_disk.get(path)
        # If somebody else changed the file in between, an undo goes back only to their version.
        if earlier and earlier.after in (change.before, change.after) and path not in self.not_undoable:
            change = Change(earlier.before, change.after, moved_from=change.moved_from or earlier.moved_from)
        self.on_disk[path] = change
        (self.not_undoable.discard if event.is_undoable else self.not_undoable.add)(path)
