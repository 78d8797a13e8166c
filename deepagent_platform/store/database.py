"""The SQLite file in `.deepagent/`, which any number of processes share."""

import fcntl
import os
import secrets
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar

import msgspec

from deepagent_platform.errors import StoreError, UsageError
from deepagent_platform.events import AnyEvent, Event, RunStarted, Status, TaskFinished, ToolFinished, Totals
from deepagent_platform.store import blobs
from deepagent_platform.util.text import digest

FORMAT = 2
STORE_FOLDER = ".deepagent"
E = TypeVar("E", bound=Event)
_encode = msgspec.json.Encoder(enc_hook=str).encode
_decode = msgspec.json.Decoder(list[AnyEvent]).decode


class RunInfo(msgspec.Struct):
    """A stored run, as `deepagent runs` lists it."""

    number: int
    id: str
    kind: str
    title: str
    status: Status
    started: float
    updated: float
    totals: Totals


class Store:
    """Opens on first use; looking into a store that does not exist creates nothing."""

    LOCK_SECONDS = 60

    def __init__(self, root: Path) -> None:
        self.folder = root / STORE_FOLDER
        self.path = self.folder / "runs.db"
        self._connection: sqlite3.Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self._connection = self._connection or self._connect()
            yield self._connection
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            raise self._explain(error) from None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._open() as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    def _explain(self, error: Exception) -> StoreError:
        code = getattr(error, "sqlite_errorname", "")
        if isinstance(error, msgspec.DecodeError) or code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return StoreError(f"{self.path} is damaged ({error}). It was left as it is: restore it, or move it away")
        advice = "free some disk space, or make the folder writable"
        if code.startswith("SQLITE_BUSY"):
            advice = "another program holds it locked"
        return StoreError(f"cannot use {self.path}: {error}; {advice}. What was stored is kept")

    def make_folder(self) -> None:
        """Only its owner can read it, and git ignores it."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with open(self.folder / ".gitignore", "a") as ignore:
            if not os.fstat(ignore.fileno()).st_size:
                ignore.write("*\n")

    def _connect(self) -> sqlite3.Connection:
        self.make_folder()
        (self.folder / "locks").mkdir(exist_ok=True)
        # SQLite does not wait for its lock when it changes the journal mode, so first users take turns here.
        with open(self.folder / ".gitignore") as ignore:
            fcntl.flock(ignore, fcntl.LOCK_EX)
            if not self.path.exists():
                self.path.touch(0o600)
            database = sqlite3.connect(self.path, timeout=self.LOCK_SECONDS, isolation_level=None)
            try:
                self._prepare(database)
            except BaseException:
                database.close()
                raise
        return database

    def _prepare(self, database: sqlite3.Connection) -> None:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise StoreError(
                f"{self.path} has format {version}, from a newer deepagent-platform; this one reads up to {FORMAT}. "
                "Upgrade to use it"
            )
        if version == 0:
            database.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
        for number in range(version + 1, FORMAT + 1):
            migration = (Path(__file__).parent / "formats" / f"{number}.sql").read_text()
            database.executescript(f"BEGIN IMMEDIATE; {migration} PRAGMA user_version = {number}; COMMIT")
        database.executescript("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")

    @staticmethod
    def new_id() -> str:
        return f"{time.strftime('%m%d-%H%M')}-{secrets.token_hex(6)}"

    def lock(self, run_id: str) -> BinaryIO | None:
        """Claim a run until the file is closed or the process dies. None if another holds it."""
        with self._open():
            (path := self.folder / "locks" / run_id).touch()
            file = open(path, "r+b", buffering=0)  # noqa: SIM115
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    def hold(self, run_id: str) -> BinaryIO:
        if lock := self.lock(run_id):
            return lock
        raise UsageError(f"run {run_id} is open in another process; wait for it, or stop that one")

    def create(self, start: RunStarted) -> tuple[int, BinaryIO]:
        """Store a new run, and claim it. Returns its number and its lock."""
        while self.runs("id = ?", start.run) or not (lock := self.lock(start.run)):
            start.run = self.new_id()
        try:
            with self._transaction() as database:
                row = (start.run, start.kind, start.title, start.at, start.at, _encode(Totals()))
                number = database.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, 'running', ?, ?, ?)", row).lastrowid
                assert number
                _insert(database, number, [start], [])
        except BaseException:
            lock.close()
            raise
        return number, lock

    def append(self, run: int, events: list[Event], listing: tuple[str, Status, Totals] | None = None) -> None:
        """Store events. `listing` is the title, status and totals that the list of runs should show from now on."""
        events, lifted = blobs.lift(events)
        # A single statement is a transaction already, and a cheaper one.
        with self._transaction() if listing or lifted else self._open() as database:
            _insert(database, run, events, lifted)
            if listing:
                title, status, totals = listing
                row = (title, status, time.time(), _encode(totals), run)
                database.execute("UPDATE runs SET title = ?, status = ?, updated = ?, totals = ? WHERE number = ?", row)

    def events(self, run: int) -> Iterator[Event]:
        query = "SELECT id, checksum, events FROM log WHERE run = ? ORDER BY id"
        with self._open() as database, closing(database.execute(query, (run,))) as rows:
            for row in rows:
                yield from _whole(database, *row)

    def latest_first(self, run: int, kind: type[E]) -> Iterator[E]:
        """Events of one kind, without decoding the rows that have none."""
        query = "SELECT id, checksum, events FROM log WHERE run = ? AND instr(events, ?) ORDER BY id DESC"
        tag = b'{"type":' + _encode(kind.__struct_config__.tag)
        with self._open() as database, closing(database.execute(query, (run, tag))) as rows:
            for row in rows:
                yield from (event for event in reversed(_whole(database, *row)) if isinstance(event, kind))

    def outputs_of(self, tool: str, text: str) -> list[Any]:
        """What a tool gave in any run, the oldest first. Only the rows of the log that hold the text are read."""
        with self._open() as database:
            rows = database.execute(
                "SELECT checksum, events FROM log WHERE instr(events, ?) ORDER BY id", (text.encode(),)
            )
            calls = (event for row in rows for event in _checked(*row) if isinstance(event, ToolFinished))
            return [call.output for call in calls if call.name == tool and call.ok]

    def last_start(self, run: int) -> RunStarted:
        for start in self.latest_first(run, RunStarted):
            return start
        raise self._explain(msgspec.DecodeError("a run has lost its first event"))

    def runs(self, where: str = "1", *parameters: Any, limit: int = -1) -> list[RunInfo]:
        """The newest first. `where` is SQL of ours, never a user's."""
        if not self.path.exists():
            return []
        with self._open() as database:
            rows = database.execute(
                f"SELECT * FROM runs WHERE {where} ORDER BY updated DESC LIMIT ?", (*parameters, limit)
            )
            runs = [RunInfo(*row[:-1], totals=msgspec.json.decode(row[-1], type=Totals)) for row in rows]  # type: ignore[misc]
        for run in runs:
            if run.status == "running" and (lock := self.lock(run.id)):
                lock.close()
                run.status = "interrupted"
        return runs

    def find(self, name: str | None, *, kind: str | None = None, unfinished: bool = False) -> RunInfo:
        """The run whose id starts or ends with `name`; else the latest, of the `unfinished` if there are any."""
        if name:
            found = self.runs("substr(id, 1, length(?1)) = ?1 OR substr(id, -length(?1)) = ?1", name, limit=2)
            if len(found) > 1:
                raise UsageError(f'several runs match "{name}"; "deepagent runs" lists their whole ids')
        else:
            found = self.runs("status != 'done' AND kind != 'test'", limit=1) if unfinished else []
            found = found or self.runs("kind = coalesce(?, kind) AND kind != 'test'", kind, limit=1)
        if not found:
            what = f'run "{name}"' if name else kind or "run"
            raise UsageError(f'no {what} is stored in {self.folder}; "deepagent runs" lists what is')
        return found[0]

    def delete(self, runs: list[RunInfo]) -> int:
        """Remove those that no process holds, and say how many."""
        deleted = 0
        for run in runs:
            if lock := self.lock(run.id):
                with lock, self._open() as database:
                    deleted += database.execute("DELETE FROM runs WHERE number = ?", (run.number,)).rowcount
                    os.unlink(lock.name)
        if deleted:
            with self._open() as database:
                blobs.delete_unused(database)
                database.executescript("PRAGMA incremental_vacuum")
        return deleted

    def index_results(self) -> None:
        """Bring the cache up to date with the log. Doing it here keeps it off the path of every task."""
        rows: list[Any] = [()]
        while rows:
            with self._transaction() as database:
                query = "SELECT * FROM log WHERE id > (SELECT log FROM indexed) ORDER BY id LIMIT 200"
                rows = database.execute(query).fetchall()
                for row_id, run, checksum, data in rows:
                    results = [
                        (event.fingerprint, digest(event.reads), run, _encode(event))
                        for event in _checked(checksum, data)
                        if isinstance(event, TaskFinished) and event.fingerprint
                    ]
                    database.executemany("INSERT OR REPLACE INTO cache VALUES (?, ?, ?, ?)", results)
                    database.execute("UPDATE indexed SET log = ?", (row_id,))

    def results(self, fingerprint: str) -> list[tuple[str, TaskFinished]]:
        """Earlier results of a task, with their runs: the newest for each of the last few states of its files."""
        query = """SELECT runs.id, result, max(run) FROM cache JOIN runs ON number = run
                   WHERE fingerprint = ? GROUP BY reads ORDER BY 3 DESC LIMIT 8"""
        with self._open() as database:
            rows = database.execute(query, (fingerprint,))
            return [(run, msgspec.json.decode(result, type=TaskFinished)) for run, result, _ in rows]


def _insert(database: sqlite3.Connection, run: int, events: list[Event], lifted: list[blobs.Lifted]) -> None:
    if not events:
        return
    try:
        data = _encode(events)
        row = database.execute("INSERT INTO log VALUES (NULL, ?, ?, ?)", (run, zlib.crc32(data), data)).lastrowid
        assert row
        blobs.store(database, row, lifted)
    except (UnicodeError, RecursionError) as error:
        raise StoreError(f"cannot store text that is not Unicode, or data nested without end: {error}") from None


def _whole(database: sqlite3.Connection, row: int, checksum: int, data: bytes) -> list[AnyEvent]:
    events = _checked(checksum, data)
    blobs.restore(database, row, events)
    return events


def _checked(checksum: int, data: bytes) -> list[AnyEvent]:
    if zlib.crc32(data) != checksum:
        raise msgspec.DecodeError("a checksum does not match")
    return _decode(data)
