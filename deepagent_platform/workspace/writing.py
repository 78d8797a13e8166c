"""Changes files for one agent: in its task's layer, in the run's, or with `workspace.write` on the disk."""

import os
import posixpath
from pathlib import Path

from msgspec.structs import replace

from deepagent_platform.errors import ToolError
from deepagent_platform.events import FileRead
from deepagent_platform.store.layers import Change, Changes, File, event_of
from deepagent_platform.util.text import digest
from deepagent_platform.workspace import edits
from deepagent_platform.workspace.disk import MAX_FILE_BYTES, check_writable, decode, put_on_disk, with_keys
from deepagent_platform.workspace.view import Workspace

_MOST_MOVED = 10_000


def _editable_text(data: bytes, path: str) -> str:
    try:
        return decode(data, path, "utf-8", "strict")
    except ToolError as error:
        raise ToolError(f"cannot change this file without damaging it: {error}") from None


def change_to(before: File | None, after: File | None, moved_from: str | None = None) -> Change:
    return Change(before, after, digest(before.data) if before else None, moved_from)


class Writer:
    """Nothing here awaits, so calls that are made at once cannot undo each other. Each raises ToolError."""

    def __init__(self, workspace: Workspace, agent: str) -> None:
        assert workspace.journal
        self._view, self._agent, self._journal = workspace, agent, workspace.journal
        self._state = self._journal.state

    def write(self, given: str, content: str) -> str:
        """Create or replace a file. Returns its path."""
        view = self._view
        path = view.guard.resolve(given, writing=True)
        before = view.file(path)
        if before is None:
            self._require_room(path)
            return self._save_text(path, None, content)
        text = _editable_text(before.data, path)
        content = edits.rewrite(text, content)
        seen = self._state.seen_by(self._agent).get(path)
        is_the_runs = view.change_at(path) is not None or path in self._state.files.on_disk
        is_unseen = seen != digest(before.data) if seen else is_the_runs
        if is_unseen and content != text:
            raise ToolError(f"{path} was changed by someone else, or by a command; read it, then write again")
        return self._save_text(path, before, content)

    def put(self, given: str, content: str | bytes | None) -> None:
        """Bring in a file as `Outcome.files` has it."""
        if isinstance(content, str):
            self.write(given, content)
            return
        before = self._view.file(path := self._own_path(given))
        if content is not None:
            self._require_room(path)
            self.save({path: change_to(before, replace(before, data=content) if before else File(content))})
        elif before:
            self.delete(path)

    def edit(self, given: str, old: str, new: str, *, everywhere: bool) -> tuple[str, int]:
        """Replace text in a file. Returns its path, and how often the text was there."""
        path = self._view.guard.resolve(given, writing=True)
        text = _editable_text(self._view.read_bytes(path, self._agent), path)
        content, times = edits.replace(text, old, new, everywhere=everywhere)
        return self._save_text(path, self._view.file(path), content), times

    def delete(self, given: str) -> str:
        path = self._own_path(given)
        if self._view.is_folder(path):
            raise ToolError(f"{path or '.'} is a folder; delete its files, and it goes with the last one")
        self.save({path: change_to(self._existing(path), None)})
        return path

    def move(self, given: str, target: str) -> tuple[str, str]:
        """Move a file, or the files of a folder. Returns both paths."""
        view = self._view
        old, new = self._own_path(given), view.guard.resolve(target, writing=True)
        if not old or f"{new}/".startswith(f"{old}/"):
            raise ToolError(f"cannot move {old or '.'} into itself")
        if view.is_file(new) or view.is_folder(new) or (target.endswith("/") and view.is_file(old)):
            raise ToolError(f"{target} exists already, or is a folder; give the whole new path, with the name")
        paths = view.listing(old).files if view.is_folder(old) else [old]
        if not 0 < len(paths) <= _MOST_MOVED:
            raise ToolError(f"{old} holds {len(paths):,} files; a move takes from 1 to {_MOST_MOVED:,}")
        changes = {}
        for path in paths:
            file, new_path = self._existing(self._own_path(path)), self._own_path(new + path[len(old) :])
            self._require_room(new_path)
            earlier = view.change_at(path)
            changes[path] = change_to(file, None)
            changes[new_path] = change_to(None, file, moved_from=(earlier and earlier.moved_from) or path)
        self.save(changes)
        for path, change in changes.items():
            if change.after:
                self._note_seen(path)
        return old, new

    def save(self, changes: Changes, *, stays_virtual: bool = False) -> None:
        """Record changes that start from the files as this agent sees them now. One that is refused stops them all."""
        view, files = self._view, self._state.files
        writes_disk = view.guard.registry.config.workspace.write and not stays_virtual
        for_disk = {
            path: self._for_disk(path, change.after, writes_disk=writes_disk) for path, change in changes.items()
        }
        layer = files.of_tasks[view.task] if view.task else files.pending
        for path, change in sorted(changes.items(), key=lambda item: item[1].after is not None):
            if writes_disk and not view.task:
                self._write_disk(path, change, for_disk[path])
                continue
            if earlier := layer.changes.get(path):
                change = replace(change, before=None, base=earlier.base)  # the layer knows what it started from
            self._journal.emit(event_of(change, agent=self._agent, path=path, layer=view.task))

    def _for_disk(self, path: str, file: File | None, *, writes_disk: bool) -> File | None:
        if file and len(file.data) > MAX_FILE_BYTES:
            raise ToolError(f"the content is past the limit of {MAX_FILE_BYTES:,} bytes")
        try:
            if writes_disk:
                check_writable(Path(self._view.full(path)))
            return with_keys(file, self._view.full(path), path)
        except ToolError as error:
            raise ToolError(f"cannot {'write' if file else 'remove'} {path}: {error}") from None

    def _write_disk(self, path: str, change: Change, for_disk: File | None) -> None:
        view = self._view
        on_disk = view.file_on_disk(path)
        if on_disk != change.after:  # else a process that was killed got this far, and `before` is what it found
            change = replace(change, before=on_disk)
            try:
                put_on_disk(view.root, path, for_disk, on_disk)
            except ToolError as error:
                raise ToolError(f"cannot write {path}: {error}") from None
        change = replace(change, after=view.file_on_disk(path))
        self._journal.emit(event_of(change, agent=self._agent, path=path, on_disk=True, is_undoable=True))

    def _save_text(self, path: str, before: File | None, content: str) -> str:
        after = replace(before, data=content.encode()) if before else File(content.encode())
        change = change_to(before, after)
        if before and self._view.change_at(path) is None:
            # The text may stem from another agent's read, and then `apply` must notice what changed since that one.
            change = replace(change, base=self._state.last_on_disk.get(path) or change.base)
        self.save({path: change})
        self._note_seen(path)
        return path

    def _note_seen(self, path: str) -> None:
        view = self._view
        version = digest(view.content(path) or b"")
        self._journal.emit(FileRead(self._agent, path, version, is_virtual=view.change_at(path) is not None))

    def _own_path(self, given: str) -> str:
        """A path that is no link, since the link would stay while the file that it points to went."""
        guard = self._view.guard
        path = guard.resolve(given, writing=True)
        if os.path.islink(self._view.full(posixpath.normpath(guard.relative(given)))):
            raise ToolError(f"{given} is a link to {path}, and links cannot be moved or deleted")
        return path

    def _existing(self, path: str) -> File:
        if (file := self._view.file(path)) is None:
            raise ToolError(f"no file {path} in the workspace")
        return file

    def _require_room(self, path: str) -> None:
        if not self._view.has_room_for(path):
            raise ToolError(f"cannot write {path}: a file and a folder would have the same name")
