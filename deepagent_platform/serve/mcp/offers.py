"""The tools that callers see."""

import re
from typing import Any

from mcp import types

from deepagent_platform.config.registry import Registry
from deepagent_platform.config.workflows import Argument, Workflow
from deepagent_platform.tools.base import TEXT, parameters
from deepagent_platform.util.text import some

_RUN = {"type": "string", "description": "A run's id"}
OWN = {
    "run": (
        "Give a job to a team of agents that plans it and works on many files at once. Edits stay pending. "
        "After a while it returns the status running: then call result.",
        parameters("prompt", prompt=TEXT | {"description": "The whole job; the team sees none of your conversation"}),
    ),
    "result": (
        "Wait for a run, and get its answer. Call it again while the status is running.",
        parameters("run", run=_RUN, resume={"type": "boolean", "description": "Go on with a run that has stopped"}),
    ),
    "cancel": ("Stop a run. What it has finished is kept.", parameters("run", run=_RUN)),
}


def about(registry: Registry, workspace: str) -> str:
    reviewers = [name for name, agent in registry.subagents.items() if "reviewer" in agent.tags]
    return (
        f"A team of agents that works on the files in {workspace}. Every tool but result and cancel starts a run, "
        "which costs money. A long one returns the status running: call result with its id, and do not start it again. "
        f"Its subagents: {some(list(registry.subagents), 40) or 'none'}. "
        f"Its reviewers: {some(reviewers, 40) or 'none'}."
    )


def workflows_of(registry: Registry) -> dict[str, Workflow]:
    """By the name of their tool."""
    named = {re.sub(r"[^a-zA-Z0-9_-]", "_", each.name)[:55]: each for each in registry.lead_workflows}
    return {f"{name}_workflow" if name in OWN else name: workflow for name, workflow in named.items()}


def _schema_of(argument: Argument) -> dict[str, Any]:
    description = argument.description.replace("; - for standard input", "")
    schema: dict[str, Any] = {
        "type": argument.type,
        "description": description,
        "enum": argument.enum,
        "minimum": argument.minimum,
    }
    # Some providers refuse a list that does not say what it holds.
    schema |= {"default": argument.default, "items": {} if argument.type == "array" else None}
    return {key: value for key, value in schema.items() if value is not None}


def tools_of(registry: Registry) -> list[types.Tool]:
    offers = dict(OWN)
    for name, workflow in workflows_of(registry).items():
        args = workflow.meta.args
        schema = parameters(*(key for key in args if args[key].required))
        offers[name] = workflow.meta.description, schema | {"properties": {key: _schema_of(args[key]) for key in args}}
    return [
        types.Tool(name=name, description=description, input_schema=schema | {"additionalProperties": False})
        for name, (description, schema) in offers.items()
    ]
