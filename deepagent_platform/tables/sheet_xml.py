"""What a workbook's XML says of one sheet, beyond the values that openpyxl streams."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

from defusedxml import ElementTree
from openpyxl.utils import column_index_from_string, range_boundaries

ROW = re.compile(r"<((?:\w+:)?)row\b([^>]*?)(?:/>|>(.*?)</\1row>)", re.DOTALL)
PLACE = re.compile(r"""\br=["']([A-Z]*)(\d+)""")
_CELL = re.compile(r"<((?:\w+:)?)c\b([^>]*?)(?:/>|>(.*?)</\1c>)", re.DOTALL)
_MERGED = re.compile(r"""mergeCell ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
FORMULA = re.compile(r"<(?:\w+:)?f[ />]")
RANGE = re.compile(r'(<(?:\w+:)?(?:table|autoFilter|sortState)\b[^>]*?\bref=")([A-Z]+\d+:[A-Z]+\d+)')
_FORMULA_TEXT = re.compile(r"<(?:\w+:)?f\b[^>]*>([^<]*)")
_REFERENCE = re.compile(r"(!?)\$?\b([A-Z]{1,3})\$?(\d+)\b(?!\()")
_VALUE = re.compile(r"<(?:\w+:)?v>[^<]")


class Area(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def area_of(reference: str) -> Area:
    return Area(*(side or 0 for side in range_boundaries(reference)))


def cells_in(row: str) -> Iterator[tuple[int, re.Match[str]]]:
    column = 0
    for cell in _CELL.finditer(row):
        place = PLACE.search(cell[2])
        column = column_index_from_string(place[1]) if place else column + 1
        yield column, cell


def _row_of_a_total(cell: re.Match[str]) -> int | None:
    """Its row, if its formula takes several cells, all above it in its own column."""
    place, formula = PLACE.search(cell[2]), _FORMULA_TEXT.search(cell[3])
    if not (place and formula) or len(references := _REFERENCE.findall(formula[1])) < 2:
        return None
    is_above = all(not sheet and column == place[1] and int(row) < int(place[2]) for sheet, column, row in references)
    return int(place[2]) if is_above else None


def _relations(archive: zipfile.ZipFile, owner: str, kind: str) -> dict[str, str]:
    """The paths of the parts of one kind that a part refers to, by id."""
    folder, name = posixpath.split(owner)
    path = posixpath.join(folder, "_rels", f"{name}.rels")
    if path not in archive.namelist():
        return {}
    return {
        each.attrib["Id"]: posixpath.normpath(posixpath.join("/", folder, each.attrib["Target"]))[1:]
        for each in ElementTree.fromstring(archive.read(path))
        if each.attrib["Type"].endswith(f"/{kind}")
    }


class SheetXml:
    def __init__(self, archive: zipfile.ZipFile, title: str) -> None:
        [book] = _relations(archive, "", "officeDocument").values()
        self.book_path, self.book = book, archive.read(book).decode()
        sheets = ElementTree.fromstring(self.book).iterfind(".//{*}sheet")
        self.index, sheet = next(pair for pair in enumerate(sheets) if pair[1].get("name") == title)
        relation = next(value for key, value in sheet.attrib.items() if key.endswith("}id"))
        self.path = _relations(archive, book, "worksheet")[relation]
        self.text = archive.read(self.path).decode()
        self.tables = {path: archive.read(path).decode() for path in _relations(archive, self.path, "table").values()}
        """The ranges that are formatted as a table, by the path of their part."""

    def merged(self) -> list[Area]:
        return [area_of(match[1]) for match in _MERGED.finditer(self.text)]

    def totals_rows(self) -> set[int]:
        """Those of a formatted table, and those that have only a label and formulas that add up the cells above."""
        tables = map(ElementTree.fromstring, self.tables.values())
        rows = {area_of(each.attrib["ref"]).bottom for each in tables if each.get("totalsRowCount", "0") != "0"}
        for row in ROW.finditer(self.text) if FORMULA.search(self.text) else ():
            cells = [cell for cell in _CELL.finditer(row[0]) if cell[3]] if FORMULA.search(row[0]) else []
            if sum(not FORMULA.search(cell[3]) for cell in cells) <= 1:
                rows.update(filter(None, map(_row_of_a_total, cells)))
        return rows

    def last_filtered_row(self) -> int:
        """0 if it has neither a filter nor a formatted table."""
        ranges = [match[2] for xml in (self.text, *self.tables.values()) for match in RANGE.finditer(xml)]
        return max((area_of(each).bottom for each in ranges), default=0)

    def unsaved_formulas(self) -> Iterator[tuple[int, int]]:
        """The row and column of each formula that no program has worked out. One that gave "" has the type `str`."""
        for cell in _CELL.finditer(self.text) if FORMULA.search(self.text) else ():
            is_unsaved = cell[3] and FORMULA.search(cell[3]) and not _VALUE.search(cell[3]) and "str" not in cell[2]
            if is_unsaved and (place := PLACE.search(cell[2])):
                yield int(place[2]), column_index_from_string(place[1])
