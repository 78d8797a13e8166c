"""What git says has changed since a base."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from deepagent_platform.errors import ToolError
from deepagent_platform.sandbox.command import Files
from deepagent_platform.store.layers import File
from deepagent_platform.workspace.git import contents, git
from deepagent_platform.workspace.guard import Denied
from deepagent_platform.workspace.private_keys import hide_keys
from deepagent_platform.workspace.view import Workspace

_MOST_COMMITS = 50
_SUBMODULE, _LINK = "160000", "120000"


class BadRequest(ToolError):
    """The paths or the base that the person gave cannot be used."""


@dataclass(frozen=True)
class Entry:
    """One path of a change. A review without a base has only `whole` ones."""

    status: Literal["whole", "added", "changed", "moved", "deleted"] = "whole"
    old: str = ""
    """The id of its old content."""
    old_mode: str = ""
    moved_from: str | None = None
    submodule: str | None = None
    """What became of it, if it is one."""


def ask_git(workspace: Workspace, *arguments: str, if_no: str = "git gave no answer") -> bytes:
    try:
        output = git(workspace.root, *arguments, options=("-c", "diff.relative=false"))
    except ToolError as error:
        raise BadRequest(str(error)) from None
    if output is None:
        raise BadRequest(if_no)
    return output


class Change:
    """The workspace, with its uncommitted work and virtual files, against the merge base."""

    def __init__(self, workspace: Workspace, base: str) -> None:
        self._workspace = workspace
        unknown = f'the base "{base}" is no branch or commit here; in CI, fetch it first'
        name = f"{base}^{{commit}}"
        self.base = (
            ask_git(workspace, "rev-parse", "--verify", "--quiet", "--end-of-options", name, if_no=unknown)
            .decode()
            .strip()
        )
        unrelated = f'"{base}" and HEAD have no commit in common; fetch more history'
        self.fork = ask_git(workspace, "merge-base", self.base, "HEAD", if_no=unrelated).decode().strip()

    def _text(self, *arguments: str) -> str:
        return ask_git(self._workspace, *arguments).decode(errors="replace")

    def messages(self) -> list[str]:
        """Of the latest commits, the oldest first."""
        options = ("-z", "--no-merges", "--no-show-signature", "--format=%B", f"--max-count={_MOST_COMMITS}")
        messages = self._text("log", *options, f"{self.fork}..HEAD", "--", ".").split("\0")
        return [hide_keys(message.strip()) for message in reversed(messages) if message.strip()]

    def entries(self) -> dict[str, Entry]:
        # "dirty" keeps git out of the submodules, whose settings could name programs.
        options = ("--raw", "-z", "--no-abbrev", "--find-renames", "--relative", "--ignore-submodules=dirty")
        fields = iter(self._text("diff", *options, self.fork, "--").split("\0")[:-1])
        entries = {}
        for header in fields:
            old_mode, mode, blob, _, status = header.lstrip(":").split()
            old_path = next(fields)
            path = next(fields) if status[0] in "RC" else old_path
            if _SUBMODULE in (old_mode, mode):
                what = {"A": "added", "D": "removed"}.get(status, "now at another commit")
                entries[path] = Entry("deleted" if status == "D" else "changed", submodule=what)
            elif status == "D":
                entries[path] = Entry("deleted", blob, old_mode)
            # The old text of a file that came from a denied path must not show in its diff.
            elif not blob.strip("0") or self._workspace.guard.denies(old_path):
                entries[path] = Entry("added")
            elif path == old_path:
                entries[path] = Entry("changed", blob, old_mode)
            else:
                entries[path] = Entry("moved", blob, old_mode, old_path)
        for path in self._text("ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]:
            entries[path] = replace(entries[path], status="changed") if path in entries else Entry("added")
        return self._with_virtual_files(entries) if self._workspace.changes() else entries

    def _with_virtual_files(self, entries: dict[str, Entry]) -> dict[str, Entry]:
        """Git sees only the disk, but what the run has changed and not applied is part of the change too."""
        listed = (line.split("\t", 1) for line in self._text("ls-tree", "-r", "-z", self.fork).split("\0")[:-1])
        at_the_fork = {path: header.split() for header, path in listed}
        for path, change in self._workspace.changes().items():
            mode, _, blob = at_the_fork.get(path, ("", "", ""))
            if blob:
                entries[path] = Entry("changed" if change.after else "deleted", blob, mode)
            elif change.after:
                entries.setdefault(path, Entry("added"))
            elif (moved := entries.pop(path, None)) and moved.moved_from:
                entries[moved.moved_from] = Entry("deleted", moved.old, moved.old_mode)
        return entries


def blobs(workspace: Workspace, names: Iterable[str]) -> dict[str, bytes]:
    wanted = set(names)
    try:
        found = contents(workspace.root, wanted)
    except ToolError as error:
        raise BadRequest(str(error)) from None
    for name in wanted - found.keys():
        raise BadRequest(f"git does not have the object {name}; fetch more history")
    return found


def files_before(workspace: Workspace, commit: str) -> Files:
    """What must lie over the disk to make it as it was at a commit. Submodules, links and denied files stay."""
    entries = {
        path: entry
        for path, entry in Change(workspace, commit).entries().items()
        if not (entry.submodule or path.endswith("/") or os.path.islink(workspace.full(path)))
        and workspace.guard.can_read(path)
    }
    files: Files = {path: None for path, entry in entries.items() if entry.status in ("added", "moved")}
    old = {path: entry for path, entry in entries.items() if entry.old and entry.old_mode != _LINK}
    before = blobs(workspace, (entry.old for entry in old.values()))
    for path, entry in old.items():
        with suppress(Denied):
            data = workspace.visible(path, before[entry.old])
            files[entry.moved_from or path] = File(data, int(entry.old_mode, 8) & 0o777)
    return files
