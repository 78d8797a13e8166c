"""A run as one HTML page that needs nothing else."""

import base64
import hashlib
import re
from pathlib import Path
from typing import Any

from jinja2 import Environment
from markdown_it import MarkdownIt

from deepagent_platform.report.overview import Overview, summary
from deepagent_platform.store.state import RunState
from deepagent_platform.util.text import cut_middle, to_json
from deepagent_platform.workspace.diff import unified_diff

_LONGEST_DIFF = 500_000
# A page that is opened from the disk cannot load modules.
_MODULE_SYNTAX = re.compile(r"^import [^;]+;$|^export ", re.MULTILINE)


def _own(name: str) -> str:
    return (Path(__file__).parent / name).read_text("utf-8")


def _diffs(state: RunState) -> list[dict[str, Any]]:
    return [
        {"path": path, "diff": cut_middle(unified_diff(path, change), _LONGEST_DIFF), "on_disk": on_disk}
        for on_disk, changes in ((True, state.files.on_disk), (False, state.virtual_files))
        for path, change in sorted(changes.items())
    ]


def _formatted(answer: Any) -> str:
    """HTML in it stays text, and an image becomes a link."""
    markdown = MarkdownIt("js-default", {"breaks": True}).disable("image")
    return str(markdown.render(answer)) if isinstance(answer, str) else ""


def page(view: Overview, state: RunState) -> str:
    script = _MODULE_SYNTAX.sub("", "".join(_own(f"page-{part}.js") for part in ("parts", "outcome", "tasks")))
    return (
        Environment(autoescape=True)
        .from_string(_own("page.html.j2"))
        .render(
            run=view.run,
            summary=summary(view.run.totals),
            reason=view.reason,
            answer=_formatted(view.answer),
            style=_own("page.css"),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            # With no "<" in it, no text can close the element that holds the data.
            data=to_json({"view": view, "diffs": _diffs(state)}).replace("<", "\\u003c"),
        )
    )
