"""The `skill` tool: finds a skill, and reads its instructions or a file beside them."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from deepagent_platform.config.skills import Skill
from deepagent_platform.errors import ToolError
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters
from deepagent_platform.tools.documents import MAX_BYTES, document_of, page_of
from deepagent_platform.util.text import some
from deepagent_platform.util.threads import in_thread
from deepagent_platform.workspace.credentials import is_credential
from deepagent_platform.workspace.private_keys import hide_keys

SKILL = "skill"
_MOST_FILES = 100
_MOST_FOUND = 8


def _files(skill: Skill) -> Iterator[str]:
    for folder, folders, names in os.walk(skill.folder):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in ("node_modules", "__pycache__"))
        paths = (Path(folder, name).relative_to(skill.folder).as_posix() for name in sorted(names) if name[0] != ".")
        yield from (path for path in paths if path.lower() != "skill.md")


def _search(skills: Sequence[Skill], query: str) -> str:
    """A word counts for more the fewer skills have it."""
    texts = {skill: f"{skill.name} {skill.description}".casefold() for skill in skills}
    scores = dict.fromkeys(skills, 0.0)
    for word in set(re.findall(r"[^\W_]+", query.casefold())):
        having = [skill for skill, text in texts.items() if word in text]
        for skill in having:
            scores[skill] += 1 / len(having)
    if not (found := sorted(filter(scores.get, skills), key=lambda skill: -scores[skill])[:_MOST_FOUND]):
        raise ToolError(f'no skill has the name or any word of "{query}"')
    return "\n".join(["No skill has that name. The nearest:", *(f"- {one.name}: {one.description}" for one in found)])


def _content(skill: Skill, file: str) -> bytes:
    folder = Path(os.path.realpath(skill.folder))
    path = Path(os.path.realpath(folder / file))
    if not (path.is_relative_to(folder) and path.is_file()) or is_credential(
        path.relative_to(folder).as_posix().lower()
    ):
        others = some([*itertools.islice(_files(skill), _MOST_FILES)], 20) or "none"
        raise ToolError(f'the skill "{skill.name}" has no file {file}; it has {others}')
    if path.stat().st_size > MAX_BYTES:
        raise ToolError(f"{file} is past the limit of {MAX_BYTES:,} bytes")
    return path.read_bytes()


def skill_tool(skills: Sequence[Skill], runs_in: str | None = None) -> Tool:
    """`runs_in` is the workspace, for an agent that can run a skill's scripts."""

    def read(args: Args) -> object:
        skill = next((each for each in skills if each.name == args["name"]), None)
        if skill is None:
            return _search(skills, args["name"])
        if (file := args.get("file")) and file.lower() != "skill.md":
            return page_of(document_of(_content(skill, file), file), args.get("offset", 0))
        parts = [hide_keys(skill.body)]
        if files := [*itertools.islice(_files(skill), _MOST_FILES)]:
            parts.append(f"Its files: {', '.join(files)}")
        if not runs_in and any(file.startswith("scripts/") for file in files):
            parts.append("You cannot run commands. Do a script's work by reading it, or say that you could not.")
        if files and runs_in:
            folder = skill.folder.relative_to(runs_in) if skill.folder.is_relative_to(runs_in) else skill.folder
            parts.append(f"Commands find them in {folder}/")
        return page_of(document_of("\n\n".join(parts).encode(), "SKILL.md"), args.get("offset", 0))

    async def run(args: Args, _: Caller) -> object:
        return await in_thread(read, args)

    schema = parameters("name", name=TEXT, file=TEXT, offset={"type": "integer", "minimum": 0})
    description = "Read a skill, or one of its files. A name that is no skill's searches their descriptions."
    return Tool(SKILL, description, schema, run, effect="read")
