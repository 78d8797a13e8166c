"""How a person is asked to approve a call."""

import re
from typing import Literal

from deepagent_platform.errors import ToolError
from deepagent_platform.store.layers import Change, File
from deepagent_platform.tools.approvals import Approval, Declined
from deepagent_platform.util.text import as_text
from deepagent_platform.workspace.diff import unified_diff
from deepagent_platform.workspace.view import Workspace

QUESTION = "Allow? [y]es, [n]o and any reason, [a]lways: "


def shown_call(request: Approval, workspace: Workspace) -> tuple[str, str]:
    """Its arguments, or for an edit its diff."""
    title = f"{request.agent} wants to call {request.tool}:"
    if diff := _diff(request, workspace.of(request.agent)):
        return title, diff
    lines = [f"  {name}: " + as_text(value).replace("\n", "\n    | ") for name, value in request.args.items()]
    return "\n".join([title, *lines]), ""


def _diff(request: Approval, workspace: Workspace) -> str:
    args = request.args
    if request.tool not in ("write_file", "edit_file"):
        return ""
    try:
        before = workspace.file(path := workspace.guard.resolve(args["file_path"]))
    except ToolError:
        return ""
    if request.tool == "write_file":
        text = args["content"]
    elif before and args["old_string"] in (before.text or ""):
        text = (before.text or "").replace(args["old_string"], args["new_string"])
    else:
        return ""
    after = File(text.encode(), before.mode) if before else File(text.encode())
    return unified_diff(path, Change(before, after))


def verdict_of(reply: str) -> bool | Literal["always"] | Declined:
    """Anything but a plain yes is a no, and what else was typed is its reason."""
    word = reply.strip().lower()
    if word in ("a", "always"):
        return "always"
    return word in ("y", "yes", "yes please", "ok") or Declined(re.sub(r"(?i)^no?\b[\s,.:;-]*", "", reply.strip()))
