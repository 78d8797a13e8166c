"""Reads and writes single files on the disk."""

import codecs
import os
import secrets
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from deepagent_platform.errors import ToolError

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
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ToolError(f"cannot read {path}: {error.strerror}") from None


def check_writable(full: Path) -> None:
    """Raises ToolError for a read-only file, which replacing it would overrule, or a read-only folder."""
    if os.path.exists(full) and not (os.access(full, os.W_OK) and full.stat().st_mode & 0o222):
        raise ToolError("the file is read-only")
    folder = next(parent for parent in full.parents if os.path.exists(parent))
    if not (os.access(folder, os.W_OK) and folder.stat().st_mode & 0o222):
        raise ToolError("its folder is read-only")


def write_disk(full: Path, data: bytes) -> None:
    """Replace a file in one step, keeping its owner, permissions and attributes. Raises ToolError with the cause."""
    check_writable(full)
    partial = full.with_name(f".deepagent-{secrets.token_hex(6)}.tmp")
    try:
        full.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "xb") as file:
            if full.exists():
                status = full.stat()
                with suppress(OSError):  # only root may give a file away
                    os.chown(partial, status.st_uid, status.st_gid)
                shutil.copystat(full, partial)
            file.write(data)
            file.flush()
            os.utime(partial)
            os.fsync(file.fileno())
        partial.replace(full)
    except OSError as error:
        raise ToolError((error.strerror or str(error)).lower()) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def decode(data: bytes, path: str, encoding: str = "utf-8-sig", errors: str = "replace") -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ToolError(f"{path} is UTF-16; save it as UTF-8")  # text, so not to be skipped like a binary
    if b"\0" in data[:8192]:
        raise NotText(f"{path} is binary, not UTF-8 text")
    try:
        return data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise NotText(f"{path}:{line}: this is not UTF-8; save the file as UTF-8") from None
