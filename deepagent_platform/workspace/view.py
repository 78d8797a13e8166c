"""The files that agents see: the disk below one folder, under the run's virtual files. Every route comes here."""

import os
import re
from pathlib import Path

from deepagent_platform.config.registry import CurrentRegistry
from deepagent_platform.errors import ToolError
from deepagent_platform.events import FileRead, FileWritten
from deepagent_platform.store.journal import Journal
from deepagent_platform.util.text import digest
from deepagent_platform.util.threads import Threads
from deepagent_platform.workspace import edits
from deepagent_platform.workspace.disk import MAX_FILE_BYTES, decode, read_disk, write_disk
from deepagent_platform.workspace.guard import Denied, Guard
from deepagent_platform.workspace.listing import Listing, walk
from deepagent_platform.workspace.private_keys import KeyDamaged, find_keys, hide_keys_in_bytes

STANDARD_INPUT = "-"
_KEY_FILE = re.compile(rb'\s*(?:\{[^{}]{0,400}"private_key"\s*:\s*")?-----BEGIN [A-Z0-9 ]*PRIVATE KEY')


def with_keys_of(on_disk: bytes | None, content: str, path: str) -> bytes:
    """The bytes to put on the disk for an agent's text. Raises ToolError if they would damage the file there."""
    try:
        return find_keys(_editable_text(on_disk or b"", path)).restore(content).encode()
    except KeyDamaged:
        raise ToolError(
            f"cannot write {path}: a hidden private key can only stay where it is, whole and between its first and "
            "last lines; it cannot be copied, moved or removed"
        ) from None


def _editable_text(data: bytes, path: str) -> str:
    try:
        return decode(data, path, "utf-8", "strict")
    except ToolError as error:
        raise ToolError(f"cannot change this file without damaging it: {error}") from None


class Workspace:
    def __init__(self, root: Path | str, registry: CurrentRegistry, journal: Journal | None = None) -> None:
        self.root = os.path.realpath(root)
        self._registry, self._journal = registry, journal
        self._written = journal.state.files if journal else {}
        self._virtual = journal.state.virtual_below if journal else {}
        self._guard = Guard(self.root, registry())
        self.threads = Threads(4)
        """For listings and searches, which would hold up the event loop."""

    @property
    def guard(self) -> Guard:
        if self._guard.registry is not self._registry():
            self._guard = Guard(self.root, self._registry())
        return self._guard

    def full(self, path: str) -> str:
        return f"{self.root}/{path}"

    def content(self, path: str) -> bytes | None:
        """The bytes at a resolved path, if any, with private keys hidden."""
        if self._is_virtual(path):
            return self._written[path].content.encode()
        if path == STANDARD_INPUT and self._journal and self._journal.state.input is not None:
            return self._journal.state.input.encode()
        return self.on_disk(path)

    def on_disk(self, path: str) -> bytes | None:
        """As `content`, but without the virtual files."""
        data = read_disk(self.full(path), path)
        return None if data is None else self.visible(path, data)

    def visible(self, path: str, data: bytes) -> bytes:
        """What agents may see of a file's bytes. Raises Denied if the file is a private key and little else."""
        if _KEY_FILE.match(data, 0, 1000) and not self.guard.is_allowed(path):
            raise Denied(f"access to {path} is denied: it is a private key")
        return hide_keys_in_bytes(data)

    def read(self, given: str, agent: str | None, errors: str = "replace") -> str:
        """A file's text. The version that `agent` saw is noted, so that a later write cannot undo another's."""
        path = self.guard.resolve(given)
        return decode(self._read_bytes(path, agent), path, errors=errors)

    def _read_bytes(self, path: str, agent: str | None) -> bytes:
        if (data := self.content(path)) is None:
            raise ToolError(f"no file {path} in the workspace")
        if agent and self._journal:
            self._journal.emit(FileRead(agent, path, digest(data)))
        return data

    def write(self, given: str, content: str, agent: str) -> str:
        """Create or replace a file. Returns its path."""
        assert self._journal
        path = self.guard.resolve(given, writing=True)
        before = self.content(path)
        if before is None:
            if self.is_folder(path) or any(self.is_file(str(above)) for above in Path(path).parents):
                raise ToolError(f"cannot write {path}: a file and a folder would have the same name")
            return self._save(path, None, content, agent)
        text = _editable_text(before, path)
        content = edits.rewrite(text, content)
        seen = self._journal.state.seen_by(agent).get(path)
        is_unseen = seen != digest(before) if seen else path in self._written
        if is_unseen and content != text:
            raise ToolError(f"{path} was changed by someone else; read it, then write again")
        return self._save(path, before, content, agent)

    def edit(self, given: str, old: str, new: str, agent: str) -> str:
        """Replace text that occurs once in a file. Returns its path."""
        path = self.guard.resolve(given, writing=True)
        before = self._read_bytes(path, agent)
        return self._save(path, before, edits.replace_once(_editable_text(before, path), old, new), agent)

    def _save(self, path: str, before: bytes | None, content: str, agent: str) -> str:
        assert self._journal
        if len(data := content.encode()) > MAX_FILE_BYTES:
            raise ToolError(f"the content is past the limit of {MAX_FILE_BYTES:,} bytes")
        for_disk = with_keys_of(read_disk(self.full(path), path), content, path)
        on_disk = self._registry().config.workspace.write
        if on_disk:
            try:
                write_disk(Path(self.full(path)), for_disk)
            except ToolError as error:
                raise ToolError(f"cannot write {path}: {error}") from None
            data = hide_keys_in_bytes(for_disk)
        base = original = None
        if self._is_virtual(path):
            base = self._written[path].base
        elif before is not None:
            base = self._journal.state.last_read.get(path) or digest(before)
            original = None if path in self._written else before.decode()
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
        listing = walk(self.guard, folder, 1)
        names = {*listing.files, *listing.folders}
        for path in self._virtual_below(folder):
            name, slash, _ = path[len(prefix) :].partition("/")
            names.add(prefix + name + slash)
        return sorted(names)

    def listing(self, folder: str, depth: float = float("inf")) -> Listing:
        """What lies down to `depth` levels below a resolved folder, with its files in order."""
        listing = walk(self.guard, folder, depth)
        listing.files = sorted({*listing.files, *self._virtual_below(folder)})
        return listing

    def _virtual_below(self, folder: str) -> list[str]:
        # A copy, because listings run on a thread while tasks write.
        paths = list(self._virtual.get(f"{folder}/" if folder else "", ()))
        return [path for path in paths if not self.guard.denies(path)]
