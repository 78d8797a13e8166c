"""Tells a person what an apply does: as a patch, and file by file."""

import re

from deepagent_platform.store.layers import Change
from deepagent_platform.util.text import count, one_line
from deepagent_platform.workspace.apply import Step
from deepagent_platform.workspace.diff import lines_changed, unified_diff

# Files that some tool runs without being asked to, and when.
_RUNS_BY_ITSELF = {
    "in CI": r"\.github/(workflows|actions)/.*|\.(circleci|buildkite|gitea|forgejo|woodpecker|ci)/.*|jenkinsfile[^/]*"
    r"|(\.gitlab-ci|\.travis|\.drone|\.woodpecker|\.?appveyor|azure-pipelines|bitbucket-pipelines|cloudbuild"
    r"|buildspec|action)\.ya?ml",
    "as a git hook": r"\.(husky|githooks|hooks)/.*|(\.pre-commit-config|\.?lefthook)\.ya?ml|\.gitmodules",
    "in a build or install": r"(gnu)?makefile|[^/]*\.(mk|gradle|gradle\.kts)|justfile|taskfile\.ya?ml|rakefile|gemfile"
    r"|cmakelists\.txt|package\.json|setup\.py|pyproject\.toml|tox\.ini|noxfile\.py|build\.rs|pom\.xml"
    r"|\.cargo/config(\.toml)?|(docker|container)file[^/]*",
    "when Python or its tests start": r"conftest\.py|(site|user)customize\.py|[^/]*\.pth",
    "when a shell, an editor or an agent opens the folder": r"\.envrc|\.(bash|zsh)rc|\.(bash_|z)?profile|\.?mise\.toml"
    r"|\.vscode/(tasks|settings|launch|mcp)\.json|\.devcontainer(/.*|\.json)|\.mcp\.json|\.cursor/(mcp|hooks)\.json"
    r"|\.claude/(settings[^/]*\.json|hooks/.*)",
}


def _when_it_runs(path: str) -> str | None:
    for when, pattern in _RUNS_BY_ITSELF.items():
        if re.search(f"(?:^|/)(?:{pattern})$", path.lower()):
            return when
    return None


def _as_shown(steps: list[Step]) -> dict[str, Change]:
    """The changes that go through. A move is one change, from the old file to the new."""
    changes = {step.path: step.change for step in steps if not (step.refusal or step.is_done)}
    shown = {path: Change(change.before, change.after) for path, change in changes.items()}
    for path, change in changes.items():
        source = shown.get(change.moved_from or "")
        if change.moved_from and source and source.after is None and change.before is None:
            shown[path] = Change(shown.pop(change.moved_from).before, change.after, moved_from=change.moved_from)
    return dict(sorted(shown.items()))


def patch(steps: list[Step]) -> str:
    return "".join(unified_diff(path, change) for path, change in _as_shown(steps).items())


def _line(path: str, change: Change) -> str:
    before, after = change.before, change.after
    kind = "moved" if change.moved_from else "added" if not before else "deleted" if not after else "changed"
    name = f"{change.moved_from} -> {path}" if change.moved_from else path
    lines = lines_changed(change)
    details = ["binary" if lines is None else "+{:,} -{:,}".format(*lines)]
    if before and after and before.mode != after.mode:
        details.append(f"mode {before.mode:o} -> {after.mode:o}")
    return f"{kind:<8}{one_line(name, 500)} ({', '.join(details)})"


def tally(steps: list[Step], folder: str, verb: str = "wrote") -> str:
    lines = [_line(path, change) for path, change in _as_shown(steps).items()]
    for step in steps:
        path = one_line(step.path, 500)
        if step.refusal:
            lines.append(f"refused {path}: {step.refusal}")
        elif step.change.after and (when := _when_it_runs(step.path)):
            lines.append(f"look closely at {path}: it can run by itself {when}")
    refused = sum(bool(step.refusal) for step in steps)
    lines.append(
        f"{verb} {count(len(steps) - refused, 'file')} in {folder}" + (f"; {refused:,} refused" if refused else "")
    )
    return "\n".join(lines)
