"""Recognises the credential files of common tools by their paths, which `credentials.txt` lists."""

import re
from functools import cache, lru_cache
from pathlib import Path

import bracex

_BACKUP_SUFFIX = re.compile(r"(?:\.(?:bak|backup|old|orig|save|swp)|~)$")
_WILDCARD = re.compile(r"[*\[]")


class _Globs:
    """Globs for the end of a path. Most are plain endings, which spares each file of a listing a large regex."""

    def __init__(self, globs: list[str]) -> None:
        endings, patterns = [], []
        for glob in globs:
            if _WILDCARD.search(glob.removeprefix("*")):
                patterns.append(glob.replace(".", r"\.").replace("*", "[^/]*").replace("[!", "[^/"))
            else:
                endings.append(glob[1:] if glob.startswith("*") else f"/{glob}")
        self._endings = tuple(endings)
        self._pattern = re.compile(f"/(?:{'|'.join(patterns)})$") if patterns else None

    def match(self, path: str) -> bool:
        path = f"/{path}"
        return path.endswith(self._endings) or bool(self._pattern and self._pattern.search(path))


@cache
def _files_and_folders() -> tuple[_Globs, _Globs]:
    lines = (Path(__file__).parent / "credentials.txt").read_text().splitlines()
    globs = [glob for line in lines if line and not line.startswith("#") for glob in bracex.expand(line)]
    files = [glob for glob in globs if not glob.endswith("/")]
    folders = [glob.removesuffix("/") for glob in globs if glob.endswith("/")]
    return _Globs(files), _Globs(folders)


@lru_cache(maxsize=1024)
def _is_in_credential_folder(folder: str) -> bool:
    _, folders = _files_and_folders()
    while folder:
        if folders.match(folder):
            return True
        folder = folder.rpartition("/")[0]
    return False


def is_credential(path: str) -> bool:
    """`path` is relative and in lower case, and ends in a slash if it is a folder."""
    folder, _, name = path.rpartition("/")
    if _is_in_credential_folder(folder):
        return True
    files, _ = _files_and_folders()
    return bool(name) and files.match(_BACKUP_SUFFIX.sub("", path))
