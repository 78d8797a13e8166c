"""Reads the inputs that people have into items for a workflow."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from deepagent_platform.errors import ToolError
from deepagent_platform.tools.csv_rows import csv_rows
from deepagent_platform.tools.search import select
from deepagent_platform.util.threads import raise_if_abandoned
from deepagent_platform.workspace.disk import NotText
from deepagent_platform.workspace.guard import Denied
from deepagent_platform.workspace.listing import Listing
from deepagent_platform.workspace.view import STANDARD_INPUT, Workspace

MAX_ITEMS = 200_000
_FORMS = {"csv": "csv", "tsv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "json", "txt": "lines"}
Numbered = Iterator[tuple[int, str]]


def read_items(workspace: Workspace, source: str, form: str) -> dict[str, Any]:
    """Items are {id, text}, or {id, path} for a whole file. `skipped` lists other files, and `reasons` says why."""
    listing = Listing(files=[source]) if source == STANDARD_INPUT else select(workspace, source)
    is_named = source == STANDARD_INPUT or workspace.is_file(workspace.guard.relative(source))
    if form == "auto" and source == STANDARD_INPUT:
        form = "lines"
    elif form == "auto":
        form = _FORMS.get(source.rpartition(".")[2].lower(), "files") if is_named else "files"
    items: list[dict[str, str]] = []
    reasons = dict.fromkeys(listing.denied, "denied") | dict.fromkeys(listing.unreadable, "unreadable")
    for path in listing.files:
        raise_if_abandoned()
        try:
            text = workspace.read(path, None, errors="replace" if form == "files" else "strict")
        except (Denied, NotText) as error:
            if is_named or (isinstance(error, NotText) and form != "files"):
                raise
            reasons[path] = "denied" if isinstance(error, Denied) else "binary"
            continue
        for item in _items_of(text, path, form):
            items.append(item)
            if len(items) > MAX_ITEMS:
                raise ToolError(f"{source} has over {MAX_ITEMS:,} items, which is the limit")
    return {"items": items, "skipped": sorted(reasons), "reasons": dict(sorted(reasons.items()))}


def _items_of(text: str, path: str, form: str) -> Iterator[dict[str, str]]:
    if form != "files":
        name = "stdin" if path == STANDARD_INPUT else path
        yield from ({"id": f"{name}:{number}", "text": item} for number, item in _READERS[form](text, name))
    elif text and not text.isspace():
        yield {"id": path, "path": path}


def _lines(text: str, _: str) -> Numbered:
    for number, match in enumerate(re.finditer(r"([^\r\n]*)(?:\r\n|\r|\n|$)", text), 1):
        if line := match[1].strip():
            yield number, line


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


def _json_lines(text: str, name: str) -> Numbered:
    return ((number, _shown(_parse(line, name, number))) for number, line in _lines(text, name))


def _json(text: str, name: str) -> Numbered:
    if not isinstance(values := _parse(text, name, 1), list):
        raise ToolError(f"{name} should hold a JSON array of items; to take it as one item, pass as=files")
    return ((number, _shown(value)) for number, value in enumerate(values, 1))


_READERS: dict[str, Callable[[str, str], Numbered]] = {
    "lines": _lines,
    "jsonl": _json_lines,
    "json": _json,
    "csv": csv_rows,
}
