"""Changes a file's text, keeping what a model cannot see: its byte order mark and its line endings."""

import re
from collections import Counter

from deepagent_platform.errors import ToolError
from deepagent_platform.util.text import count
from deepagent_platform.workspace.diff import matching_lines
from deepagent_platform.workspace.disk import MAX_FILE_BYTES

_MARK = "\ufeff"
_ENDING = re.compile(r"(\r\n|\n|\r)")


def rewrite(before: str, content: str) -> str:
    """`content` as the new text of a file that held `before`."""
    mark = _MARK if before.startswith(_MARK) or content.startswith(_MARK) else ""
    old, new = before.removeprefix(_MARK), content.removeprefix(_MARK)
    return mark + _with_endings_of(old, new, _usual_ending(old))


def replace(before: str, old: str, new: str, *, everywhere: bool) -> tuple[str, int]:
    """The new text, and how often `old` was there, with whichever line endings. Raises ToolError."""
    any_ending = r"(?:\r\n|(?<!\r)\n|\r(?!\n))"
    pattern = re.compile(any_ending.join(map(re.escape, re.split(r"\r?\n", old))))
    first = pattern.search(before) if old else None
    if first is None:
        raise ToolError("old_string is not in the file; read it again and copy the text exactly")
    if not everywhere and pattern.search(before, first.start() + 1):
        times = count(max(2, len(pattern.findall(before))), "time")
        raise ToolError(f"old_string occurs {times}; include more of its surroundings, or set replace_all")
    if len(before) + len(pattern.findall(before)) * (len(new) - len(old)) > MAX_FILE_BYTES:
        raise ToolError(f"the content is past the limit of {MAX_FILE_BYTES:,} bytes")
    usual = _usual_ending(before)
    # An edit that spells out a carriage return is about the endings themselves.
    return pattern.subn(lambda match: new if "\r" in old else _with_endings_of(match[0], new, usual), before)


def _usual_ending(text: str) -> str:
    crlf = text.count("\r\n")
    counts = Counter({"\n": text.count("\n") - crlf, "\r\n": crlf})
    # Beside other endings, a lone carriage return is more likely part of a line.
    return "\r" if "\r" in text and "\n" not in text else counts.most_common(1)[0][0]


def _with_endings_of(old: str, new: str, usual: str) -> str:
    """A line that stays keeps its ending, and any other that ends in a plain line feed gets the usual one."""
    if usual == "\n" and "\r" not in old:
        return new
    old_parts, new_parts = _ENDING.split(old), _ENDING.split(new)
    old_endings, new_lines = old_parts[1::2], new_parts[0:-1:2]
    kept = {}
    if set(old_endings) - {usual}:
        pairs = matching_lines(old_parts[0:-1:2], new_lines)
        kept = {new_index: old_endings[old_index] for old_index, new_index in pairs}
        # A line that was changed in place keeps its ending too.
        if len(old_endings) == len(new_lines) and all(old_index == new_index for old_index, new_index in pairs):
            kept = dict(enumerate(old_endings))
    new_parts[1::2] = [
        kept.get(index, usual) if ending == "\n" else ending for index, ending in enumerate(new_parts[1::2])
    ]
    return "".join(new_parts)
