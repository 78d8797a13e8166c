"""What a review knows of earlier ones: the last review of its branch, and what people have dismissed."""

import difflib
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import yaml

from deepagent_platform.config import dismissed
from deepagent_platform.config.faults import ConfigError, Place
from deepagent_platform.config.sources import Sources
from deepagent_platform.errors import ToolError, UsageError
from deepagent_platform.events import RunFinished
from deepagent_platform.review.change import BadRequest
from deepagent_platform.review.result import Finding
from deepagent_platform.store.database import Store
from deepagent_platform.workspace.conventions import beside_config
from deepagent_platform.workspace.disk import write_disk
from deepagent_platform.workspace.git import git, repository_of
from deepagent_platform.workspace.view import Workspace

_RUNS_LOOKED_BACK = 200
# A CI job checks out a commit, and names its branch here.
_BRANCH_VARIABLES = ("GITHUB_HEAD_REF", "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME", "CI_COMMIT_REF_NAME")
_HEADING = "# Findings that `deepagent review` no longer reports. Commit this file; delete an entry to get it back.\n"


def series_of(workspace: Workspace, *, has_base: bool) -> dict[str, Any]:
    """What two reviews must have in common for one to follow the other."""
    branch = ""
    if repository_of(workspace.root):
        with suppress(ToolError):
            branch = os.fsdecode(git(workspace.root, "symbolic-ref", "--quiet", "--short", "HEAD") or b"").strip()
    branch = branch or next(filter(None, map(os.environ.get, _BRANCH_VARIABLES)), "")
    folder = os.path.relpath(workspace.root, os.path.realpath(workspace.guard.registry.root))
    return {"branch": branch, "workspace": folder, "has_base": has_base}


def _reviews(store: Store) -> Iterator[tuple[str, dict[str, Any]]]:
    """The stored reviews' results with their runs, the latest first."""
    wanted = "kind = 'workflow' AND status IN ('done', 'incomplete') AND (title = 'review' OR title LIKE 'review %')"
    for run in store.runs(wanted, limit=_RUNS_LOOKED_BACK):
        finish = next(store.latest_first(run.number, RunFinished), None)
        if finish and isinstance(finish.answer, dict):
            yield run.id, finish.answer


def last_review(store: Store, series: Mapping[str, Any], own_run: str) -> dict[str, Any]:
    for run, review in _reviews(store):
        if run != own_run and review.get("series") == series:
            findings = [*review["findings"], *review.get("not_rechecked", ())]
            return {"run": run, "findings": [each | each.get("earlier", {}) for each in findings]}
    return {"run": None, "findings": []}


def dismissals(workspace: Workspace, base: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that hold, and those that only the change itself has, each by id."""
    registry = workspace.guard.registry
    holding = registry.dismissed
    if base and (committed := beside_config(workspace, base, [dismissed.FILE])) is not None:
        text = committed.get(dismissed.FILE, b"").decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        try:
            holding = dismissed.read(Place(registry.root / dismissed.FILE, text))
        except ConfigError as error:
            raise BadRequest(f"the base has a broken {dismissed.FILE}; fix it there:\n{error}") from None
    pending = {name: entry.model_dump() for name, entry in registry.dismissed.items() if name not in holding}
    return {name: entry.model_dump() for name, entry in holding.items()}, pending


def find(store: Store, name: str) -> Finding | None:
    """Raises UsageError for an id that is nearly one of a stored review."""
    known = []
    for _, review in _reviews(store):
        for finding in msgspec.convert(review.get("findings", []), list[Finding]):
            if finding.id == name:
                return finding
            known.append(finding.id)
    if meant := difflib.get_close_matches(name, known, n=1, cutoff=0.8 if "-" not in name else 1):
        raise UsageError(f'no stored review has the finding "{name}"; did you mean "{meant[0]}"?')
    return None


def dismiss(root: Path, name: str, reason: str, finding: Finding | None) -> bool:
    """Add an entry, leaving the rest of the file as it is. False if it has one already."""
    path, sources = root / dismissed.FILE, Sources()
    start = sources.read(path) if sources.exists(path) else Place(path, _HEADING)
    entries = dismissed.read(start)
    if name in entries:
        return False
    entry = {"reason": reason}
    if finding:
        entry |= {"file": finding.file, "explanation": finding.explanation, "evidence": finding.evidence}
        entry["anchors"] = ", ".join(finding.anchors)
    added = yaml.safe_dump({name: entry}, sort_keys=False, allow_unicode=True, width=118)
    text = f"{start.text.rstrip()}\n{added}".lstrip()
    try:
        dismissed.read(Place(path, text))
    except ConfigError:
        raise UsageError(f'cannot add to {path} as it is laid out; write its entries as lines of "id:"') from None
    uses_crlf = path.exists() and b"\r\n" in path.read_bytes()
    try:
        write_disk(Path(os.path.realpath(path)), (text.replace("\n", "\r\n") if uses_crlf else text).encode())
    except ToolError as error:
        raise UsageError(f"cannot write {path}: {error}") from None
    return True
