"""What the two ways to confine a command have in common."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from deepagent_platform.config.schema import SandboxConfig
from deepagent_platform.sandbox.command import Command
from deepagent_platform.sandbox.mirror import parents_of
from deepagent_platform.sandbox.process import Ended
from deepagent_platform.sandbox.survey import Folder, Survey
from deepagent_platform.sandbox.toolchain import Toolchain


@dataclass(frozen=True)
class Job:
    command: Command
    settings: SandboxConfig
    toolchain: Toolchain
    survey: Survey

    def folders(self) -> Iterator[Folder]:
        return self.survey.folders(opened=parents_of(self.command.files))


@dataclass
class Touched:
    """What a command did to its files."""

    folder: str
    """Where the written ones can be read."""
    written: dict[str, os.stat_result] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    """Files, and folders with all that they held before."""


class Backend(Protocol):
    """It runs one command at a time, in a scratch folder of its own."""

    def __init__(self, root: str, scratch: str) -> None: ...

    def run(self, job: Job) -> AbstractContextManager[tuple[Ended, Touched]]:
        """What the command wrote lasts until the context ends. Raises NoSandbox if a program or library is missing."""
