"""A run as one HTML page that needs nothing else."""

import base64
import hashlib
import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, FunctionLoader
from markdown_it import MarkdownIt
from markupsafe import Markup
from msgspec.structs import replace

from deepagent_platform.report.overview import Overview, summary
from deepagent_platform.report.turns import Turn
from deepagent_platform.review import markdown
from deepagent_platform.review.result import Finding, Review, review_by
from deepagent_platform.store.state import RunState
from deepagent_platform.util.text import cut_middle, to_json
from deepagent_platform.workspace.diff import unified_diff

_LONGEST_DIFF = 500_000
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable("image")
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


def _formatted(text: str) -> Markup:
    """HTML in it stays text, and an image becomes a link."""
    return Markup(_MARKDOWN.render(text))


def _finding_details(finding: Finding) -> tuple[str, str]:
    """Its explanation, and all the rest, as Markdown."""
    explanation, *rest = markdown.details(finding)
    return explanation, "\n\n".join(rest)


def _reviews(turn: Turn, state: RunState) -> list[Review]:
    return [review for name in turn.scripts if (review := review_by(state, state.scripts[name]))]


def page(view: Overview, state: RunState) -> str:
    script = _MODULE_SYNTAX.sub("", "".join(_own(f"page-{part}.js") for part in ("parts", "outcome", "tasks")))
    environment = Environment(loader=FunctionLoader(_own), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"formatted": _formatted, "to_json": to_json}
    data = {"view": replace(view, turns=[], answer=None, checks=[]), "diffs": _diffs(state)}
    return environment.get_template("page.html.j2").render(
        run=view.run,
        summary=summary(view.run.totals),
        turns=[(turn, _reviews(turn, state)) for turn in view.turns],
        finding_details=_finding_details,
        review_sections=markdown.sections,
        style=_own("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no "<" in it, no text can close the element that holds the data.
        data=to_json(data).replace("<", "\\u003c"),
    )
