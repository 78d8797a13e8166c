"""The rows of a `map` job. A result belongs to the text of its row, not its place, so it cannot land on another."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from deepagent_platform.errors import ToolError
from deepagent_platform.tables import writing
from deepagent_platform.tables.filling import Cells, filled_in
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
    fill: bool = False
    """The input may have the columns already, and then their empty cells are filled."""


class Row(NamedTuple):
    file: str
    number: int
    key: str
    text: str
    """Empty if there is nothing to ask."""
    has: frozenset[str] = frozenset()
    """The columns of the job in which it has a value already."""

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
    kept: dict[Any, frozenset[str]]
    """The columns in which a row keeps its own value."""


def _is_empty(cell: Any) -> bool:
    return cell is None or cell == ""


@dataclass
class Mapped:
    """Its methods block, and raise ToolError."""

    workspace: Workspace
    job: Job

    def __post_init__(self) -> None:
        self.input = Input(self.workspace, self.job.source, self.job.form)
        self._names: dict[str, None] = {}
        self._columns = self.job.columns
        if self.input.form != "files" and not self.input.is_named:
            raise ToolError(f"{self.job.source} is several tables; map one at a time")
        if not self.input.is_named:
            self.input.paths = [path for path in self.input.paths if path not in (self.job.output, self.job.skip)]

    def rows(self) -> Iterator[Row]:
        job = self.job
        for file, number, value in itertools.islice(self.input.records(), job.limit):
            if number:
                yield self._row(file, number, value)
            else:
                self._names["file"], text = None, f"{file}:\n{value}"
                yield Row(file, number, digest(text)[:16], text)
        for name in set(job.use).difference(self._names) if self._names else ():
            raise ToolError(f'{job.source} has no column "{name}"{suggest(name, self._names)}')
        may_fill = job.fill and self.input.form not in ("files", "lines")
        for name in job.columns:
            if name in self._names and not may_fill:
                advice = "give the new one another name, or fill its empty cells with --fill"
                raise ToolError(f'{job.source} has a column "{name}" already; {advice}')

    def _row(self, file: str, number: int, value: Any) -> Row:
        job, record = self.job, writing.as_record(value)
        if not self._names.keys() >= record.keys():
            self._names |= dict.fromkeys(record)
            self._columns = [self._as_spelled(name) for name in job.columns] if job.fill else job.columns
        has = frozenset(name for name in self._columns if not _is_empty(record.get(name))) if job.fill else frozenset()
        if job.use:
            value = {name: record.get(name, "") for name in job.use}
        elif job.fill and isinstance(value, dict):
            # Without them, the row is known from the run that added those columns.
            value = {name: cell for name, cell in record.items() if name not in self._columns}
        if len(has) == len(job.columns) or (job.use and all(map(_is_empty, value.values()))):
            return Row(file, number, "", "", has)
        text = self.input.text_of(value)
        return Row(file, number, digest(text)[:16], text, has)

    def _as_spelled(self, column: str) -> str:
        """`team` fills the column `Team`."""
        alike = (name for name in self._names if name.casefold() == column.casefold())
        return column if column in self._names else next(alike, column)

    def filled(self, results: Mapping[str, list[Any]], errors: Mapping[str, str]) -> Filled:
        filled, empty = Filled({}, {}, {}), [None] * len(self.job.columns)
        for row in self.rows():
            filled.values[row.place] = results.get(row.key, empty)
            if row.has:
                filled.kept[row.place] = row.has
            if row.text and row.key not in results:
                filled.errors[row.place] = errors.get(row.key, _CHANGED)
        return filled

    def _split(self, filled: Filled) -> tuple[Cells, list[str], dict[Any, list[Any]]]:
        """What goes into the input's own columns, then the new columns and their values."""
        names = self._columns
        new = [name for name in names if name not in self._names]
        if new == names:
            return {}, new, filled.values
        cells, added = {}, {}
        for place, values in filled.values.items():
            given, left = dict(zip(names, values, strict=True)), {*new, *filled.kept.get(place, ())}
            cells[place] = {name: value for name, value in given.items() if name not in left and value is not None}
            added[place] = [given[name] for name in new]
        return cells, new, added

    def table(self, filled: Filled, output: str, original: bytes | None = None) -> bytes:
        """`original` is the input as it is on the disk, with any private keys."""
        cells, columns, added = self._split(filled)
        if filled.errors:
            names = ("error", *(f"error {number}" for number in range(2, 1000)))
            columns.append(next(name for name in names if name not in columns and name not in self._names))
            added = {place: [*values, filled.errors.get(place)] for place, values in added.items()}
        if self.input.form == "files":
            return writing.from_records([({"file": file}, values) for file, values in added.items()], columns, output)
        source = self.input.source(self.input.paths[0])
        source.data = source.data if original is None else original
        return writing.extended(filled_in(source, cells), columns, added, output, cuts_off=len(added) == self.job.limit)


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
