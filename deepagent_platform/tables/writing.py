"""A source's records with new columns, in its own format or in another."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from deepagent_platform.errors import ToolError
from deepagent_platform.tables import delimited
from deepagent_platform.tables.reading import LINE, Source, form_of
from deepagent_platform.tables.table import require_values

OUTPUTS = (".csv", ".tsv", ".xlsx", ".jsonl")
Added = Mapping[int, list[Any]]
"""The new values of each record, by its number."""


def check_output(name: str) -> None:
    if form_of(name) not in ("csv", "xlsx", "jsonl"):
        raise ToolError(f"the output {name} should end in one of {', '.join(OUTPUTS)}")


def as_record(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {"text": value}


def extended(source: Source, columns: list[str], added: Added, output: str, *, cuts_off: bool) -> bytes:
    """With `cuts_off`, the records after the last of `added` are left out."""
    form, table = form_of(output), source.table()
    is_same_kind = source.form == form and source.name.lower().endswith(".tsv") == output.lower().endswith(".tsv")
    mark = source.byte_order_mark
    if is_same_kind and not (columns or cuts_off):
        return source.data
    if is_same_kind and form == "jsonl":
        return mark + "".join(_json_lines(source, columns, added)).encode(errors="backslashreplace")
    if table is None:
        records = [(as_record(value), added[number]) for number, value in source.values() if number in added]
        return from_records(records, columns, output)
    with_header = {table.header_line: columns, **added}
    if is_same_kind and form == "csv":
        return mark + delimited.extend(source.text(), source.name, with_header, cuts_off=cuts_off).encode()
    if is_same_kind and not cuts_off:
        from deepagent_platform.tables import sheets

        return sheets.extend(source.data, source.name, source.sheet, with_header)
    width = len(table.header)
    rows = [((row.cells + [""] * width)[:width], added[row.line]) for row in table.rows if row.line in added]
    require_values(cell for own, _ in rows for cell in own)
    if source.form == form == "csv":
        return mark + delimited.write([(table.header, columns), *rows], _separator_for(output)).encode()
    return from_records([(dict(zip(table.header, own, strict=True)), new) for own, new in rows], columns, output)


def from_records(records: list[tuple[dict[str, Any], list[Any]]], columns: list[str], output: str) -> bytes:
    if form_of(output) == "jsonl":
        lines = (json.dumps(own | dict(zip(columns, new, strict=True)), ensure_ascii=False) for own, new in records)
        return "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")
    header = list(dict.fromkeys(key for own, _ in records for key in own))
    rows: list[list[Any]] = [header + columns, *([own.get(key) for key in header] + new for own, new in records)]
    if form_of(output) == "xlsx":
        from deepagent_platform.tables import sheets

        return sheets.write(rows)
    return delimited.write((([], row) for row in rows), _separator_for(output)).encode(errors="replace")


def _separator_for(output: str) -> str:
    return "\t" if output.lower().endswith(".tsv") else ","


def _json_lines(source: Source, columns: list[str], added: Added) -> Iterator[str]:
    """Each object stays as it was written, so that no number is rounded and no key moves."""
    last = max(added, default=0)
    for number, match in enumerate(LINE.finditer(source.text()), 1):
        line = match[1].rstrip()
        if number > last:
            return
        if number in added and columns:
            new = json.dumps(dict(zip(columns, added[number], strict=True)), ensure_ascii=False)[1:]
            own = line[:-1].rstrip() if line.lstrip().startswith("{") else f'{{"text": {line}'
            line = own + ("" if own.lstrip() == "{" else ", ") + new
        yield line + (match[2] or "\n")
