"""The rows of a case's `dataset`."""

from pathlib import Path
from typing import Any

import msgspec

from deepagent_platform.config.faults import shown
from deepagent_platform.config.registry import Registry
from deepagent_platform.errors import ToolError
from deepagent_platform.tools.items import read_items
from deepagent_platform.workspace.view import Workspace


def read_rows(path: Path, registry: Registry) -> list[tuple[str, dict[str, Any]]]:
    """Each with the number of its line. What is no object is a row with the one column `text`. Raises ToolError."""
    if not path.is_file():
        raise ToolError(f"no file {shown(path)}; a dataset's path starts at its case file")
    path = path.resolve()
    root = registry.root.resolve() if path.is_relative_to(registry.root.resolve()) else path.parent
    items = read_items(Workspace(root, lambda: registry), path.relative_to(root).as_posix(), "auto")["items"]
    if any("text" not in item for item in items):
        raise ToolError(f"{path.name} should be a table, JSON lines or a list of lines, and be named so")
    return [(item["id"].rpartition(":")[2], _columns(item["text"])) for item in items]


def _columns(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.MsgspecError:
        return {"text": text}
