"""Which paths an agent may read and write."""

import os
import posixpath
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pathspec import GitIgnoreSpec

from deepagent_platform.config.registry import Registry
from deepagent_platform.errors import ToolError
from deepagent_platform.store.database import STORE_FOLDER
from deepagent_platform.workspace.credentials import is_credential

_PACKAGE = Path(__file__).parent.parent


class Denied(ToolError):
    """The path is in the workspace, but agents may not have it."""


def _is_imported(full: str) -> bool:
    """Whether Python has loaded this file. It covers what a Python tool's module imports in turn."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in sys.modules.copy().values())
    return full.endswith(".py") and full in files


def _spec(patterns: Iterable[str]) -> GitIgnoreSpec | None:
    lines = [pattern.lower().removeprefix("./") for pattern in patterns]
    return GitIgnoreSpec.from_lines(lines) if lines else None


class Guard:
    """Names are compared in lower case, because many file systems ignore case."""

    def __init__(self, root: str, registry: Registry) -> None:
        self.root, self.registry = root, registry
        settings = registry.config.workspace
        self._denied, self._allowed = _spec(settings.deny), _spec(settings.allow)
        # Either may be a link to a place with an innocent name.
        own = [registry.root / ".env", registry.root / STORE_FOLDER]
        places = [*map(os.path.realpath, own), os.path.join(os.path.realpath(registry.root), ".env")]
        self._never = tuple(f"/{os.path.relpath(place, root).lower()}/" for place in places)

    def denies(self, path: str) -> bool:
        """`path` ends in a slash if it is a folder."""
        path = path.lower()
        if f"/{STORE_FOLDER}/" in f"/{path}/" or f"/{path}/".startswith(self._never):
            return True
        if self._denied and self._denied.match_file(path):
            return True
        return is_credential(path) and not self.is_allowed(path)

    def is_allowed(self, path: str) -> bool:
        """Whether `workspace.allow` names the path."""
        return bool(self._allowed and self._allowed.match_file(path.lower()))

    def may_hold_allowed(self, folder: str) -> bool:
        """Whether `workspace.allow` names something inside a folder, which is then walked even if it is denied."""
        return any(folder.lower() in pattern.lower() for pattern in self.registry.config.workspace.allow)

    def can_read(self, path: str) -> bool:
        try:
            self.resolve(path)
        except ToolError:
            return False
        return True

    def relative(self, given: str) -> str:
        """`/a`, `./a` and the workspace's own absolute path all mean `a`."""
        inside = given[len(self.root) :] if f"{given}/".startswith(f"{self.root}/") else given
        return inside.lstrip("/")

    def resolve(self, given: str, *, writing: bool = False) -> str:
        """The path from the workspace's root, with links followed. Raises ToolError if it is out of bounds."""
        if "\0" in given or len(given) > 4096:
            raise ToolError("that is not a valid path")
        asked = posixpath.normpath(self.relative(given))
        real = os.path.realpath(f"{self.root}/{asked}")
        if not f"{real}/".startswith(f"{self.root.rstrip('/')}/"):
            raise ToolError(f"{given} is outside the workspace")
        path = real[len(self.root) :].lstrip("/")
        slash = "/" if os.path.isdir(real) else ""
        if any(self.denies(name + slash) for name in {path, asked}):
            raise Denied(f"access to {given} is denied")
        if writing and ".git" in path.lower().split("/"):
            raise Denied(f"writing {given} is denied: it is part of git's own files")
        if writing and (self.is_own(path) or _is_imported(real)):
            raise Denied(f"writing {given} is denied: it is part of the agents' own config")
        return path

    def is_own(self, path: str) -> bool:
        full = Path(self.root.lower(), path.lower())
        return not self._own.isdisjoint(map(str, (full, *full.parents)))

    @cached_property
    def _own(self) -> set[str]:
        registry = self.registry
        sources = registry.config.tools.values()
        modules = {(source.python or "").partition(":")[0].partition(".")[0] for source in sources}
        commands = [part for source in sources if source.mcp for part in source.mcp.command or ()]
        paths = [
            *registry.own_paths,
            _PACKAGE,
            registry.root / "agents.yaml",
            *(registry.root / f"{module}{suffix}" for module in modules if module for suffix in ("", ".py")),
            *(registry.root / part for part in commands if os.path.isfile(registry.root / part)),
        ]
        return {os.path.realpath(path).lower() for path in paths}
