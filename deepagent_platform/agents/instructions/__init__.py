"""The platform's own words to models. Values put into them are never rendered again."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from deepagent_platform.config.loader import GENERAL_PURPOSE
from deepagent_platform.config.registry import Registry
from deepagent_platform.tools.base import Tool
from deepagent_platform.util.text import camel_case

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent), undefined=StrictUndefined, trim_blocks=True, auto_reload=False
)


def instruction(name: str, /, **values: Any) -> str:
    return _templates.get_template(f"{name}.j2").render(values).strip()


def eval_instructions(registry: Registry, listed: Iterable[Tool], *, is_brief: bool = False) -> str:
    """How to write scripts, for a lead that has these tools. The brief form has a simpler example."""
    names = sorted((camel_case(tool.name) for tool in listed), key=lambda name: name != "readFile")
    example = GENERAL_PURPOSE if GENERAL_PURPOSE in registry.subagents else next(iter(registry.subagents), "")
    return instruction(
        "eval",
        tools=names,
        delegates=registry.scripts_delegate,
        example=example,
        is_brief=is_brief,
        models=registry.models if len(registry.models) > 1 else (),
        checks=registry.config.checks,
        has_writers=any(map(registry.can_write, registry.subagents.values())),
    )
