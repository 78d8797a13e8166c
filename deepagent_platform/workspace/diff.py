"""Compares two texts line by line."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from deepagent_platform.util.text import to_json
from deepagent_platform.workspace.private_keys import PLACEHOLDER

# The exact method takes a bit of memory for each pair of lines.
_MOST_PAIRS = 10**9
_CONTEXT_LINES = 3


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


def unified_diff(path: str, before: str | None, after: str) -> str:
    """A patch that `git apply` takes. `before` is None for a new file."""
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before or "", after))
    old_name, new_name = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    lines = [f"diff --git {old_name} {new_name}\n"]
    if before is None:
        lines.append("new file mode 100644\n")
        old_name = "/dev/null"
    if old or new:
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
