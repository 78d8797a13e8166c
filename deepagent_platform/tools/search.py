"""Finds files by path or glob, and lines by regular expression."""

import re
from collections.abc import Iterator
from typing import Any

from wcmatch import glob

from deepagent_platform.config.schema import GLOB_FLAGS
from deepagent_platform.errors import ToolError
from deepagent_platform.tools.documents import document_of, is_pdf
from deepagent_platform.util.threads import raise_if_abandoned
from deepagent_platform.workspace.disk import decode
from deepagent_platform.workspace.guard import Denied
from deepagent_platform.workspace.listing import Listing
from deepagent_platform.workspace.view import Workspace

MAX_MATCHES = 100_000
_MOST_WILDCARDS = 12
_REGEX_SECONDS = 2
_MOST_PARTS_OF_A_LINE = 10
# Lines are reported whole, so this adds nothing to a pattern but quadratic time on long lines.
_LEADING_WILDCARD = re.compile(r"^\.\*\??(?![*+?{])")


class Found(list[Any]):
    """What a search found, and how many paths it had to leave out."""

    denied = 0


def matcher(patterns: list[str] | tuple[str, ...], flags: int = 0) -> re.Pattern[str]:
    try:
        translated = glob.translate([pattern.removeprefix("./") for pattern in patterns], flags=GLOB_FLAGS | flags)[0]
    except Exception as error:  # wcmatch does not export its errors
        raise ToolError(f"invalid glob: {error}") from None
    return re.compile("|".join(translated))


def find(workspace: Workspace, pattern: str) -> Listing:
    """What matches a glob. Only the folder that it names is walked, and only as deep as it reaches."""
    parts = workspace.guard.relative(pattern).split("/")
    fixed = 0
    while fixed < len(parts) - 1 and (
        not glob.is_magic(parts[fixed], flags=GLOB_FLAGS) or workspace.is_folder("/".join(parts[: fixed + 1]))
    ):
        fixed += 1
    folder, rest = workspace.guard.resolve("/".join(parts[:fixed])), "/".join(parts[fixed:])
    if rest.count("*") > _MOST_WILDCARDS:
        raise ToolError(f"the glob has too many wildcards; the limit is {_MOST_WILDCARDS}")
    match = matcher([rest or "*"]).match
    start = len(folder) + 1 if folder else 0
    listing = workspace.listing(folder, float("inf") if "**" in rest else len(parts) - fixed)
    return Listing(
        files=[path for path in listing.files if match(path[start:])],
        denied=[path for path in listing.denied if match(path[start:])],
        unreadable=[path for path in listing.unreadable if path.endswith("/") or match(path[start:])],
    )


def select(workspace: Workspace, source: str) -> Listing:
    """What a path, a folder or a glob stands for."""
    if glob.is_magic(source, flags=GLOB_FLAGS):
        literal = workspace.guard.relative(source)
        if not (workspace.is_file(literal) or workspace.is_folder(literal)):
            return find(workspace, source)
    path = workspace.guard.resolve(source)
    if workspace.is_file(path):
        return Listing(files=[path])
    if workspace.is_folder(path):
        return workspace.listing(path)
    raise ToolError(f"no file or folder {source} in the workspace")


def grep(workspace: Workspace, pattern: str, where: str, width: int) -> Found:
    """Each matching line as {path, line, text}. One past `width` comes as parts, each with a `column`."""
    import regex  # unlike `re`, it can be stopped when a pattern backtracks without end

    try:
        expression = regex.compile(_LEADING_WILDCARD.sub("", pattern), regex.MULTILINE)
    except (regex.error, RecursionError) as error:
        raise ToolError(f"invalid regular expression: {error}") from None
    listing, matches = select(workspace, where), Found()
    matches.denied = len(listing.denied)
    for path in listing.files:
        try:
            data = workspace.content(path) or b""
            text = document_of(data, path).text if is_pdf(path) else decode(data, path)
            text = text.replace("\r\n", "\n")
        except ToolError as error:
            if isinstance(error, Denied):
                matches.denied += 1
            continue
        try:
            for match in _matching_lines(expression, text, width):
                matches.append({"path": path, **match})
                if len(matches) > MAX_MATCHES:
                    raise ToolError(f"over {MAX_MATCHES:,} lines match; narrow the pattern or the path")
        except TimeoutError:
            raise ToolError(f"the pattern takes too long on {path}; simplify it") from None
    return matches


def _matching_lines(expression: Any, text: str, width: int) -> Iterator[dict[str, Any]]:
    def search(start: int, end: int) -> Any:
        raise_if_abandoned()
        # On a long text, a search lets other threads run meanwhile; on a short one, that costs more than it takes.
        return expression.search(
            text, start, end, timeout=_REGEX_SECONDS + len(text) / 1e7, concurrent=len(text) > 1000
        )

    line, counted, position = 1, 0, 0
    while position < len(text) and (found := search(position, len(text))):
        start = text.rfind("\n", 0, found.start()) + 1
        if start == len(text):
            return
        position = text.find("\n", found.start()) + 1 or len(text) + 1
        line, counted = line + text.count("\n", counted, start), start
        end = position - 1
        if end - start <= width:
            yield {"line": line, "text": text[start:end]}
            continue
        for _ in range(_MOST_PARTS_OF_A_LINE):
            first = max(start, min(found.start() - width // 3, end - width))
            yield {"line": line, "text": text[first : first + width], "column": first - start}
            shown_whole = first + width if found.end() > first + width else max(found.end(), first + width * 2 // 3)
            if first + width >= end or not (found := search(shown_whole, end)):
                break
