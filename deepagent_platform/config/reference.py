"""The JSON Schemas and the reference page, made from the models in `schema.py`."""

import ast
import inspect
import itertools
from typing import Any

from deepagent_platform.config import schema as schema_module
from deepagent_platform.config.schema import Config, Subagent
from deepagent_platform.util.text import to_json

_KINDS = {"string": "text", "array": "list", "object": "mapping", "boolean": "true, false"}
_INTRODUCTION = """# Config reference

<!-- `make generate` writes this page from deepagent_platform/config/schema.py. -->

Every key is optional unless marked. Unknown and duplicate keys are errors. Paths are relative to `agents.yaml`.
A list of names may also be written as one comma string. [Describing a team](team.md) shows the keys in use.
"""


def _field_docs() -> dict[type, dict[str, str]]:
    """The docstring under each field. pydantic can read them itself, but then does so at the start of every command."""
    return {
        getattr(schema_module, node.name): {
            field.target.id: inspect.cleandoc(str(doc.value.value))
            for field, doc in itertools.pairwise(node.body)
            if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name)
            if isinstance(doc, ast.Expr) and isinstance(doc.value, ast.Constant)
        }
        for node in ast.parse(inspect.getsource(schema_module)).body
        if isinstance(node, ast.ClassDef)
    }


def json_schema(kind: str) -> dict[str, Any]:
    root = (Config if kind == "agents" else Subagent).model_json_schema()
    docs = _field_docs()
    for section in (root, *root.get("$defs", {}).values()):
        for model in getattr(schema_module, section["title"]).__mro__:
            for key, text in docs.get(model, {}).items():
                section["properties"][key].setdefault("description", text)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root}


def _title(class_name: str) -> str:
    return class_name.removesuffix("Config") or class_name


def _kind(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        options = schema["anyOf"]
        is_names = [option.get("type") for option in options[:2]] == ["array", "string"]
        return "list" if is_names else " or ".join(_kind(option) for option in options if option.get("type") != "null")
    if "$ref" in schema:
        name = _title(schema["$ref"].rpartition("/")[2])
        return f"[{name}](#{name.lower()})"
    if "const" in schema or "enum" in schema:
        return ", ".join(to_json(value).strip('"') for value in schema.get("enum") or [schema["const"]])
    for key, word in (("items", "list of"), ("additionalProperties", "names to")):
        if isinstance(schema.get(key), dict) and "$ref" in schema[key]:
            return f"{word} {_kind(schema[key])}"
    return _KINDS.get(schema["type"]) or str(schema["type"])


def reference_page() -> str:
    root = json_schema("agents")
    lines = [_INTRODUCTION]
    for section in (root, *root["$defs"].values()):
        lines += [
            f"## {_title(section['title'])}",
            "",
            section["description"],
            "",
            "| key | type | default | meaning |",
            "| --- | --- | --- | --- |",
        ]
        for key, field in section["properties"].items():
            default = "" if field.get("default") in (None, [], {}) else f"`{to_json(field['default'])}`"
            default = "required" if key in section.get("required", ()) else default
            lines.append(f"| `{key}` | {_kind(field)} | {default} | {' '.join(field['description'].split())} |")
        lines.append("")
    return "\n".join(lines).rstrip()
