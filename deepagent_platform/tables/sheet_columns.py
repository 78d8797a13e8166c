"""Adds columns to a sheet's XML. Saving through openpyxl would lose charts, images and the values of formulas."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from defusedxml import ElementTree
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.utils import get_column_letter

from deepagent_platform.tables.sheet_xml import FORMULA, PLACE, RANGE, ROW, SheetXml, area_of, cells_in
from deepagent_platform.util.text import as_text

_LONGEST_CELL = 32_767
_DIMENSION = re.compile(r'(<(?:\w+:)?dimension ref=")[^"]*?(\d*)(?=")')
_STYLE = re.compile(r' s="\d+"')
Parts = dict[str, Iterable[str]]
"""The new text of some parts of a workbook, by their paths."""


def legal(text: str) -> str:
    return ILLEGAL_CHARACTERS_RE.sub("\ufffd", text).replace("\ufffe", "").replace("\uffff", "")[:_LONGEST_CELL]


def changed_parts(sheet: SheetXml, added: Mapping[int, list[Any]]) -> Parts:
    """The first of the `added` rows is the header. A table or filter on it grows, as does the print area."""
    rows = (row[3] or "" for row in ROW.finditer(sheet.text))
    width = max((column for row in rows for column, cell in cells_in(row) if cell[3]), default=0)
    header = min(added)
    names = added[header]

    def widened(match: re.Match[str]) -> str:
        area = area_of(match[2])
        if area.right != width or area.top not in (header, header + 1):
            return match[0]
        return f"{match[1]}{match[2].partition(':')[0]}:{get_column_letter(width + len(names))}{area.bottom}"

    def outside_rows(xml: str) -> str:
        return RANGE.sub(widened, _DIMENSION.sub(dimension, xml))

    def dimension(match: re.Match[str]) -> str:
        return f"{match[1]}A1:{get_column_letter(width + len(names))}{max(int(match[2] or 0), max(added))}"

    parts: Parts = {sheet.path: _with_cells(sheet.text, added, width, outside_rows)}
    for path, table in sheet.tables.items():
        area = area_of(ElementTree.fromstring(table).attrib["ref"])
        if (area.top, area.right) == (header, width) and (longer := _with_table_columns(table, names)):
            parts[path] = [RANGE.sub(widened, longer)]
    print_area = rf'(_xlnm\.Print_Area"[^>]*localSheetId="{sheet.index}"[^>]*>[^<]*:\$){get_column_letter(width)}\b'
    parts[sheet.book_path] = [re.sub(print_area, rf"\g<1>{get_column_letter(width + len(names))}", sheet.book)]
    return parts


def _with_table_columns(xml: str, names: list[str]) -> str | None:
    """None where Excel would not take them."""
    table = ElementTree.fromstring(xml)
    columns = table.findall(".//{*}tableColumn")
    every = [name.casefold() for name in (*(each.attrib["name"] for each in columns), *names)]
    if table.get("tableType", "worksheet") != "worksheet" or len(set(every)) < len(every):
        return None
    if not all(name.isprintable() and len(name) < 256 for name in names):
        return None
    first = max(int(each.attrib["id"]) for each in columns) + 1

    def ending(match: re.Match[str]) -> str:
        new = (f'<{match[1]}tableColumn id="{n}" name={quoteattr(name)}/>' for n, name in enumerate(names, first))
        return "".join(new) + match[0]

    xml = re.sub(r'(tableColumns count=")\d+', rf"\g<1>{len(every)}", xml)
    return re.sub(r"</((?:\w+:)?)tableColumns>", ending, xml)


def _with_rows(
    xml: str,
    lines: Container[int],
    cells_of: Callable[[int, re.Match[str]], Iterable[str]],
    outside_rows: Callable[[str], str],
) -> Iterator[str]:
    """In pieces, so that a large sheet is not held twice."""
    line = position = 0
    for row in ROW.finditer(xml):
        prefix, attributes, text = row[1], row[2], row[0]
        place = PLACE.search(attributes)
        line = int(place[2]) if place else line + 1
        if line in lines:
            cells = "".join(cells_of(line, row))
            text = f"<{prefix}row{re.sub(r' spans=.[^ ]*', '', attributes)}>{cells}</{prefix}row>"
        yield outside_rows(xml[position : row.start()]) + text
        position = row.end()
    yield outside_rows(xml[position:])


def _with_cells(
    xml: str, added: Mapping[int, list[Any]], width: int, outside_rows: Callable[[str], str]
) -> Iterator[str]:
    header = min(added)

    def cells_of(line: int, row: re.Match[str]) -> Iterator[str]:
        # Past the table there may be cells that have only a style.
        own = [cell for column, cell in cells_in(row[3] or "") if column <= width]
        like = own[-1] if line == header else None
        yield from (cell[0] for cell in own)
        for column, value in enumerate(added[line], width + 1):
            yield _cell(row[1], column, line, like, value)

    return _with_rows(xml, added, cells_of, outside_rows)


def with_values(xml: str, cells: Mapping[int, Mapping[int, Any]]) -> Iterator[str]:
    """`cells` has them by row, and by their place in it from 0. A cell keeps its style, and a formula stays."""

    def cells_of(line: int, row: re.Match[str]) -> Iterator[str]:
        own = dict(cells_in(row[3] or ""))
        for column in sorted({*own, *(index + 1 for index in cells[line])}):
            old = own.get(column)
            if old and (column - 1 not in cells[line] or FORMULA.search(old[0])):
                yield old[0]
            else:
                yield _cell(row[1], column, line, old, cells[line][column - 1])

    return _with_rows(xml, cells, cells_of, str)


def _cell(prefix: str, column: int, line: int, like: re.Match[str] | None, value: Any) -> str:
    """It takes the style of the cell `like`."""
    if value is None:
        return ""
    style = like and _STYLE.search(like[2])
    attributes = f'r="{get_column_letter(column)}{line}"{style[0] if style else ""}'
    if isinstance(value, bool | int | float):
        kind, number = ("b", int(value)) if isinstance(value, bool) else ("n", value)
        return f'<{prefix}c {attributes} t="{kind}"><{prefix}v>{number}</{prefix}v></{prefix}c>'
    text = f'<{prefix}t xml:space="preserve">{escape(legal(as_text(value)))}</{prefix}t>'
    return f'<{prefix}c {attributes} t="inlineStr"><{prefix}is>{text}</{prefix}is></{prefix}c>'
