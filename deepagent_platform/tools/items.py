"""Reads the inputs that people have into items for a workflow."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from deepagent_platform.errors import ToolError
from deepagent_platform.events import Notice
from deepagent_platform.tools.documents import document_of, is_pdf
from deepagent_platform.tools.search import select
from deepagent_platform.util.text import some, to_json
from deepagent_platform.util.threads import raise_if_abandoned
from deepagent_platform.workspace.disk import NotText
from deepagent_platform.workspace.guard import Denied
from deepagent_platform.workspace.listing import Listing
from deepagent_platform.workspace.private_keys import hide_keys
from deepagent_platform.workspace.view import STANDARD_INPUT, Workspace

if TYPE_CHECKING:
    from deepagent_platform.tables.reading import Source

MAX_ITEMS = 200_000


@dataclass
class Input:
    """What a path, a folder or a glob stands for. `book.xlsx#Sheet` names a sheet. Raises ToolError."""

    workspace: Workspace
    given: str
    form: str = "auto"
    notes: list[Notice] = field(default_factory=list)
    """What a person should know of how it was read."""

    def __post_init__(self) -> None:
        from deepagent_platform.tables.reading import form_of

        workspace, path, self.sheet = self.workspace, self.given, None
        book, mark, sheet = path.rpartition("#")
        if mark and form_of(book) == "xlsx" and not workspace.is_file(workspace.guard.relative(path)):
            path, self.sheet = book, sheet
        listing = Listing(files=[path]) if path == STANDARD_INPUT else select(workspace, path)
        self.is_named = path == STANDARD_INPUT or workspace.is_file(workspace.guard.relative(path))
        if self.form == "auto":
            self.form = "lines" if path == STANDARD_INPUT else form_of(path) if self.is_named else "files"
        if self.is_named and self.form == "files" and path.lower().endswith((".xls", ".ods", ".numbers")):
            raise ToolError(f"{path} is a spreadsheet of a kind that is not read here; save it as .xlsx or .csv")
        self.paths = listing.files
        self.reasons = dict.fromkeys(listing.denied, "denied") | dict.fromkeys(listing.unreadable, "unreadable")

    def source(self, path: str) -> "Source":
        from deepagent_platform.tables.reading import Source

        data = self.workspace.read_bytes(self.workspace.guard.resolve(path), None)
        return Source("stdin" if path == STANDARD_INPUT else path, data, self.form, self.sheet)

    def records(self) -> Iterator[tuple[str, int, Any]]:
        """The file, the number and the value of each. A whole file has the number 0, and its text as its value."""
        count = 0
        for path in self.paths:
            raise_if_abandoned()
            try:
                for record in self._records_in(path):
                    if (count := count + 1) > MAX_ITEMS:
                        raise ToolError(f"{self.given} has over {MAX_ITEMS:,} items, which is the limit")
                    yield record
            except (Denied, NotText) as error:
                if self.is_named or (isinstance(error, NotText) and self.form != "files"):
                    raise
                self.reasons[path] = "denied" if isinstance(error, Denied) else "binary"

    def _records_in(self, path: str) -> Iterator[tuple[str, int, Any]]:
        if self.form == "files":
            yield path, 0, self._whole(path)
            return
        source = self.source(path)
        if table := source.table():
            if table.has_title:
                place = f"{'in row' if self.form == 'xlsx' else 'on line'} {table.header_line}"
                self.notes.append(Notice(f"{source.name}: the header is {place}; the title above it is no item"))
            yield from ((source.name, row.line, table.record(row)) for row in table.rows)
            if table.left_out:
                rows = some([*map(str, sorted(table.left_out))], 10)
                text = f"{source.name}: these rows are taken for totals or footnotes, and left out: {rows}"
                self.notes.append(Notice(text, "warning"))
        yield from ((source.name, number, value) for number, value in source.values())

    def _whole(self, path: str) -> str:
        if not is_pdf(path):
            return self.workspace.read(path, None)
        data = self.workspace.read_bytes(self.workspace.guard.resolve(path), None)
        try:
            document = document_of(data, path)
        except ToolError as error:
            raise NotText(str(error)) from None
        if len(document.pictures) == len(document.parts):
            raise NotText(f"{path} has only pictures of its pages, and no text")
        return document.text

    def text_of(self, value: Any) -> str:
        """As a model gets a record."""
        if isinstance(value, str):
            return value.encode(errors="replace").decode()
        if self.form == "xlsx":
            from deepagent_platform.tables.table import require_values

            require_values(value.values())
            return hide_keys(to_json(value))
        if self.form == "csv":
            return to_json(value)
        return json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()


def read_items(workspace: Workspace, source: str, form: str) -> dict[str, Any]:
    """Items are {id, text}, or {id, path, bytes} for a whole file. `reasons` says why each of `skipped` was."""
    given = Input(workspace, source, form)
    items: list[dict[str, Any]] = []
    for name, number, value in given.records():
        if number:
            items.append({"id": f"{name}:{number}", "text": given.text_of(value)})
        elif value and not value.isspace():
            items.append({"id": name, "path": name, "bytes": len(value.encode())})
    reasons = dict(sorted(given.reasons.items()))
    return {"items": items, "skipped": [*reasons], "reasons": reasons, "notes": given.notes}
