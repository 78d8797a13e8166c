"""Turns what a command did to its files into changes for a layer."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from deepagent_platform.errors import ToolError
from deepagent_platform.sandbox.backend import Touched
from deepagent_platform.store.layers import Changes, File
from deepagent_platform.workspace.disk import MAX_FILE_BYTES, with_keys
from deepagent_platform.workspace.git import ignored_among
from deepagent_platform.workspace.view import Workspace
from deepagent_platform.workspace.writing import change_to

MAX_CHANGED_FILES = 10_000
MAX_CHANGED_BYTES = 256 * 2**20
# Nobody wants these, even in a project that has no ignore file.
_LITTER = {"__pycache__", "node_modules", ".hypothesis", ".coverage", ".tox", ".nox", ".eslintcache"}


class DiskChanged(ToolError):
    """A file that the command changed was changed on the disk meanwhile, so what the command started from is lost."""


def collect(touched: Touched, view: Workspace, started: float) -> tuple[Changes, dict[str, str]]:
    """The changes, and the paths that were left out, with the reason. `view` has what the command started from."""
    paths = set(touched.written)
    for path in touched.removed:
        if not _is_litter(path):
            is_folder = view.is_folder(path) and not os.path.islink(view.full(path))
            paths.update(view.listing(path).files if is_folder else [path] if view.is_file(path) else [])
    caches = tuple(path.removesuffix(".gitignore") for path in touched.written if _ignores_all(path, touched))
    others = {path for path in paths if view.change_at(path) is None}
    litter = {path for path in others if _is_litter(path) or path.startswith(caches)}
    ignored = ignored_among(others - litter, view.root)
    paths -= litter | ignored
    size = sum(status.st_size for path, status in touched.written.items() if path in paths)
    if len(paths) > MAX_CHANGED_FILES or size > MAX_CHANGED_BYTES:
        raise ToolError(
            f"the command changed {len(paths):,} files with {size:,} bytes, so none of that was kept; the limits are "
            f"{MAX_CHANGED_FILES:,} files and {MAX_CHANGED_BYTES:,} bytes, not counting what git ignores"
        )
    changes, not_kept = {}, dict.fromkeys(sorted(ignored), "git ignores it")
    for path in sorted(paths):
        try:
            after = _new_version(path, touched, view)
            if (before := view.file(path)) != after:
                view.guard.resolve(path, writing=True)
                changes[path] = change_to(before, after)
        except ToolError as error:
            not_kept[path] = str(error)
    for path in others.intersection(changes):
        with suppress(OSError):
            if started <= os.stat(view.full(path)).st_ctime:
                raise DiskChanged(f"{path} was changed on the disk while the command ran, so nothing was kept")
    return _with_moves(changes), {os.fsencode(path).decode(errors="replace"): why for path, why in not_kept.items()}


def _is_litter(path: str) -> bool:
    return not _LITTER.isdisjoint(path.split("/"))


def _ignores_all(path: str, touched: Touched) -> bool:
    """Many tools put an ignore file of one star into the caches and environments that they make."""
    if not (path.endswith("/.gitignore") and stat.S_ISREG((status := touched.written[path]).st_mode)):
        return False
    with suppress(OSError):
        lines = Path(touched.folder, path).read_bytes().splitlines() if status.st_size < 1000 else []
        return [line for line in lines if line and not line.startswith(b"#")] == [b"*"]
    return False


def _new_version(path: str, touched: Touched, view: Workspace) -> File | None:
    """Raises ToolError for what a layer cannot hold."""
    if os.fsencode(path).decode(errors="replace") != path:
        raise ToolError("its name is not UTF-8")
    status, file = touched.written.get(path), None
    if view.guard.resolve(path) != path or (status and not stat.S_ISREG(status.st_mode)):
        raise ToolError("only regular files are kept, not links")
    if status:
        if status.st_size > MAX_FILE_BYTES:
            raise ToolError(f"it is past the limit of {MAX_FILE_BYTES:,} bytes")
        (written := Path(touched.folder, path)).chmod(0o600)
        data = written.read_bytes()
        # Whoever owns a file can always read it, or `apply` would lock them out.
        file = File(view.visible(path, data), status.st_mode & 0o777 | 0o400)
    restored = with_keys(file, view.full(path), path)
    if restored and restored.data != data:
        raise ToolError("a private key cannot be changed")
    return file


def _with_moves(changes: Changes) -> Changes:
    """A file that went, and a new one with its content, are a move."""
    gone = {change.before.data: path for path, change in changes.items() if change.before and not change.after}
    for path, change in changes.items():
        if change.after and not change.before and change.after.data and (source := gone.pop(change.after.data, None)):
            changes[path] = change_to(None, change.after, moved_from=source)
    return changes
