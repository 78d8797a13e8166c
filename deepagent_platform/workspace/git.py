"""Runs git, which alone knows what a repository ignores and tracks."""

import os
import subprocess
import tempfile
from pathlib import Path

from deepagent_platform.errors import ToolError
from deepagent_platform.util.text import one_line

_SECONDS = 120
# A git hook sets these for its own repository, which need not be the one that is asked about.
_OF_THE_CALLER = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


class GitError(ToolError):
    """Git is missing, or refused a command."""


def repository_of(folder: str) -> str | None:
    """The top of the repository that holds a folder, if one does."""
    for candidate in (Path(folder), *Path(folder).parents):
        if os.path.exists(candidate / ".git"):
            return str(candidate)
    return None


def git(folder: str, *arguments: str, options: tuple[str, ...] = ()) -> bytes | None:
    """What a git command prints, or None if it answers "no" by exiting 1 in silence. Raises GitError."""
    # A repository under review must not get to run its own programs through git's settings.
    command = ["git", "-c", "core.fsmonitor=false", *options, *arguments]
    env = {name: value for name, value in os.environ.items() if name not in _OF_THE_CALLER}
    try:
        done = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, stdin=subprocess.DEVNULL, timeout=_SECONDS, check=False
        )
    except OSError as error:
        raise GitError(f"cannot run git in {folder}: {error.strerror}; is git installed?") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git {arguments[0]} did not end within {_SECONDS} s") from None
    if done.returncode == 1 and not done.stderr:
        return None
    if done.returncode:
        raise GitError(f"git {arguments[0]}: {one_line(done.stderr.decode(errors='replace'), 200)}")
    return done.stdout


def ignored_below(folder: str, root: str) -> set[str]:
    """What git ignores below a folder, relative to it. Folders end in a slash, and their contents are not listed.

    Where there is no repository that git can use, the workspace's `root` stands for its top. A folder that is itself
    ignored was asked for by name, and is held only to the ignore files inside it.
    """
    top, ignored = repository_of(folder), None
    if top:
        try:
            # Listing runs none of the repository's programs, so it may be another user's, as in many CI jobs.
            ignored = _ignored(folder, top, ("-c", f"safe.directory={top}"))
        except GitError:
            top = None
    if ignored is not None:
        return ignored
    with tempfile.TemporaryDirectory() as empty:
        git(empty, "init", "--quiet", "--bare", "--template=")
        if top is None:
            ignored = _ignored(folder, root, (f"--git-dir={empty}", f"--work-tree={root}"))
        if ignored is None:
            ignored = _ignored(folder, folder, (f"--git-dir={empty}", "--work-tree=."))
    return ignored or set()


def _ignored(folder: str, top: str, options: tuple[str, ...]) -> set[str] | None:
    """None if the folder is itself ignored."""
    if not os.path.samefile(top, folder) and git(folder, "check-ignore", ".", options=options):
        return None
    return set(os.fsdecode(git(folder, *_LIST_IGNORED, options=options) or b"").split("\0"))
