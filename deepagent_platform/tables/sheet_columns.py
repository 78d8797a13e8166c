"""Adds columns to a sheet's XML. Saving through openpyxl would lose charts, images and the values of formulas."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from defusedxml import ElementTree
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.utils import get_column_letter

from deepagent_platform.tables.sheet_xml import PLACE, ROW, SheetXml, area_of, cells_in
from deepagent_platform.util.text import as_text

_LONGEST_CELL = 32_767
_DIMENSION = re.compile(r'(<(?:\w+:)?dimension ref=")[^"]*?(\d*)(?=")')
_RANGE = re.compile(r'(<(?:\w+:)?(?:table|autoFilter|sortState)\b[^>]*?\bref=")([A-Z]+\d+:[A-Z]+\d+)')


def legal(text: str) -> str:
    return ILLEGAL_CHARACTERS_RE.sub("\ufffd", text).replace("\ufffe", "").replace("\uffff", "")[:_LONGEST_CELL]


def changed_parts(sheet: SheetXml, added: Mapping[int, list[Any]]) -> dict[str, Iterable[str]]:
    """The first of the `added` rows is the header. A table or filter on it grows, so that a sort keeps rows whole."""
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
        return _RANGE.sub(widened, _DIMENSION.sub(dimension, xml))

    def dimension(match: re.Match[str]) -> str:
        return f"{match[1]}A1:{get_column_letter(width + len(names))}{max(int(match[2] or 0), max(added))}"

    parts: dict[str, Iterable[str]] = {sheet.path: _with_cells(sheet.text, added, width, outside_rows)}
    for path, table in sheet.tables.items():
        area = area_of(ElementTree.fromstring(table).attrib["ref"])
        if (area.top, area.right) == (header, width) and (longer := _with_table_columns(table, names)):
            parts[path] = [_RANGE.sub(widened, longer)]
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


def _with_cells(
    xml: str, added: Mapping[int, list[Any]], width: int, outside_rows: Callable[[str], str]
) -> Iterator[str]:
    """In pieces, so that a large sheet is not held twice."""
    header, line, position = min(added), 0, 0

    def extended(row: re.Match[str]) -> str:
        nonlocal line
        prefix, attributes = row[1], row[2]
        place = PLACE.search(attributes)
        line = int(place[2]) if place else line + 1
        if line not in added:
            return row[0]
        # Past the table there may be cells that have only a style.
        own = [cell for column, cell in cells_in(row[3] or "") if column <= width]
        style = re.search(r' s="\d+"', own[-1][2]) if line == header else None
        new = (
            _cell(prefix, f'r="{get_column_letter(width + n)}{line}"{style[0] if style else ""}', value)
            for n, value in enumerate(added[line], 1)
        )
        cells = "".join([*(cell[0] for cell in own), *new])
        return f"<{prefix}row{re.sub(r' spans=.[^ ]*', '', attributes)}>{cells}</{prefix}row>"

    for row in ROW.finditer(xml):
        yield outside_rows(xml[position : row.start()]) + extended(row)
        position = row.end()
    yield outside_rows(xml[position:])


def _cell(prefix: str, attributes: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool | int | float):
        kind, number = ("b", int(value)) if isinstance(value, bool) else ("n", value)
        return f'<{prefix}c {attributes} t="{kind}"><{prefix}v>{number}</{prefix}v></{prefix}c>'
    text = f'<{prefix}t xml:space="preserve">{escape(legal(as_text(value)))}</{prefix}t>'
    return f'<{prefix}c {attributes} t="inlineStr"><{prefix}is>{text}</{prefix}is></{prefix}c>'
