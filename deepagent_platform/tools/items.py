"""Reads the inputs that people have into items for a workflow."""

import csv
import io
import json
from collections import Counter
from typing import Any

from deepagent_platform.text import one_line, to_json
from deepagent_platform.tools.base import ToolError
from deepagent_platform.tools.files import lines_of, select
from deepagent_platform.tools.workspace import STANDARD_INPUT, NotText, Workspace

MAX_ITEMS = 200_000
_FORMS = {"csv": "csv", "tsv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "json", "txt": "lines"}
Item = dict[str, Any]


def read_items(workspace: Workspace, source: str, form: str) -> dict[str, Any]:
    """Items are {id, text}, or {id, path} for a whole file. `skipped` lists binary files."""
    paths = [source] if source == STANDARD_INPUT else select(workspace, source)
    if form == "auto":
        is_named = paths == [STANDARD_INPUT] or paths == [workspace.guard.resolve(source)]
        by_suffix = _FORMS.get(source.rpartition(".")[2].lower(), "files") if is_named else "files"
        form = "lines" if source == STANDARD_INPUT else by_suffix
    items: list[Item] = []
    skipped = []
    for path in paths:
        try:
            text = workspace.read(path, None, errors="replace" if form == "files" else "strict")
        except NotText:
            if len(paths) == 1 or form != "files":
                raise
            skipped.append(path)
            continue
        if form == "files":
            items += [{"id": path, "path": path}] * bool(text.strip())
        else:
            name = "stdin" if path == STANDARD_INPUT else path
            items += [{"id": f"{name}:{number}", "text": item} for number, item in _READERS[form](text, name)]
        if len(items) > MAX_ITEMS:
            raise ToolError(f"{source} has over {MAX_ITEMS:,} items, which is the limit")
    return {"items": items, "skipped": skipped}


def _lines(text: str, _: str) -> list[tuple[int, str]]:
    numbered = enumerate(lines_of(text.replace("\r\n", "\n").replace("\r", "\n")), 1)
    return [(number, line.strip()) for number, line in numbered if line.strip()]


def _parse(text: str, name: str, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ToolError(f"{name}:{line + error.lineno - 1}:{error.colno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise ToolError(f"{name}:{line}: this JSON is nested too deeply, or holds too long a number") from None


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()


def _json_lines(text: str, name: str) -> list[tuple[int, str]]:
    return [(number, _shown(_parse(line, name, number))) for number, line in _lines(text, name)]


def _json(text: str, name: str) -> list[tuple[int, str]]:
    if not isinstance(values := _parse(text, name, 1), list):
        raise ToolError(f"{name} should hold a JSON array of items; to take it as one item, pass as=files")
    return [(number, _shown(value)) for number, value in enumerate(values, 1)]


def _csv(text: str, name: str) -> list[tuple[int, str]]:
    lines = [*io.StringIO(text, newline="")]
    first = next((line for line in lines if line.strip()), "")
    if first.lower().startswith("sep="):
        delimiter, lines[lines.index(first)] = first[4], ""
    else:
        delimiter = max(",;\t|", key=first.count)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[tuple[int, list[str]]] = []
    start = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append((start, [cell.strip().replace("\r\n", "\n") for cell in cells]))
            start = reader.line_num + 1
    except csv.Error as error:
        raise ToolError(f"{name}:{start}: not valid CSV: {error}; check the quotes") from None
    if not rows:
        return []
    header_line, header = rows[0]
    while not header[-1]:
        header.pop()
    if len(header) == 1 and len(rows) > 2 and any(all(mark in cells[0] for _, cells in rows[1:]) for mark in ";\t"):
        raise ToolError(f"{name}:{header_line}: this line is not the header of the table below it; remove it")
    header = [title or f"column {number}" for number, title in enumerate(header, 1)]
    if repeated := [title for title, times in Counter(header).items() if times > 1]:
        raise ToolError(f'{name}:{header_line}: two columns are named "{repeated[0]}"; rename one')
    for number, cells in rows:
        if any(cells[len(header) :]):
            raise ToolError(
                f"{name}:{number}: this row has {len(cells)} cells, but the header on line {header_line} "
                f'("{one_line(delimiter.join(header), 60)}") has {len(header)}; quote cells that hold "{delimiter}", '
                "and remove any title above the header"
            )
    return [(number, to_json(dict(zip(header, cells, strict=False)))) for number, cells in rows[1:] if cells != header]


_READERS = {"lines": _lines, "jsonl": _json_lines, "json": _json, "csv": _csv}
