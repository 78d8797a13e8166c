"""Runs git, which alone knows what a repository ignores and tracks."""

import io
import os
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Container, Iterable
from pathlib import Path

from deepagent_platform.errors import ToolError
from deepagent_platform.util.text import one_line

Options = tuple[str, ...]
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


def git(
    folder: str,
    *arguments: str,
    options: Options = (),
    given: bytes = b"",
    answers: Container[int] = (0,),
    index: str | None = None,
) -> bytes | None:
    """What a git command prints, or None if it answers "no" by exiting 1 in silence. Raises GitError.

    `given` is its input, and `answers` are the exit codes that are no failure. `index` is a file in place of its own.
    """
    # A repository under review must not get to run its own programs through git's settings.
    command = ["git", "-c", "core.fsmonitor=false", *options, *arguments]
    env = {name: value for name, value in os.environ.items() if name not in _OF_THE_CALLER}
    if index:
        env["GIT_INDEX_FILE"] = index
    try:
        done = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, input=given, timeout=_SECONDS, check=False
        )
    except OSError as error:
        raise GitError(f"cannot run git in {folder}: {error.strerror}; is git installed?") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git {arguments[0]} did not end within {_SECONDS} s") from None
    if done.returncode in answers:
        return done.stdout
    if done.returncode == 1 and not done.stderr:
        return None
    raise GitError(f"git {arguments[0]}: {one_line(done.stderr.decode(errors='replace'), 200)}")


def files_at(commit: str, top: str, paths: Iterable[str]) -> dict[str, bytes]:
    """The content at a commit of those paths, from the repository's `top`, that are files or links to its files."""
    found = contents(top, (f"{commit}:{path}" for path in paths))
    return {name.removeprefix(f"{commit}:"): data for name, data in found.items()}


def contents(folder: str, objects: Iterable[str]) -> dict[str, bytes]:
    """Of those git objects that are files, from one process."""
    if not (asked := [name for name in objects if "\n" not in name]):
        return {}
    names = os.fsencode("".join(f"{name}\n" for name in asked))
    output = io.BytesIO(git(folder, "cat-file", "--batch", "--follow-symlinks", given=names) or b"")
    found = {}
    for name in asked:
        *kind, size = output.readline().split()
        if size.isdigit():
            data = output.read(int(size) + 1)[:-1]
            if kind[-1] == b"blob":
                found[name] = data
    return found


def ignored_below(folder: str, root: str) -> set[str]:
    """What git ignores below a folder, relative to it. Folders end in a slash, and their contents are not listed."""
    return _ask_what_is_ignored(folder, root, _LIST_IGNORED, b"")


def ignored_among(paths: Iterable[str], root: str) -> set[str]:
    """Those of the paths, from the workspace's root, that git ignores. They need not exist."""
    by_repository: dict[str, list[str]] = defaultdict(list)
    prefixes: dict[str, str] = {}
    for path in paths:
        if (folder := os.path.dirname(path)) not in prefixes:
            top = repository_of(f"{root}/{folder}") or root
            prefixes[folder] = f"{top[len(root) + 1 :]}/" if top.startswith(f"{root}/") else ""
        by_repository[prefixes[folder]].append(path)
    ignored = set()
    for prefix, own in by_repository.items():
        # With "./" ahead, git reads no name as one of its special pathspecs.
        names = os.fsencode("".join(f"./{path[len(prefix) :]}\0" for path in own))
        found = _ask_what_is_ignored(f"{root}/{prefix}", root, ("check-ignore", "-z", "--stdin"), names)
        ignored |= {prefix + name[2:] for name in found if name}
    return ignored


def _ask_what_is_ignored(folder: str, root: str, command: Options, given: bytes) -> set[str]:
    """Where there is no repository that git can use, the workspace's `root` stands for its top.

    A folder that is itself ignored was asked for by name, and is held only to the ignore files inside it.
    """

    def ask(top: str, *options: str) -> set[str] | None:
        if not os.path.samefile(top, folder) and git(folder, "check-ignore", ".", options=options):
            return None
        return set(os.fsdecode(git(folder, *command, options=options, given=given) or b"").split("\0"))

    top, ignored = repository_of(folder), None
    if top:
        try:
            # This runs none of the repository's programs, so it may be another user's, as in many CI jobs.
            ignored = ask(top, "-c", f"safe.directory={top}")
        except GitError:
            top = None
    if ignored is not None:
        return ignored
    with tempfile.TemporaryDirectory() as empty:
        git(empty, "init", "--quiet", "--bare", "--template=")
        if top is None:
            ignored = ask(root, f"--git-dir={empty}", f"--work-tree={root}")
        if ignored is None:
            ignored = ask(folder, f"--git-dir={empty}", "--work-tree=.")
    return ignored or set()
