"""CSV and TSV."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from deepagent_platform.errors import ToolError
from deepagent_platform.tables.table import SAMPLE_ROWS, Row, Table, extent, table_of
from deepagent_platform.util.text import as_text

_SEPARATORS = "\t;|,"
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_DECLARED = re.compile(r'\s*"?sep=(.)[^\r\n]*', re.IGNORECASE)
_STARTS_A_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20](?!\d*\.?\d+$)|\s*[=@]|[\t\r]")


def read(text: str, name: str) -> Table | None:
    separator = separator_of(text, name)
    table = table_of(_rows(text, separator, name), name, f'quote cells that hold "{separator}", ')
    if table and len(table.header) == 1:
        sample = list(itertools.islice(table.rows, SAMPLE_ROWS))
        if len(sample) > 1 and any(all(mark in row.cells[0] for row in sample) for mark in ";\t"):
            raise ToolError(f"{name}:{table.header_line}: this line is not the header of the table below it; remove it")
        table.rows = itertools.chain(sample, table.rows)
    return table


def _rows(text: str, separator: str, name: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    declared = _DECLARED.match(text)
    lines = (match[0] for match in _LINE.finditer(text))
    if declared:
        lines = ("\n" if match.start() < declared.end() else match[0] for match in _LINE.finditer(text))
    # A space after the separator is kept, unless a quote follows it.
    is_spaced = bool(re.search(f'{re.escape(separator)} +"[^"]*"({re.escape(separator)}|\\r|\\n|$)', text[:100_000]))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=is_spaced, strict=True)
    start = 1
    try:
        for cells in reader:
            yield Row(start, cells, reader.line_num)
            start = reader.line_num + 1
    except csv.Error as error:
        raise ToolError(f"{name}:{start}: not valid CSV: {error}; check the quotes") from None


def _widths(text: str, separator: str) -> list[int]:
    try:
        rows = itertools.islice(filter(extent, _rows(text, separator, "")), SAMPLE_ROWS)
        return [len(row.cells) for row in rows]
    except ToolError:
        return []


def separator_of(text: str, name: str) -> str:
    """The one mark in the header that also splits the rows below it evenly."""
    if declared := _DECLARED.match(text):
        return declared[1]
    first_line = next((match[0] for match in _LINE.finditer(text) if match[0].strip()), "")
    unquoted = re.sub(r'"[^"]*"', "", first_line)
    widths = {mark: _widths(text, mark) for mark in _SEPARATORS if mark in text[:100_000]}
    fit = {mark: own.count(own[0]) / len(own) if own else 0 for mark, own in widths.items() if mark in unquoted}
    if max(fit.values(), default=0) <= 0.5 and (below := _below_a_title(text, widths)):
        return below
    best = [mark for mark in fit if fit[mark] == max(fit.values())] or [","]
    # Nobody types a tab inside a title, and a mark with a space after it is punctuation.
    if best[0] == "\t":
        return "\t"
    best = [mark for mark in best if unquoted.count(mark) > unquoted.count(f"{mark} ")] or best
    if len(best) > 1:
        raise ToolError(
            f'{name}: both "{best[0]}" and "{best[1]}" could separate its columns; '
            f'say which in a first line, such as "sep={best[0]}"'
        )
    return best[0]


def _below_a_title(text: str, widths: Mapping[str, list[int]]) -> str | None:
    """The mark that makes the most rows an even table with a header of its own."""
    usual = {mark: Counter(width for width in own if width > 1).most_common(1) for mark, own in widths.items()}
    for mark in sorted(filter(usual.get, usual), key=lambda mark: -usual[mark][0][1]):
        try:
            if (table := table_of(_rows(text, mark, ""), "")) and table.has_title:
                return mark
        except ToolError:
            continue
    return None


def cell(value: Any, separator: str) -> str:
    """A value that did not come from a file of this kind, such that no spreadsheet takes it for a formula."""
    text = "" if value is None else as_text(value)
    if isinstance(value, str) and _STARTS_A_FORMULA.match(text):
        text = f"'{text}"
    return _quoted(text, separator)


def _quoted(text: str, separator: str) -> str:
    # Also for the other separators, in case the file is opened with one of those.
    needs_quotes = any(mark in text for mark in f'"\r\n{_SEPARATORS}{separator}')
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def write(rows: Iterable[tuple[list[str], list[Any]]], separator: str) -> str:
    """Each row is the cells that come from a file of this kind, which stay as they are, and then other values."""
    lines = (
        [*(_quoted(text, separator) for text in own), *(cell(each, separator) for each in new)] for own, new in rows
    )
    return "".join(separator.join(cells) + "\n" for cells in lines)


def extend(text: str, name: str, added: Mapping[int, list[Any]], *, cuts_off: bool) -> str:
    """The same text, with more cells at the end of the rows that start on these lines."""
    separator, lines = separator_of(text, name), _LINE.findall(text)
    rows = [(row.line, len(row.cells), row.last_line) for row in _rows(text, separator, name) if row.line in added]
    width = max(size for _, size, _ in rows)
    for line, size, last in rows:
        own = lines[last - 1].rstrip("\r\n")
        cells = [""] * (width - size) + [cell(value, separator) for value in added[line]]
        lines[last - 1] = separator.join([own, *cells]) + lines[last - 1][len(own) :]
    return "".join(lines[: rows[-1][2]] if cuts_off else lines)


def fill(text: str, name: str, cells: Mapping[int, Mapping[int, Any]]) -> str:
    """The same text, with these values at these places of the rows that start on these lines. No line is added."""
    separator, lines = separator_of(text, name), _LINE.findall(text)
    mark = re.escape(separator)
    as_written = re.compile(f'{mark}( *"(?:[^"]|"")*"(?={mark}|\\Z)|[^{mark}]*)')
    for row in _rows(text, separator, name):
        if given := cells.get(row.line):
            whole = "".join(lines[row.line - 1 : row.last_line])
            own = whole.rstrip("\r\n")
            written = as_written.findall(separator + own)
            if len(written) != len(row.cells):  # quotes after a space that the reader took for text
                written = [_quoted(each, separator) for each in row.cells]
            written += [""] * (max(given) + 1 - len(written))
            for index, value in given.items():
                written[index] = cell(" ".join(value.splitlines()) if isinstance(value, str) else value, separator)
            lines[row.line - 1 : row.last_line] = [""] * (row.last_line - row.line + 1)
            lines[row.line - 1] = separator.join(written) + whole[len(own) :]
    return "".join(lines)
