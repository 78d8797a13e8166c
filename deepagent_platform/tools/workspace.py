"""The files that agents see: the disk below one folder, under the run's virtual files. Every route comes here."""

import codecs
import os
import re
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from deepagent_platform.config.registry import Registry
from deepagent_platform.events import FileRead, FileWritten
from deepagent_platform.store.journal import Journal
from deepagent_platform.text import digest
from deepagent_platform.tools.base import ToolError
from deepagent_platform.tools.guard import Guard
from deepagent_platform.tools.ignores import Ignores, repository_of

MAX_FILE_BYTES = 128 * 2**20
STANDARD_INPUT = "-"
_UNDECODABLE = re.compile("[\udc80-\udcff]")


class NotText(ToolError):
    pass


def read_disk(full: str, path: str) -> bytes | None:
    """None if there is no such file."""
    try:
        status = os.stat(full)
        if not stat.S_ISREG(status.st_mode):
            raise ToolError(
                f"{path or '.'} is {'a folder; use ls' if stat.S_ISDIR(status.st_mode) else 'no regular file'}"
            )
        if status.st_size > MAX_FILE_BYTES:
            raise ToolError(f"{path} has {status.st_size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
        with open(full, "rb", buffering=0) as file:
            return file.read()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ToolError(f"cannot read {path}: {error.strerror}") from None


def write_disk(full: Path, content: str) -> None:
    """Replace a file in one step, keeping its permissions."""
    full.parent.mkdir(parents=True, exist_ok=True)
    partial = full.with_name(f".deepagent-{os.getpid()}.tmp")
    try:
        with open(partial, "xb") as file:
            if full.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(full.stat().st_mode))
            file.write(content.encode())
        partial.replace(full)
    finally:
        partial.unlink(missing_ok=True)


def decode(data: bytes, path: str, encoding: str = "utf-8-sig", errors: str = "replace") -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ToolError(f"{path} is UTF-16; save it as UTF-8")  # text, so not to be skipped like a binary
    if b"\0" in data[:8192]:
        raise NotText(f"{path} is binary, not UTF-8 text")
    try:
        return data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        raise NotText(
            f"{path}:{data.count(10, 0, error.start) + 1}: this is not UTF-8; save the file as UTF-8"
        ) from None


class Workspace:
    def __init__(self, root: Path | str, registry: Callable[[], Registry], journal: Journal | None = None) -> None:
        self.root = os.path.realpath(root)
        self._top = repository_of(self.root)
        self._registry, self._journal = registry, journal
        self._written = journal.state.files if journal else {}
        self._virtual = journal.state.virtual_below if journal else {}
        self._guard = Guard(self.root, registry())

    @property
    def guard(self) -> Guard:
        if self._guard.registry is not self._registry():
            self._guard = Guard(self.root, self._registry())
        return self._guard

    def full(self, path: str) -> str:
        return f"{self.root}/{path}"

    def content(self, path: str) -> bytes | None:
        """The bytes at a resolved path, if any."""
        if self._is_virtual(path):
            return self._written[path].content.encode()
        if path == STANDARD_INPUT and self._journal and self._journal.state.input is not None:
            return self._journal.state.input.encode()
        data = read_disk(self.full(path), path)
        if data is not None:
            self.guard.check_content(path, data)
        return data

    def read(self, given: str, agent: str | None, encoding: str = "utf-8-sig", errors: str = "replace") -> str:
        """A file's text. The version that `agent` saw is noted, so that a later write cannot undo another's."""
        path = self.guard.resolve(given)
        if (data := self.content(path)) is None:
            raise ToolError(f"no file {path} in the workspace")
        if agent and self._journal:
            self._journal.emit(FileRead(agent, path, digest(data)))
        return decode(data, path, encoding, errors)

    def write(self, given: str, content: str, agent: str) -> str:
        assert self._journal
        path, state = self.guard.resolve(given, writing=True), self._journal.state
        if len(data := content.encode()) > MAX_FILE_BYTES:
            raise ToolError(f"the content is past the limit of {MAX_FILE_BYTES:,} bytes")
        before, earlier, seen = self.content(path), self._written.get(path), state.talks[agent].seen.get(path)
        version = None if before is None else digest(before)
        if before is None and (self.is_folder(path) or any(self.is_file(str(above)) for above in Path(path).parents)):
            raise ToolError(f"cannot write {path}: a file and a folder would have the same name")
        if before not in (None, data) and (seen != version if seen else earlier is not None):
            raise ToolError(f"{path} was changed by someone else; read it, then write again")
        on_disk = self._registry().config.workspace.write
        if on_disk:
            try:
                write_disk(Path(self.full(path)), content)
            except OSError as error:
                raise ToolError(f"cannot write {path}: {error.strerror}") from None
        base = self._written[path].base if self._is_virtual(path) else version and state.last_read.get(path, version)
        original = None if earlier or before is None else before.decode(errors="replace")
        self._journal.emit(FileWritten(agent, path, content, base, on_disk, original))
        self._journal.emit(FileRead(agent, path, digest(data)))
        return path

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self.full(path)) or bool(self._virtual.get(f"{path}/"))

    def is_file(self, path: str) -> bool:
        return self._is_virtual(path) or os.path.isfile(self.full(path))

    def _is_virtual(self, path: str) -> bool:
        return path in self._virtual.get("", ())

    def children(self, folder: str) -> list[str]:
        """Paths of what a resolved folder holds; folders end in a slash."""
        prefix = f"{folder}/" if folder else ""
        names = {path for path, _ in self._scan(prefix, self._ignores_above(prefix))}
        for path in self._virtual_below(prefix):
            name, slash, _ = path[len(prefix) :].partition("/")
            names.add(prefix + name + slash)
        return sorted(names)

    def files(self, folder: str, depth: float = float("inf")) -> list[str]:
        """Every file down to `depth` levels below a resolved folder, in order."""
        prefix = f"{folder}/" if folder else ""
        found = set(self._virtual_below(prefix))
        pending = [(prefix, self._ignores_above(prefix), 1)]
        while pending:
            prefix, ignores, level = pending.pop()
            for path, inner in self._scan(prefix, ignores):
                if not path.endswith("/"):
                    found.add(path)
                elif level < depth:
                    pending.append((path, inner, level + 1))
        return sorted(found)

    def _virtual_below(self, prefix: str) -> Iterator[str]:
        # A copy, because listings run on a thread while tasks write.
        return (path for path in list(self._virtual.get(prefix, ())) if not self.guard.denies(path))

    def _ignores_above(self, prefix: str) -> Ignores:
        return Ignores.above(self._top, self.full(prefix))

    def _scan(self, prefix: str, ignores: Ignores) -> Iterator[tuple[str, Ignores]]:
        guard = self.guard
        try:
            entries = [*os.scandir(self.full(prefix))]
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return
        if any(entry.name == ".gitignore" for entry in entries):
            ignores = ignores.with_file(self.full(prefix))
        for entry in entries:
            path = prefix + entry.name + "/" * entry.is_dir(follow_symlinks=False)
            if not (path.endswith("/") or entry.is_file()) or guard.denies(path) or ignores.covers(self.full(path)):
                continue
            if not _UNDECODABLE.search(path) and not (entry.is_symlink() and not guard.allows(path)):
                yield path, ignores
