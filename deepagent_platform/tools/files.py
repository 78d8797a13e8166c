"""The six file tools."""

import asyncio
import re
from typing import Any

from wcmatch import glob

from deepagent_platform.config.schema import GLOB_FLAGS
from deepagent_platform.text import count
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, ToolError, parameters
from deepagent_platform.tools.workspace import Workspace, decode

_PAGE_LINES = 2000
_PAGE_CHARACTERS = 40_000
_LINE_CHARACTERS = 2000
_LISTED = 500
MAX_MATCHES = 100_000
_REGEX_SECONDS = 2


def lines_of(text: str) -> list[str]:
    """Lines as editors number them; `str.splitlines` also breaks at form feeds."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def matcher(patterns: list[str] | tuple[str, ...], flags: int = 0) -> re.Pattern[str]:
    try:
        translated = glob.translate([pattern.removeprefix("./") for pattern in patterns], flags=GLOB_FLAGS | flags)[0]
    except Exception as error:  # wcmatch does not export its errors
        raise ToolError(f"invalid glob: {error}") from None
    return re.compile("|".join(translated))


def find(workspace: Workspace, pattern: str) -> list[str]:
    """Files that match a glob. Only the folder that it names is walked, and only as deep as it reaches."""
    parts = workspace.guard.relative(pattern).split("/")
    fixed = 0
    while fixed < len(parts) - 1 and (
        not glob.is_magic(parts[fixed], flags=GLOB_FLAGS) or workspace.is_folder("/".join(parts[: fixed + 1]))
    ):
        fixed += 1
    folder, rest = workspace.guard.resolve("/".join(parts[:fixed])), "/".join(parts[fixed:])
    if rest.count("*") > 12:
        raise ToolError("the glob has too many wildcards; the limit is 12")
    match, start = matcher([rest or "*"]).match, len(folder) + bool(folder)
    depth = float("inf") if "**" in rest else len(parts) - fixed
    return [path for path in workspace.files(folder, depth) if match(path[start:])]


def select(workspace: Workspace, source: str) -> list[str]:
    """The files that a path, a folder or a glob stands for."""
    path = workspace.guard.resolve(source)
    if workspace.is_file(path):
        return [path]
    if workspace.is_folder(path):
        return workspace.files(path)
    if glob.is_magic(source, flags=GLOB_FLAGS):
        return find(workspace, source)
    raise ToolError(f"no file or folder {source} in the workspace")


def _grep(workspace: Workspace, pattern: str, where: str) -> list[dict[str, Any]]:
    import regex  # unlike `re`, it can be stopped when a pattern backtracks without end

    try:
        expression = regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError) as error:
        raise ToolError(f"invalid regular expression: {error}") from None
    matches: list[dict[str, Any]] = []
    for path in select(workspace, where):
        try:
            text = decode(workspace.content(path) or b"", path).replace("\r\n", "\n")
        except ToolError:
            continue
        line, counted, position = 1, 0, 0
        try:
            while position < len(text) and (
                found := expression.search(text, position, timeout=_REGEX_SECONDS + len(text) / 1e7)
            ):
                start = text.rfind("\n", 0, found.start()) + 1
                position = text.find("\n", found.start()) + 1 or len(text) + 1
                line, counted = line + text.count("\n", counted, start), start
                if start < len(text):
                    matches.append({"path": path, "line": line, "text": text[start : position - 1][:_LINE_CHARACTERS]})
                if len(matches) > MAX_MATCHES:
                    raise ToolError(f"over {MAX_MATCHES:,} lines match; narrow the pattern or the path")
        except TimeoutError:
            raise ToolError(f"the pattern takes too long on {path}; simplify it") from None
    return matches


def _listing(lines: list[str], empty: str, total: int | None = None) -> str:
    more = (total or len(lines)) - _LISTED
    return ("\n".join(lines[:_LISTED]) or empty) + (
        f"\n[{more:,} more not shown; narrow the search]" if more > 0 else ""
    )


def _page(text: str, args: Args) -> str:
    number = int(args.get("offset", 0))
    last = number + int(args.get("limit", _PAGE_LINES))
    shown: list[str] = []
    position = size = 0
    while position < len(text) and number < last and size < _PAGE_CHARACTERS:
        end = text.find("\n", position) + 1 or len(text) + 1
        line = text[position : min(end - 1, position + _PAGE_CHARACTERS)].removesuffix("\r")
        cut = f" [line cut; it has {end - 1 - position:,} characters]" * (end - 1 - position > _PAGE_CHARACTERS)
        number, position, size = number + 1, end, size + len(line) + 8
        shown.append(f"{number}\t{line}{cut}")
    if position < len(text):
        shown.append(f"[more follows; read on with offset={number}]")
    return "\n".join(shown) or ("(no lines past that offset)" if args.get("offset") else "(empty file)")


class FileTools:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        lines = {"type": "integer", "minimum": 0}
        tools = [
            Tool(
                "ls",
                "List a folder.",
                parameters(path=TEXT),
                self.ls,
                "read",
                lambda paths, _: _listing(paths, "(empty)"),
            ),
            Tool(
                "read_file",
                "Read a text file as numbered lines. offset skips lines.",
                parameters("file_path", file_path=TEXT, offset=lines, limit=lines),
                self.read_file,
                "read",
                _page,
            ),
            Tool(
                "glob",
                "Find files by a pattern such as src/**/*.py.",
                parameters("pattern", pattern=TEXT),
                self.glob,
                "read",
                lambda paths, _: _listing(paths, "No file matches."),
            ),
            Tool(
                "grep",
                "Find lines by regex in a file, folder or glob.",
                parameters("pattern", pattern=TEXT, path=TEXT),
                self.grep,
                "read",
                lambda found, _: _listing(
                    [f"{match['path']}:{match['line']}: {match['text'][:300]}" for match in found[:_LISTED]],
                    "No line matches.",
                    len(found),
                ),
            ),
            Tool(
                "write_file",
                "Create or replace a file.",
                parameters("file_path", "content", file_path=TEXT, content=TEXT),
                self.write_file,
                "write",
            ),
            Tool(
                "edit_file",
                "Replace text that occurs exactly once in a file.",
                parameters("file_path", "old_string", "new_string", file_path=TEXT, old_string=TEXT, new_string=TEXT),
                self.edit_file,
                "write",
            ),
        ]
        self.by_name = {tool.name: tool for tool in tools}

    async def ls(self, args: Args, _: Caller) -> list[str]:
        path = self._workspace.guard.resolve(args.get("path", ""))
        if self._workspace.is_folder(path):
            return self._workspace.children(path)
        if self._workspace.is_file(path):
            return [path]
        raise ToolError(f"no folder {path} in the workspace")

    async def read_file(self, args: Args, caller: Caller) -> str:
        text = self._workspace.read(args["file_path"], caller.agent)
        if offset := int(args.get("offset", 0)):
            text = "".join(text.split("\n", offset)[offset:])
        if "limit" in args:
            # A model's page needs one line more, to know that more follows.
            limit = int(args["limit"]) + (not caller.is_script)
            text = text[: len(text) - len("".join(text.split("\n", limit)[limit:]))]
        return text

    async def glob(self, args: Args, _: Caller) -> list[str]:
        return await asyncio.to_thread(find, self._workspace, args["pattern"])

    async def grep(self, args: Args, _: Caller) -> list[dict[str, Any]]:
        return await asyncio.to_thread(_grep, self._workspace, args["pattern"], args.get("path", ""))

    async def write_file(self, args: Args, caller: Caller) -> str:
        return f"Wrote {self._workspace.write(args['file_path'], args['content'], caller.agent)}."

    async def edit_file(self, args: Args, caller: Caller) -> str:
        # Nothing is awaited between the read and the write, so parallel edits cannot undo each other.
        text = self._workspace.read(args["file_path"], caller.agent, "utf-8", "strict")
        old, new = args["old_string"], args["new_string"]
        if text.count("\r\n") == text.count("\n") > 0:
            old, new = (re.sub(r"\r?\n", "\r\n", part) for part in (old, new))
        if not old or (found := text.count(old)) == 0:
            raise ToolError("old_string is not in the file; read it again and copy the text exactly")
        if found > 1:
            raise ToolError(f"old_string occurs {count(found, 'time')}; include more of its surroundings")
        return f"Edited {self._workspace.write(args['file_path'], text.replace(old, new), caller.agent)}."
