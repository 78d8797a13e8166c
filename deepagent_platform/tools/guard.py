"""Which paths an agent may read and write."""

import os
import posixpath
import re
import sys
from functools import cached_property
from pathlib import Path

from pathspec import GitIgnoreSpec

from deepagent_platform.config.registry import Registry
from deepagent_platform.tools.base import ToolError

_BUILT_IN = re.compile(
    r"(?:^|/)(?:\.env[^/]*|\.git|\.deepagent|\.ssh|\.gnupg|\.aws|\.netrc|\.git-credentials"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|[^/]*\.(?:pem|key|p12|pfx|ppk|jks|keystore))(?:/|$)"
)
_KEY_FILE = re.compile(rb'\s*(?:\{[^{}]{0,400}"private_key"\s*:\s*")?-----BEGIN [A-Z0-9 ]*PRIVATE KEY')
_PACKAGE = Path(__file__).parent.parent


class Denied(ToolError):
    """The path is in the workspace, but agents may not have it."""


def _is_imported(full: str) -> bool:
    """Covers what a Python tool's module imports in turn."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in sys.modules.copy().values())
    return full.endswith(".py") and full in files


class Guard:
    """Names are compared in lower case, because many file systems ignore case."""

    def __init__(self, root: str, registry: Registry) -> None:
        self.root, self.registry = root, registry
        patterns = [pattern.lower().removeprefix("./") for pattern in registry.config.workspace.deny]
        self._denied = GitIgnoreSpec.from_lines(patterns) if patterns else None

    def denies(self, path: str) -> bool:
        path = path.lower()
        return bool(_BUILT_IN.search(path) or (self._denied and self._denied.match_file(path)))

    def allows(self, path: str) -> bool:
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
        if self.denies(path) or (asked != path and self.denies(asked)):
            raise Denied(f"access to {given} is denied")
        if writing and (self.is_own(path) or _is_imported(real)):
            raise Denied(f"writing {given} is denied: it is part of the agents' own config")
        return path

    def check_content(self, path: str, data: bytes) -> None:
        if _KEY_FILE.match(data, 0, 1000):
            raise Denied(f"access to {path} is denied: it is a private key")

    def is_own(self, path: str) -> bool:
        full = Path(self.root.lower(), path.lower())
        return not self._own.isdisjoint(map(str, (full, *full.parents)))

    @cached_property
    def _own(self) -> set[str]:
        registry = self.registry
        modules = {
            (source.python or "").partition(":")[0].partition(".")[0] for source in registry.config.tools.values()
        }
        commands = [
            part for source in registry.config.tools.values() if source.mcp for part in source.mcp.command or ()
        ]
        paths = [
            *registry.own_paths,
            _PACKAGE,
            registry.root / "agents.yaml",
            *(registry.root / f"{module}{suffix}" for module in modules if module for suffix in ("", ".py")),
            *(registry.root / part for part in commands if os.path.isfile(registry.root / part)),
        ]
        return {os.path.realpath(path).lower() for path in paths}
