"""The project's instruction files: as they are now, or as a commit has them."""

import os
import posixpath
from collections.abc import Iterable
from contextlib import suppress

from deepagent_platform.config.instructions import names_of
from deepagent_platform.config.sources import MAX_FILE_BYTES
from deepagent_platform.errors import ToolError
from deepagent_platform.store.layers import folders_above
from deepagent_platform.util.text import lines_of
from deepagent_platform.workspace.disk import decode
from deepagent_platform.workspace.git import files_at, ignored_among, repository_of
from deepagent_platform.workspace.private_keys import hide_keys
from deepagent_platform.workspace.view import Workspace

Texts = dict[str, str]
"""By the name of their file."""


def beside_config(workspace: Workspace, commit: str, names: Iterable[str]) -> dict[str, bytes] | None:
    """Files beside the config, as a commit has them. None if the config is not in the workspace's repository."""
    top, home = repository_of(workspace.root), os.path.realpath(workspace.guard.registry.root)
    if top is None or repository_of(home) != top:
        return None
    paths = {os.path.relpath(os.path.join(home, name), top): name for name in names}
    inside = [path for path in paths if not path.startswith("../")]
    return {paths[path]: data for path, data in files_at(commit, top, inside).items()}


class Conventions:
    def __init__(self, workspace: Workspace, commit: str | None = None) -> None:
        self._workspace, self._commit = workspace, commit
        self._registry = workspace.guard.registry
        self._names = names_of(self._registry.config)
        self._is_ignored: dict[str, bool] = {}

    def general(self) -> Texts:
        """Those beside the config, and those at the workspace's root if that is another folder."""
        workspace, home = self._workspace, os.path.realpath(self._registry.root)
        found = dict(self._registry.instructions)
        if self._commit and (committed := beside_config(workspace, self._commit, self._names)) is not None:
            found = self._chosen(_decoded(committed))
        texts = {
            name: _tidied(text)
            for name, text in found.items()
            if not workspace.guard.denies(os.path.relpath(os.path.join(home, name), workspace.root))
        }
        if home != workspace.root:
            own = self._in_folders([""])
            texts |= {f"the workspace's {name}": text for name, text in own.items() if text not in texts.values()}
        return {name: text for name, text in texts.items() if text}

    def nested(self, paths: Iterable[str]) -> Texts:
        """Those in the folders above these files, the outermost first. The general ones are not repeated."""
        tidy = {posixpath.normpath(self._workspace.guard.relative(path)) for path in paths}
        folders = {folder for path in tidy if not path.startswith("../") for folder in folders_above(path) if folder}
        if not folders:
            return {}
        home = f"{os.path.relpath(os.path.realpath(self._registry.root), self._workspace.root)}/"
        return self._in_folders(sorted(folders - {home}))

    def _in_folders(self, folders: list[str]) -> Texts:
        paths = [folder + name for folder in folders for name in self._names if "/" not in name]
        texts = self._chosen(_decoded(self._committed(paths) if self._commit else self._present(paths)))
        return {path: tidied for path, text in texts.items() if (tidied := _tidied(text))}

    def _chosen(self, texts: Texts) -> Texts:
        if self._registry.config.instructions is not None:
            return texts
        first: dict[str, str] = {}
        for path in texts:
            first.setdefault(posixpath.dirname(path), path)
        return {path: texts[path] for path in first.values()}

    def _committed(self, paths: list[str]) -> dict[str, bytes]:
        root = self._workspace.root
        top = repository_of(root) or root
        from_top = {os.path.relpath(f"{root}/{path}", top): path for path in paths}
        found = {from_top[path]: data for path, data in files_at(self._commit or "", top, from_top).items()}
        return {path: data for path, data in found.items() if not self._workspace.guard.denies(path)}

    def _present(self, paths: list[str]) -> dict[str, bytes]:
        workspace, found = self._workspace, {}
        for path in filter(workspace.is_file, paths):
            with suppress(ToolError):
                # An installed package does not get to instruct the agents.
                if path not in self._is_ignored:
                    self._is_ignored[path] = bool(ignored_among([path], workspace.root))
                if not self._is_ignored[path]:
                    found[path] = workspace.read_bytes(workspace.guard.resolve(path), None)
        return found


def _decoded(files: dict[str, bytes]) -> Texts:
    texts = {}
    for path, data in files.items():
        with suppress(ToolError):
            texts[path] = decode(data[:MAX_FILE_BYTES], path)
    return texts


def _tidied(text: str) -> str:
    return hide_keys("\n".join(lines_of(text)).strip())
