"""Walks the workspace's folders on disk, leaving out what git ignores and what the guard denies."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from deepagent_platform.store.database import STORE_FOLDER
from deepagent_platform.util.threads import raise_if_abandoned
from deepagent_platform.workspace.git import ignored_below, repository_of
from deepagent_platform.workspace.guard import Guard

_UNDECODABLE = re.compile("[\udc80-\udcff]")
# Nobody means these when they name a folder, so they are left out without a word.
_BOOKKEEPING = (".git", STORE_FOLDER)


@dataclass
class Listing:
    """Paths from the workspace's root. Those of folders end in a slash."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    denied: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """Folders that cannot be listed, and names that are not UTF-8."""


def walk(guard: Guard, folder: str, depth: float) -> Listing:
    """All that lies down to `depth` levels below a resolved folder, in no order."""
    listing = Listing()
    start = f"{folder}/" if folder else ""
    inherits_rules = bool(repository_of(f"{guard.root}/{start}")) or any(
        os.path.exists(Path(guard.root, above, ".gitignore")) for above in Path(start).parents
    )
    pending: list[tuple[str, set[str] | None, int]] = [(start, None, 1)]
    while pending:
        raise_if_abandoned()
        prefix, ignored, level = pending.pop()
        try:
            entries = {entry.name: entry for entry in os.scandir(f"{guard.root}/{prefix}")}
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            listing.unreadable.append(prefix)
            continue
        # Git does not look into a repository inside another, so each one is asked by itself.
        if ".git" in entries or (ignored is None and (inherits_rules or ".gitignore" in entries)):
            ignored = {prefix + path for path in ignored_below(f"{guard.root}/{prefix}", guard.root)}
        for name, entry in entries.items():
            is_folder = entry.is_dir(follow_symlinks=False)
            path = f"{prefix}{name}/" if is_folder else prefix + name
            if name in _BOOKKEEPING or not (is_folder or entry.is_file()) or (ignored and path in ignored):
                continue
            if _UNDECODABLE.search(name):
                listing.unreadable.append(os.fsencode(path).decode(errors="replace"))
            elif _is_denied(guard, path, entry):
                listing.denied.append(path)
            elif is_folder:
                listing.folders.append(path)
                if level < depth:
                    pending.append((path, ignored, level + 1))
            else:
                listing.files.append(path)
    return listing


def _is_denied(guard: Guard, path: str, entry: os.DirEntry[str]) -> bool:
    if entry.is_symlink():
        return not guard.can_read(path)
    return guard.denies(path) and not (path.endswith("/") and guard.may_hold_allowed(path))
