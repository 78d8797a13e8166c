"""The platform's own words to models. Values put into them are never rendered again."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent), undefined=StrictUndefined, trim_blocks=True, auto_reload=False
)


def instruction(name: str, /, **values: Any) -> str:
    return _templates.get_template(f"{name}.j2").render(values).strip()
