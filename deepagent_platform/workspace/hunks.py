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
                "follows": old[max(0, rows[0].old - 1) : rows[0].old],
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
    """In a file that has changed since, each hunk's lines must stand exactly once. Raises ToolError."""
    path = view.guard.resolve(edit["path"], writing=True)
    before = view.file(path)
    sides, is_same = text_lines(Change(before, None)), edit["base"] == (digest(before.data) if before else None)
    if edit["hunks"] is None or sides is None or not (is_same or edit["kind"] == "changed"):
        raise ToolError(f"{path} has changed since that edit, or is no text")
    if edit["kind"] == "deleted":
        return path, change_to(before, None)
    lines = sides[0]
    for hunk in reversed(edit["hunks"]):
        start = hunk["line"] - 1 if is_same else _only_place(hunk, lines, path)
        lines[start : start + len(hunk["old"])] = hunk["new"]
    return path, change_to(before, File("".join(lines).encode(), edit["mode"] & 0o777))


def _only_place(hunk: dict[str, Any], lines: list[str], path: str) -> int:
    above = [] if hunk["old"] else hunk["follows"]
    wanted = above + hunk["old"]
    places = [index for index in range(len(lines)) if lines[index : index + len(wanted)] == wanted]
    if len(places) != 1:
        raise ToolError(f"{path} has changed where that edit was made")
    return places[0] + len(above)
