"""Finds a finding's place in a pull request's diff, which is the only place where GitHub takes a comment."""

import re
from dataclasses import dataclass
from typing import Any

from deepagent_platform.review.result import Finding, Hunk
from deepagent_platform.util.text import lines_of

_HEADER = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_LONGEST_SUGGESTION = 40
# The reviewed checkout may be a merge, or have other work, so the same line may lie elsewhere in the pull request.
_FARTHEST_SHIFT = 200


@dataclass(frozen=True)
class Row:
    side: str
    line: int
    text: str
    hunk: int


@dataclass(frozen=True)
class Position:
    fields: dict[str, Any]
    """As a review comment has them."""
    suggestion: str | None = None


def rows_of(patch: str) -> list[Row]:
    rows = []
    old = new = hunk = 0
    for line in lines_of(patch):
        if header := _HEADER.match(line):
            old, new, hunk = int(header[1]), int(header[2]), hunk + 1
        elif line.startswith("-"):
            rows.append(Row("LEFT", old, line[1:], hunk))
            old += 1
        elif not line.startswith("\\"):
            rows.append(Row("RIGHT", new, line[1:], hunk))
            old, new = old + (not line.startswith("+")), new + 1
    return rows


def position(finding: Finding, rows: list[Row], *, is_same_commit: bool) -> Position | None:
    side = "LEFT" if finding.is_removed else "RIGHT"
    reach = 0 if is_same_commit and not finding.is_removed else _FARTHEST_SHIFT
    for offset, wanted in enumerate(lines_of(finding.evidence)):
        line = finding.line + offset
        same = [row for row in rows if row.side == side and wanted.strip() and wanted.strip() in row.text]
        if same and abs((row := min(same, key=lambda row: abs(row.line - line))).line - line) <= reach:
            return _with_suggestion(finding, row, row.line - line, rows) or Position({"line": row.line, "side": side})
    return None


def _with_suggestion(finding: Finding, at: Row, shift: int, rows: list[Row]) -> Position | None:
    """If the whole fix lies beside the finding, in lines that the diff shows."""
    edits = finding.fix.edits if finding.fix and finding.fix.kept else []
    if at.side != "RIGHT" or [edit.path for edit in edits] != [finding.file] or not (hunks := edits[0].hunks):
        return None
    shown = {row.line: row.text for row in rows if (row.side, row.hunk) == ("RIGHT", at.hunk)}
    hunks = [Hunk(hunk.line + shift, lines_of("".join(hunk.old)), lines_of("".join(hunk.new))) for hunk in hunks]
    first = min(at.line, hunks[0].line)
    last = max(at.line, hunks[-1].line + len(hunks[-1].old) - 1)
    if last - first >= _LONGEST_SUGGESTION or not all(line in shown for line in range(first, last + 1)):
        return None
    lines = [shown[line] for line in range(first, last + 1)]
    for hunk in reversed(hunks):
        start = hunk.line - first
        if lines[start : start + len(hunk.old)] != hunk.old:
            return None
        lines[start : start + len(hunk.old)] = hunk.new
    span = {"start_line": first, "start_side": "RIGHT"} if first < last else {}
    return Position({"line": last, "side": "RIGHT", **span}, "".join(f"{line}\n" for line in lines))
