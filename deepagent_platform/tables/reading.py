"""One file's records, whatever its format."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from deepagent_platform.errors import ToolError
from deepagent_platform.tables import delimited
from deepagent_platform.tables.table import Table
from deepagent_platform.workspace.disk import decode

_FORMS = {
    "csv": "csv",
    "tsv": "csv",
    "xlsx": "xlsx",
    "xlsm": "xlsx",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "json",
    "txt": "lines",
}
LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|$)")


def form_of(path: str) -> str:
    """By its name. What is no table or list is taken whole, as one of the `files`."""
    return _FORMS.get(path.rpartition(".")[2].lower(), "files")


@dataclass
class Source:
    """A file that holds records. Its methods raise ToolError."""

    name: str
    data: bytes
    form: str
    sheet: str | None = None

    @property
    def byte_order_mark(self) -> bytes:
        return codecs.BOM_UTF8 if self.data.startswith(codecs.BOM_UTF8) else b""

    def text(self) -> str:
        return decode(self.data, self.name, errors="strict")

    def table(self) -> Table | None:
        """None if it has no rows, or is not of a format that has a header."""
        if self.form == "xlsx":
            from deepagent_platform.tables import sheets

            return sheets.read(self.data, self.name, self.sheet)
        return delimited.read(self.text(), self.name) if self.form == "csv" else None

    def values(self) -> Iterator[tuple[int, Any]]:
        """Of a format with no header, each with its line or its place in the list."""
        if self.form == "json":
            if not isinstance(values := self._parse(self.text(), 1), list):
                raise ToolError(f"{self.name} should hold a JSON array of items; to take it as one item, pass as=files")
            yield from enumerate(values, 1)
        elif self.form in ("lines", "jsonl"):
            for number, match in enumerate(LINE.finditer(self.text()), 1):
                if line := match[1].strip():
                    yield number, self._parse(line, number) if self.form == "jsonl" else line

    def _parse(self, text: str, line: int) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            raise ToolError(
                f"{self.name}:{line + error.lineno - 1}:{error.colno}: not valid JSON: {error.msg}"
            ) from None
        except (ValueError, RecursionError):
            raise ToolError(f"{self.name}:{line}: this JSON is nested too deeply, or holds too long a number") from None
