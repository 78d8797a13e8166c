"""Recordings on the disk: one YAML file for each sample and model, whose steps are found by their content."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import yaml

from deepagent_platform.config.faults import shown
from deepagent_platform.errors import DeepAgentError, StoreError, ToolError
from deepagent_platform.store.database import Store
from deepagent_platform.util.text import one_line
from deepagent_platform.workspace.disk import write_disk

_HEADING = "# Written by `deepagent test --record`.\n"


class RecordedModel(msgspec.Struct, omit_defaults=True):
    """All of a model that shapes the requests to it."""

    label: str
    context_tokens: int
    small: bool = False
    last_resort: bool = False


class Setup(msgspec.Struct, omit_defaults=True):
    """What all the requests of one agent start with."""

    model: str
    system: str = ""
    tools: list[str] = []


class Step(msgspec.Struct, omit_defaults=True):
    """A request to a model, a call of a tool or a command. Only `key` is matched; `agent` and `sent` are for people."""

    key: str
    agent: str
    sent: list[dict[str, Any]]
    """For a model, the messages since its last reply."""
    got: dict[str, Any]


class Recording(msgspec.Struct, omit_defaults=True):
    inputs: str = ""
    """A fingerprint of what the user wrote of all this."""
    built_in: str = ""
    """And of what we wrote."""
    models: dict[str, RecordedModel] = {}
    tools: dict[str, list[dict[str, Any]]] = {}
    tool_code: dict[str, str] = {}
    """A fingerprint of each Python tool's file."""
    agents: dict[str, Setup] = {}
    steps: list[Step] = []


class Damaged(DeepAgentError):
    """A recording cannot be read."""


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: Any, text: str) -> Any:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


_Dumper.add_representer(str, _text)


def to_yaml(data: Any) -> str:
    """With texts of several lines as blocks, which read and diff as they are."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)


def readable(value: Any) -> Any:
    """YAML writes no block for a text with a space at the end of a line."""
    if isinstance(value, dict):
        return {key: readable(item) for key, item in value.items()}
    return re.sub(r"(?m)[ \t]+$", "", value) if isinstance(value, str) else value


def _read(path: Path) -> Recording | None:
    try:
        return msgspec.convert(yaml.load(path.read_bytes(), Loader=yaml.CSafeLoader), Recording)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (yaml.YAMLError, msgspec.ValidationError, OSError) as error:
        cause = one_line(str(error), 200)
        raise Damaged(f"the recording {shown(path)} cannot be read ({cause}); restore it, or pass --record") from None


def _files_in(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.yaml"))


class Library:
    """All the recordings of a test. A sample's own file is read first, and the others only if that lacks something.

    What is paid for is kept beside the store until a recording holds it, so a stop or a comparison loses nothing.
    """

    def __init__(self, folders: Iterable[Path], store: Store) -> None:
        self._unread, self._store = list(dict.fromkeys(folders)), store
        self._spare = store.folder / "replies"
        self._files: dict[Path, Recording | None] = {}
        self._answers: dict[str, dict[str, Any]] = {}
        self.turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """Samples that need the same answer take turns, so that only the first pays."""

    def file(self, path: Path) -> Recording | None:
        """Raises Damaged."""
        if path not in self._files:
            self._files[path] = recording = _read(path)
            for step in recording.steps if recording else ():
                self._answers.setdefault(step.key, step.got)
        return self._files[path]

    def everything(self) -> dict[Path, Recording]:
        while self._unread:
            for path in _files_in(self._unread.pop(0)):
                with suppress(Damaged):
                    self.file(path)
        return {path: recording for path, recording in self._files.items() if recording}

    def find(self, key: str, *, among_spares: bool) -> dict[str, Any] | None:
        if key not in self._answers and self._unread:
            self.everything()
        if key not in self._answers and among_spares:
            with suppress(OSError, msgspec.DecodeError):
                self._answers[key] = msgspec.json.decode((self._spare / key).read_bytes())
        return self._answers.get(key)

    def keep(self, key: str, answer: dict[str, Any]) -> None:
        self._answers[key] = answer
        try:
            self._store.make_folder()
            self._spare.mkdir(exist_ok=True)
            (self._spare / key).write_bytes(msgspec.json.encode(answer))
        except OSError as error:
            raise StoreError(f"cannot keep a reply in {self._spare}: {error.strerror}") from None

    def save(self, path: Path, recording: Recording) -> bool:
        """False if the file held the same already."""
        with suppress(Damaged):
            old = self.file(path)
            if old and msgspec.structs.replace(old, built_in=recording.built_in) == recording:
                return False
        self.everything()  # another sample may need a step that this file is about to lose
        try:
            write_disk(path, (_HEADING + to_yaml(msgspec.to_builtins(recording))).encode())
        except ToolError as error:
            raise StoreError(f"cannot write {shown(path)}: {error}") from None
        self._files[path] = recording
        for step in recording.steps:
            (self._spare / step.key).unlink(missing_ok=True)
        return True


def recording_path(folder: Path, slug: str, model: str) -> Path:
    """`model` is empty for the config's own."""
    return folder / f"{slug}{'@' if model else ''}{model}.yaml"


def prune(folder: Path, slugs: Container[str]) -> int:
    """Remove the recordings, for any model, of samples that no longer exist. Says how many."""
    removed = 0
    for path in _files_in(folder):
        slug = path.relative_to(folder).with_suffix("").as_posix().partition("@")[0]
        if slug not in slugs and path.read_bytes().startswith(_HEADING.strip().encode()):
            path.unlink()
            removed += 1
    for below in sorted([folder, *folder.glob("*/")], reverse=True):
        with suppress(OSError):
            below.rmdir()
    return removed
