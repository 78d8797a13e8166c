"""Brings changes that were made from an earlier state of the files onto the present one."""

import re
import secrets
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from deepagent_platform.errors import ToolError
from deepagent_platform.store.layers import Change, Changes, File, Layer
from deepagent_platform.workspace.git import git
from deepagent_platform.workspace.view import Workspace
from deepagent_platform.workspace.writing import change_to

_MARKER_SIZE = 48


class _Conflict(Exception):
    """Two changes to one file cannot both hold. The message shows why."""

    rest: bytes | None = None
    """Their version, with those of our edits that do not conflict."""


@dataclass
class Merged:
    changes: Changes = field(default_factory=dict)
    """Each starts from the present version."""
    conflicts: dict[str, str] = field(default_factory=dict)
    """For each path that could not be merged, what its author needs to see."""
    partial: Changes = field(default_factory=dict)
    """For some of those, the edits that could."""


def merge(changes: Changes, onto: Workspace) -> Merged:
    """Nothing is recorded."""
    merged = Merged()
    moves = {change.moved_from: path for path, change in changes.items() if change.moved_from and change.after}
    followed: Changes = {}
    for path, change in changes.items():
        try:
            now = onto.file(path)
            if now == change.before:
                merged.changes[path] = change
            elif now and change.before and not change.after and (target := moves.get(path)):
                moved = _merge_files(change.before, changes[target].after, now)
                followed[target] = change_to(None, moved, moved_from=path)
                merged.changes[path] = change_to(now, None)
            elif now == change.after and onto.change_at(path) is None:
                merged.changes[path] = change  # it is on the disk already, and `before` is what an undo needs
            else:
                merged.changes[path] = change_to(now, _merge_files(change.before, change.after, now))
        except (_Conflict, ToolError) as conflict:
            merged.conflicts[path] = str(conflict)
            rest = conflict.rest if isinstance(conflict, _Conflict) and change.after else None
            if now and rest is not None and rest != now.data:
                merged.partial[path] = change_to(now, File(rest, now.mode))
    merged.changes |= {path: change for path, change in followed.items() if path in merged.changes}
    _refuse_clashes(merged, onto)
    return merged


def _refuse_clashes(merged: Merged, onto: Workspace) -> None:
    result = onto.under(layer_of(merged.changes))
    for path, change in list(merged.changes.items()):
        if change.after and not change.before and not result.has_room_for(path):
            del merged.changes[path]
            merged.conflicts[path] = "a file and a folder would have the same name"


def layer_of(changes: Changes) -> Layer:
    layer = Layer()
    for path, change in changes.items():
        layer.put(path, change)
    return layer


def combine(several: list[Changes], onto: Workspace) -> Merged:
    """As `merge`, for several sets of changes, each onto those before it."""
    layer = Layer()
    conflicts: dict[str, str] = {}
    for changes in several:
        merged = merge(changes, onto.under(layer))
        conflicts |= merged.conflicts
        for path, change in merged.changes.items():
            if earlier := layer.changes.get(path):
                change = Change(earlier.before, change.after, earlier.base, change.moved_from or earlier.moved_from)
            layer.put(path, change)
    return Merged({path: change for path, change in layer.changes.items() if change.before or change.after}, conflicts)


def _merge_files(before: File | None, ours: File | None, theirs: File | None) -> File | None:
    if ours == theirs or before == ours:
        return theirs
    if ours is None:
        raise _Conflict("you deleted it, and someone else changed it")
    if theirs is None:
        raise _Conflict("someone else deleted or moved it")
    if before is None:
        raise _Conflict("someone else created it too, with other content")
    mode = theirs.mode if ours.mode == before.mode else ours.mode
    if ours.data in (before.data, theirs.data):
        return File(theirs.data, mode)
    if theirs.data == before.data:
        return File(ours.data, mode)
    if None in (before.text, ours.text, theirs.text):
        raise _Conflict("someone else changed it too, and it is not text")
    return File(_merge_lines(before.data, ours.data, theirs.data), mode)


def _merge_lines(before: bytes, ours: bytes, theirs: bytes) -> bytes:
    # A name that no file holds, so that text which only looks like a conflict is not taken for one.
    name = secrets.token_hex(8)
    with tempfile.TemporaryDirectory() as folder:
        for label, data in (("ours", ours), ("before", before), ("theirs", theirs)):
            Path(folder, label).write_bytes(data)
        options = ["--stdout", "--diff3", f"--marker-size={_MARKER_SIZE}", *("-L", name) * 3]
        # It exits with the number of conflicts.
        text = git(folder, "merge-file", *options, "ours", "before", "theirs", answers=range(128)) or b""
    start, base, end = (rf"{mark}{{{_MARKER_SIZE}}} {name}\r?\n" for mark in ("<", r"\|", ">"))
    hunk = re.compile(rf"{start}(.*?){base}(.*?)={{{_MARKER_SIZE}}}\r?\n(.*?){end}".encode(), re.DOTALL)
    conflicts = []

    def resolve(match: re.Match[bytes]) -> bytes:
        lines = _merge_neighbours(*(side.splitlines(keepends=True) for side in match.groups()))
        if lines is None:
            sides = (side.decode() for side in match.groups())
            conflicts.append("<<<<<<< yours\n{}||||||| before\n{}=======\n{}>>>>>>> now\n".format(*sides))
        return match[3] if lines is None else b"".join(lines)

    merged = hunk.sub(resolve, text)
    # Git ends the last line of a conflict, even where the file did not.
    is_ended = (theirs if ours.endswith(b"\n") == before.endswith(b"\n") else ours).endswith(b"\n")
    merged = merged if is_ended or merged == text else re.sub(rb"\r?\n\Z", b"", merged)
    if conflicts:
        conflict = _Conflict("someone else changed the same lines:\n" + "".join(conflicts))
        conflict.rest = merged
        raise conflict
    return merged


def _merge_neighbours(ours: list[bytes], before: list[bytes], theirs: list[bytes]) -> list[bytes] | None:
    """Git calls it a conflict when changed lines merely touch. It is none if each was changed in place, by one side."""
    if not len(ours) == len(before) == len(theirs):
        return None
    lines = []
    for our, old, their in zip(ours, before, theirs, strict=True):
        if old not in (our, their) and our != their:
            return None
        lines.append(their if our == old else our)
    return lines
