"""A change to a file as plain data, which can be shown, stored, and made again on the same version."""

from typing import Any

from deepagent_platform.errors import ToolError
from deepagent_platform.events import USUAL_MODE
from deepagent_platform.store.layers import Change, File
from deepagent_platform.util.text import digest
from deepagent_platform.workspace.diff import hunks, text_lines, unified_diff
from deepagent_platform.workspace.view import Workspace
from deepagent_platform.workspace.writing import change_to


def as_data(path: str, change: Change) -> dict[str, Any]:
    before, after = change.before, change.after
    pieces = None
    if sides := text_lines(change):
        old, new = sides
        pieces = [
            {
                "line": rows[0].old + 1,
                "old": [old[row.old] for row in rows if row.mark == "-"],
                "new": [new[row.new] for row in rows if row.mark == "+"],
            }
            for rows in hunks(old, new, 0)
        ]
    return {
        "path": path,
        "kind": "deleted" if after is None else "changed" if before else "added",
        "patch": unified_diff(path, Change(before, after)),
        "base": digest(before.data) if before else None,
        "mode": after.mode if after else USUAL_MODE,
        "hunks": pieces,
    }


def from_data(edit: dict[str, Any], view: Workspace) -> tuple[str, Change]:
    """Raises ToolError unless the file is as it was."""
    path = view.guard.resolve(edit["path"], writing=True)
    before = view.file(path)
    sides = text_lines(Change(before, None))
    if edit["base"] != (digest(before.data) if before else None) or edit["hunks"] is None or sides is None:
        raise ToolError(f"{path} has changed since that edit, or is no text")
    if edit["kind"] == "deleted":
        return path, change_to(before, None)
    lines = sides[0]
    for hunk in reversed(edit["hunks"]):
        start = hunk["line"] - 1
        lines[start : start + len(hunk["old"])] = hunk["new"]
    return path, change_to(before, File("".join(lines).encode(), edit["mode"] & 0o777))
