"""The rows of a `map` job. A result belongs to the text of its row, not its place, so it cannot land on another."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from deepagent_platform.errors import ToolError
from deepagent_platform.tables import writing
from deepagent_platform.tools.items import Input
from deepagent_platform.util.text import digest, suggest
from deepagent_platform.workspace.view import Workspace

_CHANGED = "this row has changed since the run read it; run it again"


class Job(msgspec.Struct):
    source: str
    columns: list[str]
    form: str = msgspec.field(default="auto", name="as")
    use: list[str] = []
    """The columns that the model sees; by default all."""
    limit: int | None = None
    output: str | None = None
    skip: str | None = None


class Row(NamedTuple):
    file: str
    number: int
    key: str
    text: str


@dataclass
class Mapped:
    """Its methods block, and raise ToolError."""

    workspace: Workspace
    job: Job

    def __post_init__(self) -> None:
        self.input = Input(self.workspace, self.job.source, self.job.form)
        self._names: dict[str, None] = {}
        if self.input.form != "files" and not self.input.is_named:
            raise ToolError(f"{self.job.source} is several tables; map one at a time")
        if not self.input.is_named:
            self.input.paths = [path for path in self.input.paths if path not in (self.job.output, self.job.skip)]

    def rows(self) -> Iterator[Row]:
        use = self.job.use
        for file, number, value in itertools.islice(self.input.records(), self.job.limit):
            if not number:
                self._names["file"], text = None, f"{file}:\n{value}"
            else:
                record = writing.as_record(value)
                self._names |= dict.fromkeys(record)
                text = self.input.text_of({name: record.get(name, "") for name in use} if use else value)
            yield Row(file, number, digest(text)[:16], text)
        for name in set(use).difference(self._names) if self._names else ():
            raise ToolError(f'{self.job.source} has no column "{name}"{suggest(name, self._names)}')
        for name in filter(self._names.__contains__, self.job.columns):
            raise ToolError(f'{self.job.source} has a column "{name}" already; give the new one another name')

    def outcomes(self, results: Mapping[str, list[Any]], errors: Mapping[str, str]) -> list[tuple[Row, list[Any], str]]:
        """Each row, with its values, or with why it has none."""
        empty = [None] * len(self.job.columns)
        return [
            (
                row._replace(text=""),
                results.get(row.key, empty),
                "" if row.key in results else errors.get(row.key, _CHANGED),
            )
            for row in self.rows()
        ]

    def table(self, outcomes: list[tuple[Row, list[Any], str]], output: str, original: bytes | None = None) -> bytes:
        """`original` is the input as it is on the disk, with any private keys."""
        columns, has_errors = list(self.job.columns), any(error for _, _, error in outcomes)
        if has_errors:
            names = ("error", *(f"error {number}" for number in range(2, 1000)))
            columns.append(next(name for name in names if name not in columns and name not in self._names))
        added = [(row, [*values, error or None] if has_errors else values) for row, values, error in outcomes]
        if self.input.form == "files":
            return writing.from_records([({"file": row.file}, values) for row, values in added], columns, output)
        source = self.input.source(self.input.paths[0])
        source.data = source.data if original is None else original
        by_number = {row.number: values for row, values in added}
        return writing.extended(source, columns, by_number, output, cuts_off=len(outcomes) == self.job.limit)
