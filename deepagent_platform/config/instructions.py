"""Reads the instruction files beside the config, such as AGENTS.md."""

import os
from pathlib import Path

from deepagent_platform.config.document import Document
from deepagent_platform.config.faults import ConfigError, Fault, Place
from deepagent_platform.config.schema import Config
from deepagent_platform.config.sources import Sources

USUAL = ("AGENTS.md", "CLAUDE.md")
"""In each folder, only the first of these that exists counts."""


def names_of(config: Config) -> tuple[str, ...]:
    return USUAL if config.instructions is None else config.instructions or ()


def read(config: Config, document: Document, sources: Sources, faults: list[Fault]) -> dict[str, str]:
    """The text of each, by its name. A problem with a file that the config does not name is only a warning."""
    root, texts = document.start.path.parent, {}
    is_usual = config.instructions is None
    for name in names_of(config):
        path = Path(os.path.normpath(root / name))
        if not sources.exists(path):
            if not is_usual:
                faults.append(document.place("instructions").find(name).fault(f'no file "{name}" beside the config'))
            continue
        try:
            if is_usual and not _is_markdown_inside(path, root):
                raise Place(path).error('this links to no Markdown file of the project; name it under "instructions"')
            texts[name] = sources.read(path).text
        except ConfigError as error:
            for fault in error.faults:
                place = Place(path, line=fault.line)
                faults.append(place.fault(f"agents do not get it: {fault.message}", "warning") if is_usual else fault)
        if is_usual:
            break
    return texts


def _is_markdown_inside(path: Path, root: Path) -> bool:
    """A link in somebody else's repository could point at any secret."""
    target = path.resolve()
    return target.suffix.lower() == ".md" and target.is_relative_to(root.resolve())
