"""The file tools."""

from deepagent_platform.errors import ToolError
from deepagent_platform.tools import search
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters
from deepagent_platform.tools.documents import Document, document_of, is_document, is_pdf
from deepagent_platform.tools.images import Block
from deepagent_platform.util.text import count
from deepagent_platform.workspace.view import Workspace
from deepagent_platform.workspace.writing import Writer

_PAGE_LINES = 2000
_PAGE_CHARACTERS = 40_000
_LISTED = 500
_LINE_FOR_SCRIPTS = 2000
_LINE_FOR_MODELS = 300
_COUNT = {"type": "integer", "minimum": 0}


def _listing(lines: list[str], empty: str, total: int | None = None) -> str:
    shown = "\n".join(lines[:_LISTED]) or empty
    more = (total or len(lines)) - _LISTED
    return f"{shown}\n[{more:,} more not shown; narrow the search]" if more > 0 else shown


def _with_denied(shown: str, found: search.Found) -> str:
    return f"{shown}\n[left out as denied: {count(found.denied, 'path')}]" if found.denied else shown


def _matches(found: search.Found, _: Args) -> str:
    lines = []
    for match in found[:_LISTED]:
        line = f"{match['path']}:{match['line']}: {match['text']}"
        if "column" in match:
            line += f" [part of a long line; read it with offset={match['line'] - 1}, column={match['column']}]"
        lines.append(line)
    return _with_denied(_listing(lines, "No line matches.", len(found)), found)


def _page(text: str, args: Args) -> str:
    number, column = int(args.get("offset", 0)), int(args.get("column", 0))
    last = number + int(args.get("limit", _PAGE_LINES))
    shown: list[str] = []
    position = size = 0
    while position < len(text) and number < last and size < _PAGE_CHARACTERS:
        end = text.find("\n", position) + 1 or len(text) + 1
        line = text[position : min(end - 1, position + _PAGE_CHARACTERS)].removesuffix("\r")
        if end - 1 - position > _PAGE_CHARACTERS:
            line += f" [line cut; read on with offset={number}, column={column + _PAGE_CHARACTERS}]"
        number, column, position, size = number + 1, 0, end, size + len(line) + 8
        shown.append(f"{number}\t{line}")
    if position < len(text):
        shown.append(f"[more follows; read on with offset={number}]")
    return "\n".join(shown) or ("(no lines past that offset)" if args.get("offset") else "(empty file)")


def _after_lines(text: str, lines: int) -> int:
    """The position after a number of lines, or the text's end."""
    position = 0
    for _ in range(min(lines, len(text))):
        position = text.find("\n", position) + 1
        if not position:
            return len(text)
    return position


def _with_pictures(document: Document, args: Args) -> list[Block] | None:
    """A page of a document, if it has any."""
    text, offset = document.text, int(args.get("offset", 0))
    start = _after_lines(text, offset)
    lines = text.count("\n", start, document.end_of_pictures(start) - 1) + 1
    shown = _page(
        text[start + int(args.get("column", 0)) :], args | {"limit": min(lines, args.get("limit", _PAGE_LINES))}
    )
    numbered = sum(not line.startswith("[") for line in shown.split("\n"))
    blocks = document.blocks(shown, start, _after_lines(text, offset + numbered))
    return blocks if len(blocks) > 1 else None


class FileTools:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        tools = [
            Tool(
                "ls",
                "List a folder.",
                parameters(path=TEXT),
                self.ls,
                effect="read",
                show=lambda paths, _: _listing(paths, "(empty)"),
            ),
            Tool(
                "read_file",
                "Read text, a PDF or an image. offset skips lines, column characters.",
                parameters("file_path", file_path=TEXT, offset=_COUNT, limit=_COUNT, column=_COUNT),
                self.read_file,
                effect="read",
                show=_page,
            ),
            Tool(
                "glob",
                "Find files by a pattern such as src/**/*.py.",
                parameters("pattern", pattern=TEXT),
                self.glob,
                effect="read",
                show=lambda paths, _: _with_denied(_listing(paths, "No file matches."), paths),
            ),
            Tool(
                "grep",
                "Find lines by regex in a file, folder or glob.",
                parameters("pattern", pattern=TEXT, path=TEXT),
                self.grep,
                effect="read",
                show=_matches,
            ),
            Tool(
                "write_file",
                "Create or replace a file.",
                parameters("file_path", "content", file_path=TEXT, content=TEXT),
                self.write_file,
                effect="write",
            ),
            Tool(
                "edit_file",
                "Replace text that occurs once, or with replace_all each time.",
                parameters(
                    *("file_path", "old_string", "new_string"),
                    file_path=TEXT,
                    old_string=TEXT,
                    new_string=TEXT,
                    replace_all={"type": "boolean"},
                ),
                self.edit_file,
                effect="write",
            ),
            Tool(
                "delete_file",
                "Delete a file.",
                parameters("file_path", file_path=TEXT),
                self.delete_file,
                effect="write",
                gates=("delete_file", "write_file"),
            ),
            Tool(
                "move_file",
                "Move a file or folder.",
                parameters("file_path", "new_path", file_path=TEXT, new_path=TEXT),
                self.move_file,
                effect="write",
                gates=("move_file", "write_file"),
            ),
        ]
        self.by_name = {tool.name: tool for tool in tools}

    async def ls(self, args: Args, caller: Caller) -> list[str]:
        workspace = self._workspace.of(caller.agent)
        path = workspace.guard.resolve(args.get("path", ""))
        if workspace.is_folder(path):
            return await workspace.threads.run(workspace.children, path)
        if workspace.is_file(path):
            return [path]
        raise ToolError(f"no folder {path} in the workspace")

    async def read_file(self, args: Args, caller: Caller) -> str | list[Block]:
        workspace, given = self._workspace.of(caller.agent), args["file_path"]
        if given.lower().endswith(".ipynb#raw"):
            text = workspace.read(given[: -len("#raw")], caller.agent)
        elif is_pdf(given) or (is_document(given) and not caller.is_script):
            path = workspace.guard.resolve(given)
            document = await workspace.threads.run(document_of, workspace.read_bytes(path, caller.agent), path)
            may_show_pictures = document.pictures and not caller.is_script
            if may_show_pictures and (blocks := await workspace.threads.run(_with_pictures, document, args)):
                return blocks
            text = document.text
        else:
            text = workspace.read(given, caller.agent)
        if offset := int(args.get("offset", 0)):
            text = text[_after_lines(text, offset) :]
        if column := int(args.get("column", 0)):
            text = text[min(column, len(text.partition("\n")[0])) :]
        if "limit" in args:
            # A model's page needs one line more, to know that more follows.
            limit = int(args["limit"]) + (0 if caller.is_script else 1)
            text = text[: _after_lines(text, limit)]
        return text

    async def glob(self, args: Args, caller: Caller) -> search.Found:
        workspace = self._workspace.of(caller.agent)
        listing = await workspace.threads.run(search.find, workspace, args["pattern"])
        found = search.Found(listing.files)
        found.denied = len(listing.denied)
        return found

    async def grep(self, args: Args, caller: Caller) -> search.Found:
        workspace = self._workspace.of(caller.agent)
        width = _LINE_FOR_SCRIPTS if caller.is_script else _LINE_FOR_MODELS
        return await workspace.threads.run(search.grep, workspace, args["pattern"], args.get("path", ""), width)

    def _writer(self, caller: Caller) -> Writer:
        return Writer(self._workspace.of(caller.agent), caller.agent)

    async def write_file(self, args: Args, caller: Caller) -> str:
        return f"Wrote {self._writer(caller).write(args['file_path'], args['content'])}."

    async def edit_file(self, args: Args, caller: Caller) -> str:
        everywhere = args.get("replace_all", False)
        path, times = self._writer(caller).edit(
            args["file_path"], args["old_string"], args["new_string"], everywhere=everywhere
        )
        return f"Edited {path} in {count(times, 'place')}." if everywhere else f"Edited {path}."

    async def delete_file(self, args: Args, caller: Caller) -> str:
        return f"Deleted {self._writer(caller).delete(args['file_path'])}."

    async def move_file(self, args: Args, caller: Caller) -> str:
        old, new = self._writer(caller).move(args["file_path"], args["new_path"])
        return f"Moved {old} to {new}."
