"""The tables that `map` has written, so that it replaces no file that holds a person's work."""

from contextlib import suppress
from pathlib import Path

from deepagent_platform.errors import ToolError
from deepagent_platform.store.database import Store
from deepagent_platform.util.text import digest
from deepagent_platform.workspace.disk import write_disk


class Outputs:
    """An empty file beside the store stands for each, named by a fingerprint of its content."""

    def __init__(self, store: Store) -> None:
        self._folder = store.folder / "written"

    def require_ours(self, path: Path) -> None:
        """Raises ToolError if a file is there that is not as `map` left it."""
        content = path.read_bytes() if path.is_file() else b""
        if content and not (self._folder / digest(content)).exists():
            raise ToolError(f"{path.name} exists, and is not as map wrote it; move it away, or pass --overwrite")

    def write(self, path: Path, content: bytes) -> None:
        write_disk(path, content)
        with suppress(OSError):  # then the next run asks before it replaces the file
            self._folder.mkdir(exist_ok=True)
            (self._folder / digest(content)).touch()
