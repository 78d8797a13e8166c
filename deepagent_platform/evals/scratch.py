"""What a sample runs in: a folder of its own, and a store that lasts no longer than it does."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from deepagent_platform.config.case_schema import Case
from deepagent_platform.config.registry import Registry
from deepagent_platform.errors import ToolError, UsageError
from deepagent_platform.evals.cases import FOLDER, RECORDINGS
from deepagent_platform.events import Event, RunStarted
from deepagent_platform.store.database import RunInfo, Store
from deepagent_platform.store.writer import StoreWriter
from deepagent_platform.util.text import digest
from deepagent_platform.workspace import edits
from deepagent_platform.workspace.git import git
from deepagent_platform.workspace.view import Workspace

MAX_FILES = 10_000
MAX_BYTES = 256 * 2**20
_COMMIT = ("-c", "user.name=deepagent", "-c", "user.email=deepagent@example.com", "-c", "core.hooksPath=/dev/null")
T = TypeVar("T")
E = TypeVar("E", bound=Event)


class Fixture:
    """A case's `workspace` folder, without recordings, and what git ignores or agents may not read."""

    def __init__(self, folder: Path | None, registry: Registry) -> None:
        self._folder = folder
        listed = Workspace(folder, lambda: registry).listing("").files if folder else []
        recordings = f"{registry.root.resolve()}/{FOLDER}/{RECORDINGS}/"
        self._paths = [path for path in listed if not f"{folder}/{path}".startswith(recordings)]
        sizes = [os.path.getsize(f"{folder}/{path}") for path in self._paths]
        if len(sizes) > MAX_FILES or sum(sizes) > MAX_BYTES:
            raise UsageError(f"the workspace {folder} is past the limit of {MAX_FILES:,} files or {MAX_BYTES:,} bytes")
        self._version = digest({path: digest(Path(f"{folder}/{path}").read_bytes()) for path in self._paths})

    def version(self, spec: Case) -> str:
        return digest([self._version, spec.files, spec.before, *(edit.model_dump() for edit in spec.edits)])

    @contextmanager
    def laid_out(self, spec: Case) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="deepagent-case-") as made:
            root = os.path.realpath(made)
            try:
                self._fill(root, spec)
            except (OSError, ToolError) as error:
                raise UsageError(f"cannot lay out its workspace: {str(error).replace(root, '.')}") from None
            yield root

    def _fill(self, root: str, spec: Case) -> None:
        self._copy(root)
        is_a_change = spec.before is not None or spec.edits
        if is_a_change:
            _write(root, spec.files if spec.before is None else spec.before)
            git(root, "init", "--quiet", "--template=", "--initial-branch=main")
            git(root, "add", "--all", "--force")
            git(root, "commit", "--quiet", "--allow-empty", "--no-gpg-sign", "--message=Before", options=_COMMIT)
        if spec.before is not None:
            for path in spec.before:
                os.unlink(f"{root}/{path}")
            self._copy(root)
        _write(root, spec.files)
        for edit in spec.edits:
            text = Path(root, edit.file).read_bytes().decode(errors="replace")
            _write(root, {edit.file: edits.replace(text, edit.old, edit.new, everywhere=False)[0]})
        if is_a_change:
            git(root, "add", "--all")  # so that git sees which files have moved

    def _copy(self, root: str) -> None:
        for path in self._paths:
            Path(root, path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(f"{self._folder}/{path}", f"{root}/{path}")


def _write(root: str, files: Mapping[str, str]) -> None:
    for path, text in files.items():
        Path(root, path).parent.mkdir(parents=True, exist_ok=True)
        Path(root, path).write_bytes(text.encode())


class MemoryStore(Store):
    """Holds one run. Writing each to the disk would take most of a replay's time, and only failures are looked at."""

    def __init__(self) -> None:
        super().__init__(Path(os.devnull))
        self.log: list[Event] = []

    def create(self, start: RunStarted) -> tuple[int, BinaryIO]:
        self.log = [start]
        return 1, open(os.devnull, "r+b", buffering=0)

    def append(self, run: int, events: list[Event], listing: Any = None) -> None:
        self.log += events

    def events(self, run: int) -> Iterator[Event]:
        return iter(list(self.log))

    def latest_first(self, run: int, kind: type[E]) -> Iterator[E]:
        return (event for event in reversed(self.log) if isinstance(event, kind))

    def runs(self, where: str = "1", *parameters: Any, limit: int = -1) -> list[RunInfo]:
        return []

    def outputs_of(self, tool: str, text: str) -> list[Any]:
        return []

    def index_results(self) -> None:
        return

    def results(self, fingerprint: str) -> list[Any]:
        return []


class MemoryWriter(StoreWriter):
    def __init__(self) -> None:
        self.store = MemoryStore()

    def submit(self, work: Callable[[Store], T]) -> asyncio.Future[T]:
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        done.set_result(work(self.store))
        return done
