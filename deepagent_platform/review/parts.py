"""A file, or what changed in it, as numbered lines in parts that fit a model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from deepagent_platform.errors import ToolError
from deepagent_platform.review.change import BadRequest, blobs
from deepagent_platform.util.text import lines_of
from deepagent_platform.workspace.diff import hunks
from deepagent_platform.workspace.disk import decode
from deepagent_platform.workspace.view import Workspace

_CONTEXT_LINES = 12


@dataclass
class _Row:
    number: int | None
    mark: str
    text: str


def old_text(workspace: Workspace, path: str, old: str, content: bytes | None = None) -> str | None:
    """The text of the git object `old`, whose `content` may be at hand. None if there is none, or it was no text."""
    if not old or workspace.guard.denies(path):
        return None
    try:
        return decode(workspace.visible(path, blobs(workspace, [old])[old] if content is None else content), path)
    except BadRequest:
        raise
    except ToolError:
        return None


def review_parts(workspace: Workspace, path: str, old: str, room: int) -> list[str]:
    is_deleted = bool(old) and not workspace.is_file(path)
    return parts_of(old_text(workspace, path, old), None if is_deleted else workspace.read(path, None), room)


def parts_of(before: str | None, after: str | None, room: int) -> list[str]:
    """Each of at most `room` bytes. None stands for no file."""
    rows: Iterable[_Row]
    if after is None:
        rows = (_Row(number, "-", line) for number, line in enumerate(lines_of(before or ""), 1))
    elif before is None:
        rows = (_Row(number, "", line) for number, line in enumerate(lines_of(after), 1))
    else:
        rows = _diff(lines_of(before), lines_of(after))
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


def _diff(old: list[str], new: list[str]) -> Iterator[_Row]:
    for index, hunk in enumerate(hunks(old, new, _CONTEXT_LINES)):
        if index:
            yield _Row(None, "", "...")
        for row in hunk:
            yield _Row(None, "-", old[row.old]) if row.mark == "-" else _Row(row.new + 1, row.mark, new[row.new])
