"""A review's plan: who looks at which file, and why nobody looks at the others."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from wcmatch import glob

from deepagent_platform.config.registry import Definition
from deepagent_platform.errors import ToolError
from deepagent_platform.review.change import BadRequest, Change, Entry, blobs
from deepagent_platform.review.parts import old_text, parts_of
from deepagent_platform.review.skipping import Skips
from deepagent_platform.tools.search import matcher, select
from deepagent_platform.util.text import digest
from deepagent_platform.util.threads import raise_if_abandoned
from deepagent_platform.workspace.disk import NotText
from deepagent_platform.workspace.guard import Denied
from deepagent_platform.workspace.listing import Listing
from deepagent_platform.workspace.view import Workspace

_FETCHED_AT_ONCE = 50


class _Skipped(Exception):
    """The message is the reason."""


def review_files(
    workspace: Workspace, paths: list[str], base: str | None, reviewers: Iterable[Definition], room: int
) -> dict[str, Any]:
    """`files` have text to review; `removed` were deleted, or moved unchanged. `change` describes the whole."""
    try:
        change = Change(workspace, base) if base else None
        everything = change.entries() if change else {}
        entries, unlisted = _changed_among(workspace, paths, everything) if change else _all_among(workspace, paths)
        planner = _Planner(workspace, Skips(workspace, entries, change.base if change else None), reviewers, room)
    except ToolError as error:
        raise BadRequest(str(error)) from None
    named = [workspace.guard.relative(path) for path in paths]
    named_files = [path for path in map(os.path.normpath, named) if path in entries or workspace.is_file(path)]
    plan: dict[str, Any] = {
        "files": [],
        "removed": [],
        "skipped": [{"file": path, "reason": "not changed"} for path in named_files if change and path not in entries],
        "unreadable": [{"file": path, "reason": "it cannot be read"} for path in unlisted],
        "mustReview": bool(named_files or not change),
        "change": change and _described(change, everything, workspace),
    }
    for path, entry in planner.in_turn(entries):
        raise_if_abandoned()
        try:
            file = planner.plan(path, entry)
            plan["files" if file["parts"] and entry.status != "deleted" else "removed"].append(file)
        except BadRequest:
            raise
        except _Skipped as skipped:
            plan["skipped"].append({"file": path, "reason": str(skipped)})
        except (NotText, Denied) as error:
            plan["skipped"].append({"file": path, "reason": "binary" if isinstance(error, NotText) else "denied"})
        except ToolError as error:
            plan["unreadable"].append({"file": path, "reason": str(error)})
    return plan


def _described(change: Change, entries: dict[str, Entry], workspace: Workspace) -> dict[str, Any]:
    files = [
        {"path": path, "status": entry.status, "from": entry.moved_from}
        for path, entry in sorted(entries.items())
        if not workspace.guard.denies(path)
    ]
    return {"base": change.base, "fork": change.fork, "messages": change.messages(), "files": files}


def _changed_among(
    workspace: Workspace, paths: list[str], entries: dict[str, Entry]
) -> tuple[dict[str, Entry], list[str]]:
    """Also gives the folders that cannot be read: git takes their files for deleted, or does not see them."""
    named = [workspace.guard.resolve(path) for path in paths]
    globs = [path for path, name in zip(paths, named, strict=True) if glob.is_magic(path) and name not in entries]
    # What a change deleted is no longer there to be listed.
    gone = [name for name in named if any(f"{path}/".startswith(f"{name}/") for path in entries)]
    listings = [
        select(workspace, path)
        for path, name in zip(paths or [""], named or [""], strict=True)
        if name not in gone or workspace.is_folder(name)
    ]
    unlisted = sorted({path for listing in listings for path in listing.unreadable})
    if paths:
        folders = tuple(f"{name}/".lstrip("/") for name in named)
        matches = matcher([workspace.guard.relative(path) for path in globs]).match if globs else lambda _: None
        entries = {path: entry for path, entry in entries.items() if f"{path}/".startswith(folders) or matches(path)}
    return {path: entry for path, entry in entries.items() if not path.startswith(tuple(unlisted))}, unlisted


def _all_among(workspace: Workspace, paths: list[str]) -> tuple[dict[str, Entry], list[str]]:
    listings = [_named(workspace, path) for path in paths or [""]]
    if not any(listing.files for listing in listings):
        raise ToolError(f"{', '.join(paths) or 'the workspace'} holds no file that is not ignored or denied")
    entries = {file: Entry() for listing in listings for file in (*listing.files, *listing.denied)}
    return entries, sorted({path for listing in listings for path in listing.unreadable})


def _named(workspace: Workspace, path: str) -> Listing:
    """A misspelt glob must not make a review that passes."""
    listing = select(workspace, path)
    if not listing.files and not workspace.is_folder(workspace.guard.relative(path)):
        raise ToolError(f"no file matches {path} in the workspace")
    return listing


def _wanted_by(patterns: Sequence[str]) -> Callable[[str], bool]:
    taken = matcher([pattern for pattern in patterns if not pattern.startswith("!")] or ["**"], glob.MATCHBASE)
    negated = [re.sub("/$", "/**", pattern[1:]) for pattern in patterns if pattern.startswith("!")]
    left_out = matcher(negated, glob.MATCHBASE) if negated else None
    return lambda path: bool(taken.match(path)) and not (left_out and left_out.match(path))


class _Planner:
    def __init__(self, workspace: Workspace, skips: Skips, reviewers: Iterable[Definition], room: int) -> None:
        self._workspace, self._skips, self._room = workspace, skips, room
        self._reviewers = [(agent, _wanted_by(agent.files)) for agent in reviewers]
        self._old: dict[str, bytes] = {}

    def in_turn(self, entries: dict[str, Entry]) -> Iterator[tuple[str, Entry]]:
        """Their old versions are fetched some at a time, since a git process for each would take most of the time."""
        ordered = sorted(entries.items())
        for start in range(0, len(ordered), _FETCHED_AT_ONCE):
            some = ordered[start : start + _FETCHED_AT_ONCE]
            wanted = (entry.old for path, entry in some if entry.old and not self._skips.by_path(path))
            self._old = blobs(self._workspace, wanted)
            yield from some

    def plan(self, path: str, entry: Entry) -> dict[str, Any]:
        """Raises _Skipped, or ToolError."""
        if not self._workspace.guard.can_read(path):
            raise _Skipped("denied")
        if entry.submodule:
            raise _Skipped(f"a submodule, {entry.submodule}")
        # A file does not get out of the review by moving to where others are skipped.
        if (reason := self._skips.by_path(path)) and (not entry.moved_from or self._skips.by_path(entry.moved_from)):
            raise _Skipped(reason)
        matching = [agent for agent, wants in self._reviewers if wants(path) or wants(entry.moved_from or path)]
        if not matching:
            raise _Skipped("no reviewer matches")
        parts = self._parts(path, entry)
        wide = [agent.name for agent in matching if agent.scope == "change"]
        # What a deletion or a move breaks lies elsewhere, which is for those who see the whole change.
        is_for_them = bool(wide) and (entry.status == "deleted" or not parts)
        return {
            "path": path,
            "status": entry.status,
            "old": entry.old,
            "from": entry.moved_from,
            "reviewers": [] if is_for_them else [agent.name for agent in matching if agent.scope == "file"],
            "changeReviewers": wide,
            "parts": len(parts),
            "bytes": sum(len(part.encode()) for part in parts),
            "version": digest(parts),
        }

    def _parts(self, path: str, entry: Entry) -> list[str]:
        workspace = self._workspace
        before = old_text(workspace, path, entry.old, self._old.get(entry.old))
        if entry.status == "deleted":
            return parts_of(before, None, self._room)
        if os.path.isdir(workspace.full(path)):
            raise _Skipped("a folder")
        try:
            after = workspace.read(path, None)
        except NotText:
            if entry.moved_from:
                return []
            raise
        # Nor does it get out by a new header.
        if (reason := self._skips.by_content(path, after)) and (before is None or self._skips.by_content(path, before)):
            raise _Skipped(reason)
        parts = parts_of(before, after, self._room)
        if not (parts or entry.moved_from):
            raise _Skipped("same content" if entry.old else "empty")
        return parts
