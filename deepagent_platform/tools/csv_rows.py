"""Reads a CSV table as people save it."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from deepagent_platform.errors import ToolError
from deepagent_platform.util.text import one_line, to_json

_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 200
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
Row = tuple[int, list[str]]


def csv_rows(text: str, name: str) -> Iterator[tuple[int, str]]:
    """Each row under the header as a JSON object, with the number of its first line."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if declared := re.match(r"(\s*)sep=(.).*", text, re.IGNORECASE):
        separator, text = declared[2], declared[1] + text[declared.end() :]
    else:
        separator = _separator(text, name)
    rows = _rows(text, separator, name)
    if (first := next(rows, None)) is None:
        return
    header_line, header = first[0], _header(first, name)
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    if len(header) == 1 and len(sample) > 1 and any(all(mark in row[0] for _, row in sample) for mark in ";\t"):
        raise ToolError(f"{name}:{header_line}: this line is not the header of the table below it; remove it")
    for number, cells in itertools.chain(sample, rows):
        if any(cells[len(header) :]):
            raise ToolError(
                f"{name}:{number}: this row has {len(cells)} cells, but the header on line {header_line} "
                f'("{one_line(separator.join(header), 60)}") has {len(header)}; quote cells that hold "{separator}", '
                "and remove any title above the header"
            )
        if cells != header:
            yield number, to_json(dict(zip(header, cells, strict=False)))


def _rows(text: str, separator: str, name: str) -> Iterator[Row]:
    lines = (match[0] for match in _LINE.finditer(text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield start, [cell.strip().replace("\r\n", "\n") for cell in cells]
            start = reader.line_num + 1
    except csv.Error as error:
        raise ToolError(f"{name}:{start}: not valid CSV: {error}; check the quotes") from None


def _header(row: Row, name: str) -> list[str]:
    line, titles = row[0], list(row[1])
    while not titles[-1]:
        titles.pop()
    titles = [title or f"column {number}" for number, title in enumerate(titles, 1)]
    if repeated := [title for title, times in Counter(titles).items() if times > 1]:
        raise ToolError(f'{name}:{line}: two columns are named "{repeated[0]}"; rename one')
    return titles


def _separator(text: str, name: str) -> str:
    """The one mark in the header that also splits the rows below it evenly."""
    header = next((match[0] for match in _LINE.finditer(text) if match[0].strip()), "")
    unquoted = re.sub(r'"[^"]*"', "", header)
    marks = [mark for mark in _SEPARATORS if mark in unquoted]
    if len(marks) < 2:
        return marks[0] if marks else ","
    fit = {mark: _share_of_even_rows(text, mark) for mark in marks}
    best = [mark for mark in marks if fit[mark] == max(fit.values())]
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


def _share_of_even_rows(text: str, separator: str) -> float:
    try:
        widths = [len(cells) for _, cells in itertools.islice(_rows(text, separator, ""), _SAMPLE_ROWS)]
    except ToolError:
        return 0
    return widths.count(widths[0]) / len(widths) if widths else 0
