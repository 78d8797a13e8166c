"""What git ignores, without running git: a workspace need not be a repository."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

_LARGEST_FILE = 2**20


def repository_of(folder: str) -> str:
    """The top of the repository that holds a folder; outside one, the folder itself."""
    return next((str(top) for top in (Path(folder), *Path(folder).parents) if os.path.exists(top / ".git")), folder)


@lru_cache(maxsize=256)
def _spec(text: str) -> GitIgnoreSpec:
    lines = []
    for line in text.splitlines():
        try:
            GitIgnoreSpec.from_lines([line])
        except ValueError:
            continue  # git passes over a pattern that it cannot read, too
        lines.append(line)
    return GitIgnoreSpec.from_lines(lines)


@dataclass(frozen=True)
class Ignores:
    """The rules in force in a folder, the nearest first. Paths are absolute, and those of folders end in a slash."""

    rules: tuple[tuple[int, GitIgnoreSpec], ...] = ()

    @classmethod
    def above(cls, top: str, folder: str) -> "Ignores":
        """What a folder inherits. One that is ignored itself but asked for by name inherits nothing."""
        path = f"{top}/"
        ignores = cls().with_file(path, ".git/info/exclude")
        for part in filter(None, folder[len(path) :].split("/")):
            ignores = ignores.with_file(path)
            path += f"{part}/"
            if ignores.covers(path):
                ignores = cls()
        return ignores

    def with_file(self, folder: str, name: str = ".gitignore") -> "Ignores":
        if not (os.path.isfile(file := folder + name) and os.access(file, os.R_OK)):
            return self
        with open(file, encoding="utf-8-sig", errors="replace") as rules:
            return Ignores(((len(folder), _spec(rules.read(_LARGEST_FILE))), *self.rules))

    def covers(self, path: str) -> bool:
        for start, spec in self.rules:
            if (verdict := spec.check_file(path[start:]).include) is not None:
                return verdict
        return False
