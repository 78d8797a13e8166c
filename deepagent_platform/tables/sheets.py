"""XLSX."""

import datetime
import io
import posixpath
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from xml.sax.saxutils import escape

import openpyxl
from defusedxml import ElementTree
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.utils import column_index_from_string, get_column_letter

from deepagent_platform.errors import ToolError, describe
from deepagent_platform.tables.table import Row, Table, extent, table_of
from deepagent_platform.util.text import as_text, one_line, some

MAX_UNPACKED_BYTES = 2**30
_LONGEST_CELL = 32_767
_OLD_OR_ENCRYPTED = b"\xd0\xcf\x11\xe0"
_ROW = re.compile(r"<((?:\w+:)?)row\b([^>]*?)(?:/>|>(.*?)</\1row>)", re.DOTALL)
_CELL = re.compile(r"<((?:\w+:)?)c\b([^>]*?)(?:/>|>(.*?)</\1c>)", re.DOTALL)
_PLACE = re.compile(r"""\br=["']([A-Z]*)(\d+)""")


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
    """A formula gives the value that was saved with it."""
    return table_of(_rows(_chosen(data, name, sheet), name), name)


def _legal(text: str) -> str:
    return ILLEGAL_CHARACTERS_RE.sub("\ufffd", text).replace("\ufffe", "").replace("\uffff", "")[:_LONGEST_CELL]


def write(rows: Iterable[list[Any]]) -> bytes:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def cell(value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        text = WriteOnlyCell(sheet, _legal(as_text(value)))
        text.data_type = "s"  # also where it starts as a formula does
        return text

    for row in rows:
        sheet.append([*map(cell, row)])
    book.save(output := io.BytesIO())
    return output.getvalue()


def extend(data: bytes, name: str, sheet: str | None, added: Mapping[int, list[Any]]) -> bytes:
    """The same workbook, with more cells in these rows.

    Only that sheet's XML is touched. Saving through openpyxl would lose charts, images and the values of formulas.
    """
    title, output = _chosen(data, name, sheet).title, io.BytesIO()
    with _as_a_workbook(name), zipfile.ZipFile(io.BytesIO(data)) as old:
        path = _path_of_sheet(old, title)
        with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as new:
            for entry in old.namelist():
                content = old.read(entry)
                new.writestr(entry, _extended(content.decode(), added).encode() if entry == path else content)
    return output.getvalue()


def _path_of_sheet(archive: zipfile.ZipFile, title: str) -> str:
    def targets(owner: str) -> dict[str, tuple[str, str]]:
        folder, name = posixpath.split(owner)
        relations = ElementTree.fromstring(archive.read(posixpath.join(folder, "_rels", f"{name}.rels")))
        return {
            each.attrib["Id"]: (
                each.attrib["Type"],
                posixpath.normpath(posixpath.join("/", folder, each.attrib["Target"]))[1:],
            )
            for each in relations
        }

    book = next(path for kind, path in targets("").values() if kind.endswith("/officeDocument"))
    sheet = next(
        each for each in ElementTree.fromstring(archive.read(book)).iterfind(".//{*}sheet") if each.get("name") == title
    )
    return targets(book)[next(value for key, value in sheet.attrib.items() if key.endswith("}id"))][1]


def _cells_in(row: str) -> Iterator[tuple[int, re.Match[str]]]:
    column = 0
    for cell in _CELL.finditer(row):
        place = _PLACE.search(cell[2])
        column = column_index_from_string(place[1]) if place else column + 1
        yield column, cell


def _extended(xml: str, added: Mapping[int, list[Any]]) -> str:
    width = max(
        (column for row in _ROW.finditer(xml) for column, cell in _cells_in(row[3] or "") if cell[3]), default=0
    )
    count, line = max(map(len, added.values())), 0

    def extended(row: re.Match[str]) -> str:
        nonlocal line
        prefix, attributes = row[1], row[2]
        place = _PLACE.search(attributes)
        line = int(place[2]) if place else line + 1
        if line not in added:
            return row[0]
        # Past the table there may be cells that have only a style.
        own = "".join(cell[0] for column, cell in _cells_in(row[3] or "") if column <= width)
        new = "".join(
            _cell(prefix, f"{get_column_letter(width + n)}{line}", value) for n, value in enumerate(added[line], 1)
        )
        return f"<{prefix}row{re.sub(r' spans=.[^ ]*', '', attributes)}>{own}{new}</{prefix}row>"

    xml = _ROW.sub(extended, xml)
    return re.sub(
        r'(<(?:\w+:)?dimension ref=")[^"]*', rf"\g<1>A1:{get_column_letter(width + count)}{line}", xml, count=1
    )


def _cell(prefix: str, place: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool | int | float):
        kind, number = ("b", int(value)) if isinstance(value, bool) else ("n", value)
        return f'<{prefix}c r="{place}" t="{kind}"><{prefix}v>{number}</{prefix}v></{prefix}c>'
    text = f'<{prefix}t xml:space="preserve">{escape(_legal(as_text(value)))}</{prefix}t>'
    return f'<{prefix}c r="{place}" t="inlineStr"><{prefix}is>{text}</{prefix}is></{prefix}c>'
