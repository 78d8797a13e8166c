"""Narrows the saved workflows for a small model, which picks almost at random from a long list."""

import re
from typing import Any

from deepagent_platform.config.workflows import Workflow
from deepagent_platform.tools.base import parameters
from deepagent_platform.tools.workspace import Workspace

_CLOSED = {"additionalProperties": False}
# Left to itself, the model writes slugs like the workflows' names, which its subagents then only echo.
_SENTENCE = {"pattern": "^[^a-z].*$", "maxLength": 200}
_PATH_ARGUMENTS = ("input", "paths")


def _stems(text: str) -> set[str]:
    return {word.removesuffix("s")[:6] for word in re.findall(r"[a-z]{4,}", text.lower())} - {"that", "then", "with"}


def paths_in(text: str, workspace: Workspace) -> list[str]:
    """The words of a text that are files or folders in the workspace, those that look most like paths first."""
    words = dict.fromkeys(word.rstrip(".").strip("/") for word in re.findall(r"[\w./-]+", text[:20_000]))
    found = [
        word
        for word in words
        if word and workspace.guard.allows(word) and (workspace.is_file(word) or workspace.is_folder(word))
    ]
    return [word for word in found if "/" in word or "." in word] or found


def shortlist(prompt: str, workflows: list[Workflow]) -> list[Workflow]:
    """Those whose name and description share the most words with the request."""
    wanted = _stems(prompt)
    scores = [
        len(wanted & _stems(f"{workflow.name} {workflow.meta.description}"))
        + 9 * (f"{workflow.name} workflow" in prompt)
        for workflow in workflows
    ]
    return [workflow for workflow, score in zip(workflows, scores, strict=True) if score == max(scores)]


def call_schema(workflows: list[Workflow], paths: list[str]) -> dict[str, Any]:
    """Only required arguments are offered, and an input can only be a path that the request names."""
    calls = []
    for workflow in workflows:
        needed: dict[str, Any] = {}
        for name, argument in workflow.meta.args.items():
            if paths and name in _PATH_ARGUMENTS:
                needed[name] = {"enum": paths}
            elif argument.required:
                bounds: dict[str, Any] = {
                    "string": _SENTENCE,
                    "array": {"items": {"type": "string"}, "maxItems": 8},
                }
                needed[name] = {
                    "type": argument.type,
                    **({} if name in _PATH_ARGUMENTS else bounds.get(argument.type, {})),
                }
        calls.append(
            parameters("name", "args", name={"const": workflow.name}, args=parameters(*needed, **needed) | _CLOSED)
            | _CLOSED
        )
    return calls[0] if len(calls) == 1 else {"anyOf": calls}
