"""Tells an agent of its skills, within a fixed size however many it has."""

import itertools
from collections.abc import Sequence

from deepagent_platform.agents.capabilities.base import Capability
from deepagent_platform.agents.instructions import instruction
from deepagent_platform.config.skills import Skill
from deepagent_platform.tools.skills import skill_tool
from deepagent_platform.util.text import one_line

_LIST_BYTES = 4000
_DESCRIPTION_LENGTHS = (1024, 400, 200, 120, 60)


def skills_of(skills: Sequence[Skill], runs_in: str | None) -> Capability:
    return Capability([skill_tool(skills, runs_in)], _listing(skills))


def _listing(skills: Sequence[Skill]) -> str:
    for length in _DESCRIPTION_LENGTHS:
        lines = [f"- {skill.name}: {one_line(skill.description, length)}" for skill in skills]
        if len("\n".join(lines).encode()) <= _LIST_BYTES:
            return instruction("skills", listing="\n".join(lines), hidden=0)
    sizes = itertools.accumulate(len(skill.name.encode()) + 2 for skill in skills)
    names = [skill.name for skill, size in zip(skills, sizes, strict=True) if size <= _LIST_BYTES]
    return instruction("skills", listing=", ".join(names), hidden=len(skills) - len(names))
