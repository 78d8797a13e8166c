"""What a review looks at: files, or what changed in them, cut into parts that fit a model."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from wcmatch import glob

from deepagent_platform.config.registry import Definition
from deepagent_platform.errors import ToolError
from deepagent_platform.tools.search import matcher, select
from deepagent_platform.util.text import lines_of
from deepagent_platform.util.threads import raise_if_abandoned
from deepagent_platform.workspace.diff import hunks
from deepagent_platform.workspace.disk import NotText, decode
from deepagent_platform.workspace.git import GitError, git
from deepagent_platform.workspace.guard import Denied
from deepagent_platform.workspace.listing import Listing
from deepagent_platform.workspace.view import Workspace

_CONTEXT_LINES = 12


class BadRequest(ToolError):
    """The paths or the base that the person gave cannot be used."""


def _git(workspace: Workspace, *arguments: str) -> bytes:
    try:
        output = git(workspace.root, *arguments, options=("-c", "diff.relative=false"))
    except GitError as error:
        raise BadRequest(str(error)) from None
    if output is None:
        raise BadRequest(f"git {arguments[0]}: no common commit; fetch more history")
    return output


def _changed(workspace: Workspace, base: str) -> dict[str, str | None]:
    """Each changed path with the id of its old content: "" if it is new, and None if it was deleted."""
    fork = _git(workspace, "merge-base", "--end-of-options", base, "HEAD").decode().strip()
    listing = _git(
        workspace,
        "diff",
        "--raw",
        "-z",
        "--no-abbrev",
        "--find-renames",
        "--relative",
        "--ignore-submodules",
        fork,
        "--",
    )
    fields = iter(listing.decode(errors="replace").split("\0")[:-1])
    changed: dict[str, str | None] = {}
    for header in fields:
        _, _, blob, _, status = header.split()
        old = next(fields)
        path = next(fields) if status[0] in "RC" else old
        # The old text of a file that came from a denied path must not show in its diff.
        changed[path] = None if status == "D" else "" if not blob.strip("0") or workspace.guard.denies(old) else blob
    untracked = _git(workspace, "ls-files", "-z", "--others", "--exclude-standard").decode(errors="replace")
    return changed | dict.fromkeys(untracked.split("\0")[:-1], "")


def _reason_to_skip(workspace: Workspace, path: str, old: str | None, reviewers: list[str]) -> str | None:
    if old is None:
        return "deleted"
    if not workspace.guard.can_read(path):
        return "denied"
    if not reviewers:
        return "no reviewer matches"
    return "a folder" if os.path.isdir(workspace.full(path)) else None


def _named(workspace: Workspace, path: str) -> Listing:
    """A misspelt glob must not make a review that passes."""
    listing = select(workspace, path)
    if not listing.files and not workspace.is_folder(workspace.guard.relative(path)):
        raise ToolError(f"no file matches {path} in the workspace")
    return listing


def review_files(
    workspace: Workspace, paths: list[str], base: str | None, reviewers: Iterable[Definition], room: int
) -> dict[str, Any]:
    """Each file with its reviewers, and what is passed over, with the reason."""
    unlisted: list[str] = []
    try:
        if base:
            candidates = _changed(workspace, base)
            if paths:
                named = [workspace.guard.resolve(path) for path in paths]
                chosen = {
                    file
                    for path, name in zip(paths, named, strict=True)
                    if name not in candidates
                    for file in select(workspace, path).files
                }
                folders = tuple(f"{name}/".lstrip("/") for name in named)
                candidates = {
                    path: old for path, old in candidates.items() if path in chosen or f"{path}/".startswith(folders)
                }
        else:
            listings = [_named(workspace, path) for path in paths or [""]]
            if not any(listing.files for listing in listings):
                raise ToolError(f"{', '.join(paths) or 'the workspace'} holds no file that is not ignored or denied")
            candidates = {file: "" for listing in listings for file in (*listing.files, *listing.denied)}
            unlisted = sorted({path for listing in listings for path in listing.unreadable})
    except ToolError as error:
        raise BadRequest(str(error)) from None
    globs = {agent.name: matcher(agent.files or ["**"], glob.MATCHBASE) for agent in reviewers}
    unreadable = [{"file": path, "reason": "it cannot be read"} for path in unlisted]
    plan: dict[str, Any] = {"files": [], "skipped": [], "unreadable": unreadable}
    for path, old in sorted(candidates.items()):
        raise_if_abandoned()
        names = [name for name, pattern in globs.items() if pattern.match(path)]
        try:
            reason = _reason_to_skip(workspace, path, old, names)
            parts = [] if reason else review_parts(workspace, path, old or "", room)
            reason = reason or (None if parts else "same content" if old else "empty")
        except BadRequest:
            raise
        except NotText:
            reason = "binary"
        except Denied:
            reason = "denied"
        except ToolError as error:
            plan["unreadable"].append({"file": path, "reason": str(error)})
            continue
        if reason:
            plan["skipped"].append({"file": path, "reason": reason})
        else:
            plan["files"].append(
                {
                    "path": path,
                    "old": old,
                    "reviewers": names,
                    "parts": len(parts),
                    "bytes": sum(len(part.encode()) for part in parts),
                }
            )
    return plan


@dataclass
class _Row:
    number: int | None
    mark: str
    text: str


def _diff(old: list[str], new: list[str]) -> Iterator[_Row]:
    for index, hunk in enumerate(hunks(old, new, _CONTEXT_LINES)):
        if index:
            yield _Row(None, "", "...")
        for row in hunk:
            yield _Row(None, "-", old[row.old]) if row.mark == "-" else _Row(row.new + 1, row.mark, new[row.new])


def review_parts(workspace: Workspace, path: str, old: str, room: int) -> list[str]:
    """A file's numbered lines, or its diff from the git object `old`, in parts of at most `room` bytes."""
    lines = lines_of(workspace.read(path, None))
    rows: Iterable[_Row] = (_Row(number, "", line) for number, line in enumerate(lines, 1))
    if old:
        try:
            before = workspace.visible(path, _git(workspace, "cat-file", "blob", old))
            rows = _diff(lines_of(decode(before, path)), lines)
        except BadRequest:
            raise
        except ToolError:
            pass  # it was not text before, so all of it is new
    width = max(40, room // 5)
    parts: list[list[str]] = [[]]
    size = 0
    for row in rows:
        for start in range(0, len(row.text) or 1, width):
            shown = f"{row.mark}{row.number or ''}| {row.text[start : start + width]}"
            if size + len(shown.encode()) > room and parts[-1]:
                # The last lines are shown again, so that a fault at the cut is seen whole.
                overlap = parts[-1][-5:] if len("".join(parts[-1][-5:]).encode()) < room // 10 else []
                parts.append(overlap)
                size = len("\n".join(overlap).encode())
            parts[-1].append(shown)
            size += len(shown.encode()) + 1
    return ["\n".join(part) for part in parts if part]
