"""The rows of a `map` job. A result belongs to the text of its row, not its place, so it cannot land on another."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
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
    version: str = ""
    """A fingerprint of all that decides a row's result."""
    reuse: bool = True


class Row(NamedTuple):
    file: str
    number: int
    key: str
    text: str

    @property
    def place(self) -> int | str:
        return self.number or self.file

    @property
    def size(self) -> int:
        """In a pack, with its id."""
        return len(self.text.encode()) + 12


class Filled(NamedTuple):
    """By the place of each row: its line, or for a folder its file."""

    values: dict[Any, list[Any]]
    errors: dict[Any, str]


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

    def filled(self, results: Mapping[str, list[Any]], errors: Mapping[str, str]) -> Filled:
        filled, empty = Filled({}, {}), [None] * len(self.job.columns)
        for row in self.rows():
            filled.values[row.place] = results.get(row.key, empty)
            if row.key not in results:
                filled.errors[row.place] = errors.get(row.key, _CHANGED)
        return filled

    def table(self, filled: Filled, output: str, original: bytes | None = None) -> bytes:
        """`original` is the input as it is on the disk, with any private keys."""
        columns, added = list(self.job.columns), filled.values
        if filled.errors:
            names = ("error", *(f"error {number}" for number in range(2, 1000)))
            columns.append(next(name for name in names if name not in columns and name not in self._names))
            added = {place: [*values, filled.errors.get(place)] for place, values in added.items()}
        if self.input.form == "files":
            return writing.from_records([({"file": file}, values) for file, values in added.items()], columns, output)
        source = self.input.source(self.input.paths[0])
        source.data = source.data if original is None else original
        return writing.extended(source, columns, added, output, cuts_off=len(added) == self.job.limit)


def packs_of(rows: Iterable[Row], most: int, usual_bytes: int) -> Iterator[list[Row]]:
    pack: list[Row] = []
    size = 0
    for row in rows:
        if pack and (len(pack) >= most or size + row.size > usual_bytes):
            yield pack
            pack, size = [], 0
        pack.append(row)
        size += row.size
    if pack:
        yield pack
