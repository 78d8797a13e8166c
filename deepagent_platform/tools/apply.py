"""Puts a run's virtual files on the disk."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from deepagent_platform.events import FileWritten
from deepagent_platform.text import count, digest
from deepagent_platform.tools.base import ToolError
from deepagent_platform.tools.guard import Guard
from deepagent_platform.tools.workspace import read_disk, write_disk


@dataclass(frozen=True)
class Change:
    path: str
    full: Path
    before: str | None
    after: str
    refusal: str | None

    def diff(self) -> str:
        old, new = ((text or "").splitlines(keepends=True) for text in (self.before, self.after))
        lines = difflib.unified_diff(
            old, new, "/dev/null" if self.before is None else f"a/{self.path}", f"b/{self.path}"
        )
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)

    def write(self) -> FileWritten:
        """Returns the event that ends the file's life as a virtual one."""
        write_disk(self.full, self.after)
        return FileWritten("apply", self.path, self.after, None, on_disk=True)


def tally(changes: list[Change], verb: str = "wrote") -> str:
    refused = [f"refused {change.path}: {change.refusal}" for change in changes if change.refusal]
    return "\n".join([*refused, f"{verb} {count(len(changes) - len(refused), 'file')}"])


def pending_changes(files: Iterable[FileWritten], guard: Guard) -> list[Change]:
    """The guard is asked again, since links and the config may have changed."""
    changes = []
    for file in files:
        full, before, refusal = Path(guard.root, file.path), None, None
        try:
            if guard.resolve(file.path, writing=True) != file.path:
                raise ToolError("it is now a link to another file")
            before = read_disk(str(full), file.path)
            if before != file.content.encode() and (None if before is None else digest(before)) != file.base:
                refusal = "it changed on disk since the run read it"
        except ToolError as error:
            refusal = str(error)
        changes.append(
            Change(file.path, full, None if before is None else before.decode(errors="replace"), file.content, refusal)
        )
    return changes
