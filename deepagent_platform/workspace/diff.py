"""Compares two texts line by line."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from deepagent_platform.store.layers import Change, File
from deepagent_platform.util.text import to_json
from deepagent_platform.workspace.private_keys import PLACEHOLDER

# The exact method takes a bit of memory for each pair of lines.
_MOST_PAIRS = 10**9
_CONTEXT_LINES = 3
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class Row(NamedTuple):
    """A line of a diff, and how many lines of the old and of the new text come before it."""

    mark: Literal[" ", "-", "+"]
    old: int
    new: int


def matching_lines(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """The index in each text of every line that stays, in order."""
    from rapidfuzz.distance import Indel, Levenshtein

    # A line that only one side has cannot stay, and most edits leave little else to compare.
    codes = {line: code for code, line in enumerate(set(old) & set(new))}
    old_shared = [index for index, line in enumerate(old) if line in codes]
    new_shared = [index for index, line in enumerate(new) if line in codes]
    left, right = [codes[old[index]] for index in old_shared], [codes[new[index]] for index in new_shared]
    if len(left) * len(right) <= _MOST_PAIRS:
        edits = Indel.editops(left, right)
    else:
        edits = Levenshtein.editops(left, right, score_hint=64)
    return [
        (old_shared[block.a + step], new_shared[block.b + step])
        for block in edits.as_matching_blocks()
        for step in range(block.size)
    ]


def _rows(old: Sequence[str], new: Sequence[str]) -> Iterator[Row]:
    old_done = new_done = 0
    for old_index, new_index in [*matching_lines(old, new), (len(old), len(new))]:
        yield from (Row("-", index, new_done) for index in range(old_done, old_index))
        yield from (Row("+", old_index, index) for index in range(new_done, new_index))
        if old_index < len(old):
            yield Row(" ", old_index, new_index)
        old_done, new_done = old_index + 1, new_index + 1


def hunks(old: Sequence[str], new: Sequence[str], context: int) -> list[list[Row]]:
    """Each run of changed lines, with `context` lines around it."""
    rows = list(_rows(old, new))
    ranges: list[list[int]] = []
    for index, row in enumerate(rows):
        if row.mark == " ":
            continue
        if not ranges or index - context > ranges[-1][1]:
            ranges.append([max(0, index - context), 0])
        ranges[-1][1] = index + context + 1
    return [rows[start:end] for start, end in ranges]


def text_lines(change: Change) -> tuple[list[str], list[str]] | None:
    """Of the old version and the new. None unless both are text."""
    old, new = (file.text if file else "" for file in (change.before, change.after))
    return None if old is None or new is None else (_LINE.findall(old), _LINE.findall(new))


def lines_changed(change: Change) -> tuple[int, int] | None:
    """How many lines were added, and how many removed."""
    if (sides := text_lines(change)) is None:
        return None
    kept = len(matching_lines(*sides))
    return len(sides[1]) - kept, len(sides[0]) - kept


def _git_mode(file: File) -> str:
    return "100755" if file.mode & 0o100 else "100644"


def _header(path: str, change: Change) -> list[str]:
    before, after = change.before, change.after
    lines = [f"diff --git {_quoted(f'a/{change.moved_from or path}')} {_quoted(f'b/{path}')}\n"]
    if after and not before:
        lines.append(f"new file mode {_git_mode(after)}\n")
    if before and not after:
        lines.append(f"deleted file mode {_git_mode(before)}\n")
    if before and after and _git_mode(before) != _git_mode(after):
        lines += [f"old mode {_git_mode(before)}\n", f"new mode {_git_mode(after)}\n"]
    if change.moved_from:
        lines += [f"rename from {_quoted(change.moved_from)}\n", f"rename to {_quoted(path)}\n"]
    return lines


def unified_diff(path: str, change: Change) -> str:
    """A patch that `git apply` takes, except that a binary file is only named."""
    lines, sides = _header(path, change), text_lines(change)
    old_data, new_data = (file.data if file else b"" for file in (change.before, change.after))
    if old_data == new_data:
        return "".join(lines) if len(lines) > 1 else ""
    old_name = _quoted(f"a/{change.moved_from or path}") if change.before else "/dev/null"
    new_name = _quoted(f"b/{path}") if change.after else "/dev/null"
    if sides is None:
        return "".join([*lines, f"Binary files {old_name} and {new_name} differ\n"])
    old, new = sides
    lines += [f"--- {old_name}\n", f"+++ {new_name}\n"]
    for whole in hunks(old, new, _CONTEXT_LINES):
        hunk = _without_hidden_context(whole, new)
        old_range = _range(hunk[0].old, sum(row.mark != "+" for row in hunk))
        new_range = _range(hunk[0].new, sum(row.mark != "-" for row in hunk))
        lines.append(f"@@ -{old_range} +{new_range} @@\n")
        for row in hunk:
            line = row.mark + (old[row.old] if row.mark == "-" else new[row.new])
            lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    return "".join(lines)


def _without_hidden_context(hunk: list[Row], new: list[str]) -> list[Row]:
    """A private key's placeholders are not what the file holds, so git would not find them."""
    changed = [index for index, row in enumerate(hunk) if row.mark != " "]
    hidden = [index for index, row in enumerate(hunk) if row.mark == " " and PLACEHOLDER.search(new[row.new])]
    start = max((index + 1 for index in hidden if index < changed[0]), default=0)
    end = min((index for index in hidden if index > changed[-1]), default=len(hunk))
    return hunk[start:end]


def _range(start: int, length: int) -> str:
    return f"{start + 1 if length else start},{length}"


def _quoted(path: str) -> str:
    return to_json(path) if re.search(r'[\x00-\x1f"\\]', path) else path
