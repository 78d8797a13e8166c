"""A run as one HTML page that needs nothing else."""

import base64
import hashlib
from pathlib import Path

from jinja2 import Environment

from deepagent_platform.report.overview import Overview, summary
from deepagent_platform.util.text import to_json


def page(view: Overview) -> str:
    template, style, script = (
        (Path(__file__).parent / f"page.{suffix}").read_text("utf-8") for suffix in ("html.j2", "css", "js")
    )
    return (
        Environment(autoescape=True)
        .from_string(template)
        .render(
            run=view.run,
            summary=summary(view.run.totals),
            style=style,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            # With no "<" in it, no text can close the element that holds the data.
            data=to_json(view).replace("<", "\\u003c"),
        )
    )
