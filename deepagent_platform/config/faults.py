"""What is wrong with a file, and where."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from deepagent_platform.errors import DeepAgentError, UsageError

Severity = Literal["error", "warning"]
OPTIONS = "(options)"
"""Stands for the file in a fault of a flag, or of a setting that a program gives."""


@dataclass(frozen=True, order=True)
class Fault:
    """An error or warning at a place in a file. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    message: str
    severity: Severity = "error"
    source: str = ""

    def __str__(self) -> str:
        label = "warning: " if self.severity == "warning" else ""
        # Settings from outside a file have a name in brackets, and no lines.
        place = (
            self.file
            if self.file.startswith("(") and self.file.endswith(")")
            else f"{self.file}:{self.line}:{self.column}"
        )
        head = f"{place}: {label}{self.message}"
        if not self.source.strip():
            return head
        start = max(0, self.column - 80)
        shown = self.source[start : start + 120].replace("\t", " ")
        return f"{head}\n    {shown}\n    {' ' * (self.column - 1 - start)}^"


class ConfigError(DeepAgentError):
    """The config cannot be used. `faults` lists every reason."""

    exit_code = 1

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = sorted(set(faults))
        if self.faults and all(fault.file == OPTIONS for fault in self.faults):
            self.exit_code = UsageError.exit_code
        super().__init__("\n".join(map(str, self.faults)))


@dataclass(frozen=True)
class Place:
    """A position in a file whose text is at hand."""

    path: Path
    text: str = field(default="", repr=False)
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{shown(self.path)}:{self.line}"

    def at(self, line: int, column: int = 1) -> "Place":
        return Place(self.path, self.text, line, column)

    def find(self, word: str, lines_down: int = 0) -> "Place":
        """Where `word` first stands, looking from `lines_down` below this place."""
        lines = self.text.split("\n")
        first = min(self.line + lines_down, len(lines))
        for number in range(first, len(lines) + 1) if word else ():
            column = lines[number - 1].find(word, self.column - 1 if number == self.line else 0)
            if column >= 0:
                return self.at(number, column + 1)
        return self.at(first, self.column if first == self.line else 1)

    def fault(self, message: str, severity: Severity = "error") -> Fault:
        source = "".join(self.text.split("\n", self.line)[self.line - 1 : self.line])
        return Fault(shown(self.path), self.line, self.column, message, severity, source)

    def error(self, message: str) -> ConfigError:
        return ConfigError([self.fault(message)])


def shown(path: Path) -> str:
    """A path as the person who typed the command would write it."""
    relative = os.path.relpath(path)
    return str(path) if relative.startswith(os.pardir + os.sep + os.pardir) else relative
