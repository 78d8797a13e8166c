"""Reads and writes single files on the disk."""

import codecs
import fcntl
import os
import shutil
import stat
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from deepagent_platform.errors import ToolError
from deepagent_platform.events import USUAL_MODE
from deepagent_platform.store.layers import File
from deepagent_platform.util.text import digest
from deepagent_platform.workspace.private_keys import KeyDamaged, find_keys

MAX_FILE_BYTES = 128 * 2**20


class NotText(ToolError):
    """The file is binary, or is in an encoding that cannot be read."""


def read_disk(full: str, path: str) -> bytes | None:
    """A file's bytes, or None if there is no such file. `path` is its name in errors."""
    try:
        status = os.stat(full)
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder; use ls" if stat.S_ISDIR(status.st_mode) else "no regular file"
            raise ToolError(f"{path or '.'} is {kind}")
        if status.st_size > MAX_FILE_BYTES:
            raise ToolError(f"{path} has {status.st_size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
        with open(full, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ToolError(f"cannot read {path}: {error.strerror}") from None


def mode_of(full: str) -> int:
    return os.stat(full).st_mode & 0o777


def is_emptied(root: str, folder: str, deleted: Container[str]) -> bool:
    """Whether a folder holds files, and would hold nothing without the deleted ones."""
    try:
        entries = list(os.scandir(f"{root}/{folder}"))
    except OSError:
        return False
    return bool(entries) and all(
        is_emptied(root, f"{folder}/{entry.name}", deleted)
        if entry.is_dir(follow_symlinks=False)
        else f"{folder}/{entry.name}" in deleted
        for entry in entries
    )


def with_keys(file: File | None, full: str, path: str) -> File | None:
    """A new version with the private keys of the disk's put back. Raises ToolError if it would damage one."""
    on_disk = None if os.path.isdir(full) else read_disk(full, path)
    # Latin-1 takes every byte there and back, whatever the file's encoding is.
    keys = find_keys((on_disk or b"").decode("latin-1"))
    try:
        data = keys.restore(file.data.decode("latin-1") if file else "").encode("latin-1")
    except KeyDamaged:
        raise ToolError(
            "a hidden private key can only stay where it is, whole and between its first and last lines; "
            "it cannot be copied, moved or removed"
        ) from None
    return File(data, file.mode) if file else None


def check_writable(full: Path) -> None:
    """Raises ToolError for a read-only file, which replacing it would overrule, or a read-only folder."""
    if os.path.exists(full) and not (os.access(full, os.W_OK) and full.stat().st_mode & 0o222):
        raise ToolError("the file is read-only")
    folder = next(parent for parent in full.parents if os.path.exists(parent))
    if not (os.access(folder, os.W_OK) and folder.stat().st_mode & 0o222):
        raise ToolError("its folder is read-only")


def put_on_disk(root: str, path: str, file: File | None, before: File | None) -> None:
    """Write or delete a file, and with it the folders that it leaves empty. Raises ToolError with the cause."""
    full = Path(root, path)
    if file:
        is_new_mode = file.mode != (before.mode if before else USUAL_MODE)
        write_disk(full, file.data, file.mode if is_new_mode else None)
        return
    try:
        full.unlink(missing_ok=True)
    except OSError as error:
        raise ToolError((error.strerror or str(error)).lower()) from None
    with suppress(OSError):
        for folder in Path(path).parents[:-1]:
            Path(root, folder).rmdir()


def write_disk(full: Path, data: bytes, mode: int | None = None) -> None:
    """Replace a file in one step, keeping its owner, permissions and attributes. Raises ToolError with the cause."""
    check_writable(full)
    # The name is always the same, so that the next write clears what a killed process left.
    partial = full.with_name(f".deepagent-{digest(os.fsencode(full.name))[:12]}.tmp")
    try:
        full.parent.mkdir(parents=True, exist_ok=True)
        with _locked(full.parent):
            try:
                partial.unlink(missing_ok=True)
                _write_like(partial, full, data, mode)
                partial.replace(full)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise ToolError((error.strerror or str(error)).lower()) from None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _write_like(new: Path, old: Path, data: bytes, mode: int | None) -> None:
    with open(new, "xb") as file:
        if old.exists():
            status = old.stat()
            with suppress(OSError):  # only root may give a file away
                os.chown(new, status.st_uid, status.st_gid)
            shutil.copystat(old, new)
        if mode is not None:
            new.chmod(mode)
        file.write(data)
        file.flush()
        os.utime(new)
        os.fsync(file.fileno())


def decode(data: bytes, path: str, encoding: str = "utf-8-sig", errors: str = "replace") -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ToolError(f"{path} is UTF-16; save it as UTF-8")  # text, so not to be skipped like a binary
    if b"\0" in data[:8192]:
        advice = "; workflows and readItems take it as a table" if path.lower().endswith(".xlsx") else ""
        raise NotText(f"{path} is binary, not UTF-8 text{advice}")
    try:
        return data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        in_excel = ', in Excel with the type "CSV UTF-8", or as .xlsx' if path.lower().endswith(".csv") else ""
        raise NotText(f"{path}:{line}: this is not UTF-8; save the file as UTF-8{in_excel}") from None
