"""What every format is read into, and how the header is found among the first rows."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from deepagent_platform.errors import ToolError
from deepagent_platform.util.text import as_text, one_line

SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 20
_LONGEST_NAME = 80
_NUMBER = re.compile(r"[-+$€£(]*\d[\d.,:/ T-]*[%)]?")


class Row(NamedTuple):
    """Cells as the file has them, with the first and last line that they stand on."""

    line: int
    cells: list[Any]
    last_line: int
    is_sparse: bool = False
    """Its format leaves out the empty cells at its end."""


@dataclass(frozen=True)
class Unsaved:
    """A formula with no value, as a program that does not calculate saves it."""

    place: str


def require_values(cells: Iterable[Any]) -> None:
    for cell in cells:
        if isinstance(cell, Unsaved):
            raise ToolError(f"{cell.place} has no saved value; open the file in a spreadsheet program, and save it")


@dataclass
class Table:
    name: str
    header: list[str]
    header_line: int
    rows: Iterator[Row]
    """Those below the header that are not empty."""
    has_title: bool = False
    left_out: list[int] = field(default_factory=list)
    """The lines of totals and footnotes, as far as the rows have been read."""

    def record(self, row: Row) -> dict[str, Any]:
        """As a model gets it."""
        cells = row.cells + [None] * len(self.header) if row.is_sparse else row.cells
        return dict(zip(self.header, map(tidied, cells), strict=False))


def tidied(cell: Any) -> Any:
    return cell.strip().replace("\r\n", "\n") if isinstance(cell, str) else "" if cell is None else cell


def extent(row: Row) -> int:
    """How many cells it has up to its last that is filled."""
    return next((len(row.cells) - index for index, cell in enumerate(reversed(row.cells)) if tidied(cell) != ""), 0)


def _filled(row: Row) -> list[str]:
    return [text for cell in row.cells if (text := as_text(tidied(cell)))]


def _header_index(sample: list[Row]) -> int:
    """Rows are passed over as a title only if they are far narrower than the table, and a header plainly follows."""
    width = max(map(extent, sample))
    index = next((index for index, row in enumerate(sample[:_MOST_TITLE_ROWS]) if len(_filled(row)) * 2 > width), 0)
    above, header, below = sample[:index], sample[index], sample[index + 1 :]
    names = _filled(header)
    if not (above and below) or len(set(names)) < len(names):
        return 0
    if any(len(name) > _LONGEST_NAME or _NUMBER.fullmatch(name) for name in names):
        return 0
    if extent(sample[0]) >= width and len(_filled(sample[0])) > 1:
        return 0
    # Else it could be one column of texts with the separator in them.
    is_even = sum(row.is_sparse or len(row.cells) >= len(header.cells) for row in below) >= 0.9 * len(below)
    is_set_apart = (
        header.line > above[-1].last_line + 1
        or header.is_sparse
        or len(above[0].cells) >= width
        or " " in _filled(above[0])[0]
    )
    has_numbers = any(_NUMBER.fullmatch(text) for row in below for text in _filled(row))
    is_prose = any(isinstance(cell, str) and cell.startswith(" ") for cell in header.cells) and not has_numbers
    return index if is_even and (is_set_apart or has_numbers) and not is_prose else 0


def table_of(rows: Iterable[Row], name: str, advice: str = "") -> Table | None:
    """None if there are no rows. `advice` is for a row that is wider than the header. Raises ToolError."""
    filled = (row for row in rows if extent(row))
    if not (sample := list(itertools.islice(filled, SAMPLE_ROWS))):
        return None
    index = _header_index(sample)
    first = sample[index]
    require_values(first.cells)
    header = [
        as_text(tidied(cell)) or f"column {number}" for number, cell in enumerate(first.cells[: extent(first)], 1)
    ]
    if repeated := [title for title, times in Counter(header).items() if times > 1]:
        raise ToolError(f'{name}:{first.line}: two columns are named "{repeated[0]}"; rename one')
    names = _filled(first)

    def below() -> Iterator[Row]:
        for row in itertools.chain(sample[index + 1 :], filled):
            if len(row.cells) > len(header) and extent(row) > len(header):
                raise ToolError(
                    f"{name}:{row.line}: this row has {extent(row)} cells, but the header on line {first.line} "
                    f'("{one_line(", ".join(header), 60)}") has {len(header)}; {advice}name every column, '
                    "and remove any title above the header"
                )
            if len(names) < 2 or tidied(row.cells[0]) != tidied(first.cells[0]) or _filled(row) != names:
                yield row

    return Table(name, header, first.line, below(), has_title=index > 0)
