"""Finds a stored run's workspace again, after its project was copied or moved."""

import os
from pathlib import Path

from deepagent_platform.errors import UsageError
from deepagent_platform.events import RunStarted
from deepagent_platform.store.database import Store


def workspace_now(start: RunStarted, home: Path) -> Path:
    """Where the run's workspace is, given that its config and store are now in `home`. Raises UsageError."""
    workspace, home, here = Path(start.workspace), home.resolve(), Path.cwd()
    old_home = Path(start.home) if start.home else _guess_home(start, home)
    moved_along = Path(os.path.normpath(home / os.path.relpath(workspace, old_home)))
    found: Path | None = moved_along
    if old_home != home and not workspace.is_relative_to(old_home):
        # The config lay beside or below the workspace, and may have moved alone. Where the person stands decides.
        found = here if here in (moved_along, workspace) else None
    if found is None or not found.is_dir():
        raise UsageError(
            f"run {start.run} worked in {workspace}, and that folder or its config has moved since; "
            "name the folder to work in with --workspace"
        )
    return found


def _guess_home(start: RunStarted, home: Path) -> Path:
    """The first release did not record where the config was."""
    workspace = Path(start.workspace)
    if not workspace.is_dir():
        return workspace if home == Path.cwd() else home
    for folder in (workspace, *workspace.parents):
        with Store(folder) as store:
            if store.runs("id = ?", start.run):
                return folder
    return home
