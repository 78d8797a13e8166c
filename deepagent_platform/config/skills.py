"""Skills in the Agent Skills format: folders with a SKILL.md."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from deepagent_platform.config.claude import split_front_matter
from deepagent_platform.config.faults import ConfigError, Fault, Place, shown
from deepagent_platform.config.sources import Sources

_FIELD = re.compile(r"(?!user:|assistant:)[a-z][\w-]*:(?:\s|$)")
_MOST_DEPTH = 4


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    folder: Path
    is_for_people: bool
    """It says `disable-model-invocation`, so only an agent that names it gets it."""


def _files(folder: Path, sources: Sources, depth: int = 0) -> Iterator[Path]:
    """What lies beside a SKILL.md is not walked: a skill may bring thousands of files."""
    sources.folders.add(folder)
    if depth > _MOST_DEPTH or not folder.is_dir():
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise Place(folder).error(f"cannot list the folder: {error.strerror}") from None
    if own := next((entry.name for entry in entries if entry.name.lower() == "skill.md"), None):
        yield folder / own
        return
    for entry in entries:
        if entry.is_dir() and not entry.name.startswith(".") and entry.name != "node_modules":
            yield from _files(folder / entry.name, sources, depth + 1)


def _skill(start: Place) -> Skill:
    document, body = split_front_matter(start, "a skill", _FIELD)
    if document.faults:
        raise ConfigError(document.faults)

    def text(key: str) -> str:
        node = document.node((key,))
        if node and isinstance(node.value, dict | list):
            raise document.place(key).error(f'"{key}" should be text; put it in quotes')
        return " ".join((node.typed or str(node.value)).split()) if node and node.value is not None else ""

    if not (description := text("description")):
        raise document.place("description").error('"description" is missing; an agent chooses a skill by it')
    folder, is_for_people = start.path.parent, text("disable-model-invocation").lower() == "true"
    return Skill(text("name") or folder.name, description, body.strip(), folder, is_for_people)


def read(folders: list[Path], sources: Sources, faults: list[Fault]) -> dict[str, Skill]:
    """Of two with one name, the first holds: people keep the same skill in the folders of several tools."""
    skills: dict[str, Skill] = {}
    paths: list[Path] = []
    for folder in folders:
        try:
            paths += _files(folder, sources)
        except ConfigError as error:
            faults += error.faults
    for path in paths:
        try:
            start = sources.read(path)
            skill = sources.memo(("skill", start), partial(_skill, start))
        except ConfigError as error:
            faults += error.faults
            continue
        first = skills.setdefault(skill.name, skill)
        if first.body != skill.body:
            message = f'the skill "{skill.name}" of {shown(first.folder)} is used in place of this one; rename one'
            faults.append(start.find(skill.name).fault(message, "warning"))
    return dict(sorted(skills.items()))
