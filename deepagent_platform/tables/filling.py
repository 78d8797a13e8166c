"""Puts values into the empty cells of columns that a source has already."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from deepagent_platform.tables import delimited
from deepagent_platform.tables.reading import LINE, Source

Cells = Mapping[int, dict[str, Any]]
"""The values by column, for each record's number."""


def filled_in(source: Source, cells: Cells) -> Source:
    """Every record keeps its number."""
    if not any(cells.values()):
        return source
    mark = source.byte_order_mark
    if (table := source.table()) is None:
        return replace(source, data=mark + _in_json(source, cells).encode(errors="backslashreplace"))
    places = {name: index for index, name in enumerate(table.header)}
    by_place = {line: {places[name]: value for name, value in own.items()} for line, own in cells.items() if own}
    if source.form == "csv":
        return replace(source, data=mark + delimited.fill(source.text(), source.name, by_place).encode())
    from deepagent_platform.tables import sheets

    return replace(source, data=sheets.fill(source.data, source.name, source.sheet, by_place))


def _in_json(source: Source, cells: Cells) -> str:
    changed = {number: value | cells[number] for number, value in source.values() if cells.get(number)}
    if source.form == "json":
        return json.dumps([changed.get(number, value) for number, value in source.values()], ensure_ascii=False)
    return "".join(
        json.dumps(changed[number], ensure_ascii=False) + line[2] if number in changed else line[0]
        for number, line in enumerate(LINE.finditer(source.text()), 1)
    )
