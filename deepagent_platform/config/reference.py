"""The JSON Schemas and the reference page, made from the models in `schema.py`."""

import ast
import inspect
import itertools
from types import ModuleType
from typing import Any

from deepagent_platform.config import case_schema
from deepagent_platform.config import schema as schema_module
from deepagent_platform.config.schema import Config, Section, Subagent
from deepagent_platform.util.text import to_json

_ROOTS: dict[str, tuple[type[Section], ModuleType]] = {
    "agents": (Config, schema_module),
    "subagent": (Subagent, schema_module),
    "cases": (case_schema.CaseFile, case_schema),
}
_KINDS = {"string": "text", "array": "list", "object": "mapping", "boolean": "true, false"}
_INTRODUCTION = """# Config reference

<!-- `make generate` writes this page from deepagent_platform/config/schema.py and case_schema.py. -->

Every key is optional unless marked. Unknown and duplicate keys are errors. Paths are relative to `agents.yaml`.
A list of names may also be written as one comma string. [Describing a team](team.md) shows the keys in use.
"""


def _field_docs(module: ModuleType) -> dict[type, dict[str, str]]:
    """The docstring under each field. pydantic can read them itself, but then does so at the start of every command."""
    return {
        getattr(module, node.name): {
            field.target.id: inspect.cleandoc(str(doc.value.value))
            for field, doc in itertools.pairwise(node.body)
            if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name)
            if isinstance(doc, ast.Expr) and isinstance(doc.value, ast.Constant)
        }
        for node in ast.parse(inspect.getsource(module)).body
        if isinstance(node, ast.ClassDef)
    }


def json_schema(kind: str) -> dict[str, Any]:
    model, module = _ROOTS[kind]
    root, docs = model.model_json_schema(), _field_docs(module)
    for section in (root, *root.get("$defs", {}).values()):
        for ancestor in getattr(module, section["title"]).__mro__:
            for key, text in docs.get(ancestor, {}).items():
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
    return _KINDS.get(kind := schema.get("type", "any")) or str(kind)


def reference_page() -> str:
    roots = [json_schema("agents"), json_schema("cases")]
    lines = [_INTRODUCTION]
    for section in (each for root in roots for each in (root, *root["$defs"].values())):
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
