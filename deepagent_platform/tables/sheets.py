"""XLSX."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils import get_column_letter

from deepagent_platform.errors import ToolError, describe
from deepagent_platform.tables.sheet_columns import Parts, changed_parts, legal, with_values
from deepagent_platform.tables.sheet_xml import Area, SheetXml
from deepagent_platform.tables.table import Row, Table, Unsaved, extent, table_of, tidied
from deepagent_platform.util.text import as_text, one_line, some

MAX_UNPACKED_BYTES = 2**30
_DIGITS = 15  # that a spreadsheet keeps of a number
_OLD_OR_ENCRYPTED = b"\xd0\xcf\x11\xe0"


@contextmanager
def _as_a_workbook(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ToolError:
        raise
    except Exception as error:  # a damaged file makes openpyxl raise any kind
        raise ToolError(f"{name} cannot be read as a workbook ({one_line(describe(error), 200)})") from None


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        value = float(f"{value:.{_DIGITS}g}")
        return int(value) if value.is_integer() and abs(value) < 10**_DIGITS else value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return str(value) if isinstance(value, datetime.date | datetime.time | datetime.timedelta) else value


def _rows(sheet: Any, name: str) -> Iterator[Row]:
    sheet.reset_dimensions()  # many programs state them wrongly
    with _as_a_workbook(name):
        for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
            yield Row(line, [*map(_plain, values)], line, is_sparse=True)


def _chosen(data: bytes, name: str, sheet: str | None) -> Any:
    if data.startswith(_OLD_OR_ENCRYPTED):
        raise ToolError(f"{name} has a password, or is in the old .xls format; save it as a plain .xlsx")
    with _as_a_workbook(name):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ToolError(f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes")
        sheets = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets
    if sheet is None:
        chosen = [each for each in sheets if each.sheet_state == "visible" and any(map(extent, _rows(each, name)))]
    else:
        chosen = [each for each in sheets if each.title.strip().casefold() == sheet.strip().casefold()]
    if len(chosen) > 1 or (sheet is not None and not chosen):
        titles = [each.title for each in chosen or sheets]
        problem = "has several sheets" if chosen else f'has no sheet "{sheet}"'
        raise ToolError(f'{name} {problem}; choose from {some(titles, 20)}, as in "{name}#{titles[0]}"')
    return (chosen or sheets)[0]


def read(data: bytes, name: str, sheet: str | None) -> Table | None:
    """A formula gives the value that was saved with it, and totals and footnotes are no rows."""
    chosen = _chosen(data, name, sheet)
    with _as_a_workbook(name), zipfile.ZipFile(io.BytesIO(data)) as archive:
        xml = SheetXml(archive, chosen.title)
        merged, totals, unsaved = xml.merged(), xml.totals_rows(), set(xml.unsaved_formulas())
        last_filtered = xml.last_filtered_row()
    tall = [area for area in merged if area.left == area.right and area.top < area.bottom]
    rows = (row for row in _rows(chosen, name) if row.line not in totals)
    table = table_of(_as_shown(rows, tall, unsaved, name), name)
    for area in tall:
        if table and area.top <= table.header_line <= area.bottom:
            raise ToolError(f"{name}: the header is merged over rows {area.top} to {area.bottom}; make it one row")
    if table:
        table.left_out = sorted(totals)
        if last_filtered and len(table.header) > 2:
            table.rows = _without_footnotes(table.rows, last_filtered, table.left_out)
    return table


def _without_footnotes(rows: Iterator[Row], last_filtered: int, left_out: list[int]) -> Iterator[Row]:
    """A footnote is a lone first cell below the filter's range: one with a mark, or far longer than those above it."""
    longest = 0
    for row in rows:
        first = as_text(tidied(row.cells[0]))
        is_unlike = first.startswith(("*", "†", "※")) or len(first) > max(20, 2 * longest)
        if row.line > last_filtered and extent(row) == 1 and is_unlike:
            left_out.append(row.line)
        else:
            longest = max(longest, len(first))
            yield row


def _as_shown(rows: Iterator[Row], tall: list[Area], unsaved: set[tuple[int, int]], name: str) -> Iterator[Row]:
    """A cell that is merged over several rows holds for each of them."""
    starts = {(area.top, area.left): area.bottom for area in tall}
    above: dict[int, tuple[int, Any]] = {}
    for row in rows:
        for column, value in enumerate(row.cells if starts or unsaved else (), 1):
            if (row.line, column) in unsaved:
                row.cells[column - 1] = Unsaved(f"{name}: the formula in {get_column_letter(column)}{row.line}")
            if (row.line, column) in starts:
                above[column] = starts[row.line, column], value
        for column, (bottom, value) in above.items():
            if row.line <= bottom and extent(row):
                row.cells.extend([None] * (column - len(row.cells)))
                row.cells[column - 1] = row.cells[column - 1] or value
        yield row


def write(rows: Iterable[list[Any]]) -> bytes:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def cell(value: Any) -> Any:
        if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**_DIGITS):
            return value
        text = WriteOnlyCell(sheet, legal(as_text(value)))
        text.data_type = "s"  # also where it starts as a formula does
        return text

    for row in rows:
        sheet.append([*map(cell, row)])
    book.save(output := io.BytesIO())
    return output.getvalue()


def extend(data: bytes, name: str, sheet: str | None, added: Mapping[int, list[Any]]) -> bytes:
    """The same workbook, with more cells in these rows."""
    return _rewritten(data, name, sheet, lambda xml: changed_parts(xml, added))


def fill(data: bytes, name: str, sheet: str | None, cells: Mapping[int, Mapping[int, Any]]) -> bytes:
    """The same workbook, with these values at these places of these rows."""
    return _rewritten(data, name, sheet, lambda xml: {xml.path: with_values(xml.text, cells)})


def _rewritten(data: bytes, name: str, sheet: str | None, change: Callable[[SheetXml], Parts]) -> bytes:
    title, output = _chosen(data, name, sheet).title, io.BytesIO()
    with _as_a_workbook(name), zipfile.ZipFile(io.BytesIO(data)) as old:
        changed = change(SheetXml(old, title))
        with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as new:
            for entry in old.namelist():
                with new.open(entry, "w") as part:
                    part.writelines(map(str.encode, changed[entry]) if entry in changed else [old.read(entry)])
    return output.getvalue()
