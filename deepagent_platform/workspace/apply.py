"""Puts a run's virtual files on the disk."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from deepagent_platform.errors import ToolError
from deepagent_platform.events import FileWritten
from deepagent_platform.util.text import count, digest, one_line
from deepagent_platform.workspace.diff import unified_diff
from deepagent_platform.workspace.disk import check_writable, read_disk, write_disk
from deepagent_platform.workspace.guard import Guard
from deepagent_platform.workspace.private_keys import hide_keys_in_bytes
from deepagent_platform.workspace.view import with_keys_of

# Files that some tool runs without being asked to, and when.
_RUNS_BY_ITSELF = {
    "in CI": r"\.github/(workflows|actions)/.*|\.(circleci|buildkite|gitea|forgejo|woodpecker|ci)/.*|jenkinsfile[^/]*"
    r"|(\.gitlab-ci|\.travis|\.drone|\.woodpecker|\.?appveyor|azure-pipelines|bitbucket-pipelines|cloudbuild"
    r"|buildspec|action)\.ya?ml",
    "as a git hook": r"\.(husky|githooks|hooks)/.*|(\.pre-commit-config|\.?lefthook)\.ya?ml|\.gitmodules",
    "in a build or install": r"(gnu)?makefile|[^/]*\.(mk|gradle|gradle\.kts)|justfile|taskfile\.ya?ml|rakefile|gemfile"
    r"|cmakelists\.txt|package\.json|setup\.py|pyproject\.toml|tox\.ini|noxfile\.py|build\.rs|pom\.xml"
    r"|\.cargo/config(\.toml)?|(docker|container)file[^/]*",
    "when Python or its tests start": r"conftest\.py|(site|user)customize\.py|[^/]*\.pth",
    "when a shell, an editor or an agent opens the folder": r"\.envrc|\.(bash|zsh)rc|\.(bash_|z)?profile|\.?mise\.toml"
    r"|\.vscode/(tasks|settings|launch|mcp)\.json|\.devcontainer(/.*|\.json)|\.mcp\.json|\.cursor/(mcp|hooks)\.json"
    r"|\.claude/(settings[^/]*\.json|hooks/.*)",
}


@dataclass
class Change:
    """One virtual file beside the disk's. The texts have their private keys hidden."""

    path: str
    before: str | None
    after: str
    data: bytes = b""
    """What goes on the disk."""
    refusal: str | None = None

    def diff(self) -> str:
        return "" if self.before == self.after else unified_diff(self.path, self.before, self.after)


def apply_files(
    files: Iterable[FileWritten],
    guard: Guard,
    record: Callable[[FileWritten], None],
    *,
    show: Callable[[str], None] | None = None,
    dry_run: bool = False,
) -> list[Change]:
    """Write each file that can be written. `record` gets the event that ends its life as a virtual one."""
    changes = []
    for file in files:
        change = _compare(file, guard)
        changes.append(change)
        if change.refusal:
            continue
        if not dry_run:
            try:
                if change.before != change.after:
                    write_disk(Path(guard.root, change.path), change.data)
            except ToolError as error:
                change.refusal = str(error)
                continue
            record(FileWritten("apply", change.path, change.after, None, on_disk=True))
        if show:
            show(change.diff())
    return changes


def _compare(file: FileWritten, guard: Guard) -> Change:
    """The guard is asked again, since links and the config may have changed."""
    full = Path(guard.root, file.path)
    try:
        if guard.resolve(file.path, writing=True) != file.path:
            raise ToolError("it is now a link to another file")
        on_disk = read_disk(str(full), file.path)
        visible = None if on_disk is None else hide_keys_in_bytes(on_disk)
        if file.content.encode() in (on_disk, visible):
            return Change(file.path, file.content, file.content)
        if file.base != (None if visible is None else digest(visible)):
            raise ToolError("it changed on disk since the run read it")
        check_writable(full)
        data = with_keys_of(on_disk, file.content, file.path)
    except ToolError as error:
        return Change(file.path, None, file.content, refusal=str(error))
    return Change(file.path, None if visible is None else visible.decode(), file.content, data)


def _when_it_runs(path: str) -> str | None:
    for when, pattern in _RUNS_BY_ITSELF.items():
        if re.search(f"(?:^|/)(?:{pattern})$", path.lower()):
            return when
    return None


def tally(changes: list[Change], folder: str, *, dry_run: bool = False) -> str:
    """What came of an apply, for a person."""
    lines = []
    for change in changes:
        path = one_line(change.path, 500)
        if change.refusal:
            lines.append(f"refused {path}: {change.refusal}")
        elif when := _when_it_runs(change.path):
            lines.append(f"look closely at {path}: it can run by itself {when}")
    written = sum(not change.refusal for change in changes)
    lines.append(f"{'would write' if dry_run else 'wrote'} {count(written, 'file')} in {folder}")
    return "\n".join(lines)
