"""Finds what has changed in the workspace since a run's stored steps looked at it."""

import re
import time
from typing import Any

from deepagent_platform.errors import ToolError
from deepagent_platform.events import Notice, Read, ToolFinished
from deepagent_platform.runtime.run import Run
from deepagent_platform.scripts.api import READING_HELPERS
from deepagent_platform.store.layers import folders_above
from deepagent_platform.tools.base import Caller
from deepagent_platform.util.text import count, digest, one_line, to_json
from deepagent_platform.util.threads import raise_if_abandoned
from deepagent_platform.workspace.view import STANDARD_INPUT

_SEARCH_SECONDS = 30
_SEARCHES = ("ls", "glob", "grep")
_MATCH = re.compile(r"(.*?):\d+: ")


async def changed_files(run: Run) -> list[str]:
    """The paths, in order. The run's own writes are no change."""
    read = await run.workspace.threads.run(_changed_since_read, run)
    return sorted(read | await _changed_since_searched(run))


def _changed_since_read(run: Run) -> set[str]:
    state = run.journal.state
    versions: dict[str, set[str]] = {}
    for (_, path), version in list(state.seen_on_disk.items()):
        versions.setdefault(path, set()).add(version)
    if state.input is not None:
        versions.pop(STANDARD_INPUT, None)
    changed = set()
    for path, seen_versions in versions.items():
        raise_if_abandoned()
        try:
            data = run.workspace.on_disk(run.workspace.guard.resolve(path))
        except ToolError:
            data = None
        now = None if data is None else digest(data)
        if written := state.virtual_files.get(path) or state.files.on_disk.get(path):
            own = digest(written.after.data) if written.after else None
            is_same = now in (own, state.last_on_disk.get(path, own)) or (
                path in state.virtual_files and now == written.base
            )
        else:
            is_same = seen_versions == {now}
        if not is_same:
            changed.add(path)
    return changed


async def _changed_since_searched(run: Run) -> set[str]:
    """Repeats listings, searches and the workflows' reads, the latest first."""
    state = run.journal.state
    looks: dict[tuple[str, str, bool], tuple[ToolFinished, Read]] = {}
    superseded = set()
    for event in await run.journal.stored(ToolFinished):
        read = event.read
        if read and (read.tool in (*_SEARCHES, *READING_HELPERS) or (read.tool == "read_file" and not event.ok)):
            call = to_json([read.tool, read.args])
            if (event.agent, call) not in superseded:
                superseded.add((event.agent, call))
                looks.setdefault((call, read.digest, event.agent in state.scripts), (event, read))
    changed: set[str] = set()
    deadline = time.monotonic() + _SEARCH_SECONDS
    for done, ((_, _, is_script), (event, read)) in enumerate(looks.items()):
        if time.monotonic() > deadline:
            left = count(len(looks) - done, "older search")
            run.journal.emit(Notice(f"no time was left to check {left} for changed files", "warning"))
            break
        try:
            if read.tool in READING_HELPERS:
                tool = run.script_api.helper(read.tool, state.scripts[event.agent].start)
            else:
                tool = run.calls.file_tools[read.tool]
        except ToolError:
            continue  # the config no longer lets it read
        output, ok = await run.calls.output_of(tool, read.args, Caller("", is_script=is_script))
        if digest(output) != read.digest:
            changed |= _paths_that_differ(read, event.output, output) if ok and event.ok else {_subject(read)}
    own = state.files.touched
    return changed - own - {folder for path in own for folder in folders_above(path)}


def _subject(read: Read) -> str:
    args = read.args
    return one_line(args.get("source") or args.get("file_path") or args.get("path") or args.get("pattern") or ".", 200)


def _paths_that_differ(read: Read, before: Any, now: Any) -> set[str]:
    if read.tool == "reviewParts":
        return {_subject(read)}
    old, new = _entries(read, before), _entries(read, now)
    if digest(before) != read.digest:
        return {path for path, _ in old - new if path}  # what was cut from the old one is not new
    return {path for path, _ in old ^ new if path}


def _entries(read: Read, output: Any) -> set[tuple[str, str]]:
    """What a look showed, as pairs of a path and what it showed of that path."""
    if isinstance(output, str):
        lines = [line for line in output.splitlines() if not line.startswith(("[", "(empty)", "No file ", "No line "))]
        if read.tool != "grep":
            return {(line, "") for line in lines}
        return {(match[1], line) for line in lines if (match := _MATCH.match(line))}
    if read.tool == "readItems":
        return {
            (item.get("path") or item["id"].rpartition(":")[0], digest(item.get("text"))) for item in output["items"]
        }
    if read.tool == "reviewFiles":
        listed = [file for key in ("files", "removed", "skipped", "unreadable") for file in output.get(key, ())]
        return {(file.get("path") or file["file"], to_json(file)) for file in listed}
    return {(entry, "") if isinstance(entry, str) else (entry["path"], to_json(entry)) for entry in output}
