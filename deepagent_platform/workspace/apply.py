"""Puts a run's virtual files on the disk, and takes them back."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from wcmatch import glob

from deepagent_platform.config.schema import GLOB_FLAGS
from deepagent_platform.errors import ToolError, UsageError
from deepagent_platform.events import Event
from deepagent_platform.store.layers import UNDO, Change, Changes, File, Layers, event_of
from deepagent_platform.util.text import digest
from deepagent_platform.workspace.disk import check_writable, is_emptied, put_on_disk, with_keys
from deepagent_platform.workspace.view import Workspace
from deepagent_platform.workspace.writing import change_to

Record = Callable[[Event], None]


@dataclass
class Step:
    """What is to happen to one path. Its change starts from the disk's version."""

    path: str
    change: Change
    for_disk: File | None = None
    """The new version, with its private keys back."""
    is_done: bool = False
    """The disk has the new version already."""
    refusal: str | None = None


def only(changes: Changes, patterns: Sequence[str]) -> Changes:
    """The changes that match a glob or lie in a folder that does. A move goes whole. Raises UsageError."""
    if not patterns:
        return dict(changes)
    chosen = set()
    for pattern in patterns:
        name = pattern.removeprefix("./").rstrip("/")
        globs = [name, f"{name}/**", glob.escape(name)]
        try:
            matching = glob.globfilter(changes, globs, flags=GLOB_FLAGS | glob.MATCHBASE)
        except Exception as error:  # wcmatch does not export its errors
            raise UsageError(f"--only: invalid glob: {error}") from None
        if not matching:
            raise UsageError(f'--only "{pattern}" matches none of the changed files; --dry-run lists them')
        chosen.update(matching)
    for path, change in changes.items():
        if change.moved_from and (path in chosen or change.moved_from in chosen):
            chosen |= {path, change.moved_from}
    return {path: change for path, change in changes.items() if path in chosen}


def plan(changes: Changes, disk: Workspace) -> list[Step]:
    """Deletions come first, since a new file may take the name of a folder."""
    deleted = {path for path, change in changes.items() if change.after is None}
    order = sorted(changes, key=lambda path: (path not in deleted, path))
    steps = {path: _compare(path, changes[path], disk, deleted) for path in order}
    for step in steps.values():
        source = steps.get(step.change.moved_from or "")
        if source and (step.refusal or source.refusal):
            step.refusal = step.refusal or f"it was moved from {source.path}, which was refused"
            source.refusal = source.refusal or f"it was moved to {step.path}, which was refused"
    return list(steps.values())


def _compare(path: str, change: Change, disk: Workspace, deleted: set[str]) -> Step:
    """The guard is asked again, since links and the config may have changed."""
    full, after = disk.full(path), change.after
    try:
        if disk.guard.resolve(path, writing=True) != path:
            raise ToolError("it is now a link to another file")
        if after and os.path.isdir(full) and not is_emptied(disk.root, path, deleted):
            raise ToolError("it is now a folder")
        now = disk.file_on_disk(path)
        if after and now and (change.before is None or change.before.mode == after.mode):
            after = replace(after, mode=now.mode)
        if after == now:
            return Step(path, replace(change, after=after), is_done=True)
        if change.base != (digest(now.data) if now else None):
            raise ToolError("it changed on disk since the run read it")
        check_writable(Path(full))
        return Step(path, replace(change, before=now, after=after), with_keys(after, full, path))
    except ToolError as error:
        return Step(path, change, refusal=str(error))


def _carry_out(step: Step, root: str) -> bool:
    if not (step.refusal or step.is_done):
        try:
            put_on_disk(root, step.path, step.for_disk, step.change.before)
        except ToolError as error:
            step.refusal = str(error)
    return step.refusal is None


def write(steps: list[Step], disk: Workspace, record: Record) -> None:
    """Write each file that can be written. `record` gets the event that ends its life as a virtual one."""
    for step in steps:
        if _carry_out(step, disk.root):
            change = replace(step.change, after=disk.file_on_disk(step.path))
            is_known = change.before is not None or change.base is None
            record(event_of(change, agent="apply", path=step.path, on_disk=True, is_undoable=is_known))


def plan_undo(files: Layers, patterns: Sequence[str], disk: Workspace) -> list[Step]:
    written = only(files.on_disk, patterns)
    sources = {change.moved_from: path for path, change in written.items() if change.moved_from}
    back = {path: change_to(change.after, change.before, sources.get(path)) for path, change in written.items()}
    steps = plan(back, disk)
    for step in steps:
        if step.path in files.not_undoable:
            step.refusal = "an earlier version of deepagent-platform wrote it, and kept no copy"
        elif step.refusal:
            step.refusal = step.refusal.replace("the run read it", "the run wrote it")
    return steps


def undo(steps: list[Step], files: Layers, disk: Workspace, record: Record) -> None:
    """What is taken back becomes a virtual file again, so that nothing is lost."""
    for step in steps:
        if _carry_out(step, disk.root):
            written = files.on_disk[step.path]
            latest = files.pending.changes.get(step.path, written)
            change = change_to(written.before, latest.after, written.moved_from)
            record(event_of(change, agent=UNDO, path=step.path))
