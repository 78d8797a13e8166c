"""The files that nobody reviews, because nobody wrote them here."""

import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress

from pathspec import GitIgnoreSpec

from deepagent_platform.config import dismissed
from deepagent_platform.workspace.git import GitError, git, repository_of
from deepagent_platform.workspace.view import Workspace

GENERATED, VENDORED, MINIFIED = "generated", "vendored", "minified"
_BY_NAME = {
    "a lock file": re.compile(
        r"(^|/)(package-lock\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|bun\.lockb|go\.sum|go\.work\.sum"
        r"|packages\.lock\.json|Package\.resolved|\.terraform\.lock\.hcl|pylock(\.[^/]+)?\.toml"
        r"|[^/]+\.lock|[^/]+\.lockfile)$"
    ),
    VENDORED: re.compile(
        r"^(vendors?|third[-_]?party|Pods)/|(^|/)(node_modules|bower_components|site-packages|_vendor)/"
        r"|(^|/)\.yarn/(releases|plugins|sdks|cache)/"
    ),
    MINIFIED: re.compile(r"[.-]min\.(m?js|css)$"),
    GENERATED: re.compile(r"\.(m?js|css)\.map$|_pb2(_grpc)?\.pyi?$|\.pb\.(go|cc|h)$|\.(g|freezed)\.dart$"),
}
_ATTRIBUTES = {"linguist-generated": GENERATED, "linguist-vendored": VENDORED}
_GENERATED_HEADER = re.compile(
    r"^\W{1,8}(@generated\b|.{0,80}\b(auto-?)?generated\b.{0,160}\bdo not (edit|modify)\b)",
    re.IGNORECASE | re.MULTILINE,
)
_HEADER_LINES = 10
_MINIFIED_LINE = 1000


class Skips:
    def __init__(self, workspace: Workspace, paths: Iterable[str], base: str | None) -> None:
        """With a `base`, its attributes hold, so that a change cannot mark its own files."""
        patterns = workspace.guard.registry.config.review.ignore
        self._ignored = GitIgnoreSpec.from_lines(pattern.removeprefix("./") for pattern in patterns)
        self._marks = _attributes(workspace.root, paths, base) if repository_of(workspace.root) else {}

    def by_path(self, path: str) -> str | None:
        if self._ignored.match_file(path):
            return "under review.ignore"
        if os.path.basename(path) == dismissed.FILE:
            return "the list of dismissed findings"
        marks = self._marks.get(path, {})
        if marked := next((reason for reason, is_set in marks.items() if is_set), None):
            return marked
        return next((why for why, name in _BY_NAME.items() if name.search(path) and self._may_guess(path, why)), None)

    def by_content(self, path: str, text: str) -> str | None:
        reason = None
        if _GENERATED_HEADER.search("\n".join(text[:4000].split("\n")[:_HEADER_LINES])):
            reason = GENERATED
        elif path.endswith((".js", ".mjs", ".css")) and len(text) > _MINIFIED_LINE * (text.count("\n") + 1):
            reason = MINIFIED
        return reason if reason and self._may_guess(path, reason) else None

    def _may_guess(self, path: str, reason: str) -> bool:
        """An attribute that is set to false overrules every guess of its kind."""
        return (VENDORED if reason == VENDORED else GENERATED) not in self._marks.get(path, {})


def _attributes(root: str, paths: Iterable[str], base: str | None) -> dict[str, dict[str, bool]]:
    names = os.fsencode("".join(f"./{path}\0" for path in paths))
    command = ("check-attr", "-z", "--stdin", *_ATTRIBUTES)
    output = None
    if base:
        with tempfile.TemporaryDirectory() as folder:
            git(root, "read-tree", base, options=("-c", "core.splitIndex=false"), index=f"{folder}/index")
            output = git(root, *command, "--cached", given=names, index=f"{folder}/index")
    else:
        with suppress(GitError):  # a review of plain files does not need a working repository
            output = git(root, *command, given=names)
    fields = os.fsdecode(output or b"").split("\0")[:-1]
    marks: dict[str, dict[str, bool]] = {}
    for path, attribute, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        if value != "unspecified":
            marks.setdefault(path.removeprefix("./"), {})[_ATTRIBUTES[attribute]] = value not in ("unset", "false")
    return marks
