"""The calls of saved workflows that a small model chooses from."""

import re
from typing import Any

from deepagent_platform.config.result_schema import closed
from deepagent_platform.config.workflows import Workflow
from deepagent_platform.workspace.view import Workspace

_MOST_WORDS = 60
_PATH_ARGUMENTS = ("input", "paths")


def paths_in(text: str, workspace: Workspace) -> list[str]:
    """The words of a text that are files or folders in the workspace, those that look most like paths first."""
    words = dict.fromkeys(word.rstrip(".").strip("/") for word in re.findall(r"[\w./-]+", text[:20_000]))
    found = [
        word
        for word in words
        if word and workspace.guard.can_read(word) and (workspace.is_file(word) or workspace.is_folder(word))
    ]
    return [word for word in found if "/" in word or "." in word] or found


def _phrases(prompt: str) -> list[str]:
    """Runs of the request's own words, other than those about the workflow itself."""
    words = re.findall(r"[\w./'-]*\w", prompt)[:_MOST_WORDS]
    runs = [
        " ".join(words[start:end])
        for start in range(len(words))
        for end in range(start + 2, min(start + 12, len(words)) + 1)
    ]
    return [*dict.fromkeys(run for run in runs if "workflow" not in run.lower())] or [" ".join(words)]


def call_schema(workflows: list[Workflow], prompt: str, workspace: Workspace) -> dict[str, Any]:
    """Only required arguments and switches are offered.

    Left free, the model rewords a question into another, or copies its description. So it picks from the request.
    """
    paths, phrases = paths_in(prompt, workspace), _phrases(prompt)
    calls = []
    for workflow in workflows:
        needed: dict[str, Any] = {}
        for name, argument in workflow.meta.args.items():
            if name in _PATH_ARGUMENTS and (paths or argument.required):
                needed[name] = {"enum": paths or ["."]}
            elif argument.type == "boolean":
                needed[name] = {"type": "boolean"}
            elif argument.required:
                kinds: dict[str, Any] = {
                    "string": {"enum": phrases},
                    "array": {"items": {"type": "string"}, "maxItems": 8},
                }
                needed[name] = {"type": argument.type, **kinds.get(argument.type, {})}
        calls.append(closed(name={"const": workflow.name}, args=closed(**needed)))
    return calls[0] if len(calls) == 1 else {"anyOf": calls}
