"""What is asked of a sandbox, here or on a worker, and what comes back."""

from typing import Protocol

from msgspec import Struct

from deepagent_platform.errors import ToolError
from deepagent_platform.store.layers import Changes, File
from deepagent_platform.util.timing import Clock

Files = dict[str, File | None]
"""What lies over the disk. None stands for a deleted file."""
TIMED_OUT = 124


class NoSandbox(ToolError):
    """This machine cannot confine a command. The message says what to install."""


class Command(Struct):
    text: str
    seconds: float
    files: Files
    keeps_changes: bool


TRIAL = Command("true", seconds=60, files={}, keeps_changes=False)


class CommandResult(Struct):
    exit_code: int
    output: str
    seconds: float
    changes: Changes = {}
    not_kept: dict[str, str] = {}
    """The paths whose change was left out, with the reason."""


class Shell(Protocol):
    async def run(self, command: Command, step: str, clock: Clock) -> CommandResult:
        """`step` is the same after a resume. Raises ToolError if the command could not be run."""

    async def prepare(self) -> None:
        """Raises NoSandbox if no command could run."""
