"""A tool's JSON Schema in the form that every provider takes. Calls are still checked against the schema as written."""

import re
from typing import Any

from deepagent_platform.util.text import digest, one_line, to_json

Schema = dict[str, Any]
_BRANCHES = ("anyOf", "oneOf", "allOf")
_NOT_AT_ROOT = (*_BRANCHES, "not", "enum", "$ref")
_NOT_IN_A_KEY = re.compile(r"[^a-zA-Z0-9_.-]")
_LONGEST_KEY = 64
_HOLD_SCHEMAS = (*_BRANCHES, "not", "items", "prefixItems", "additionalProperties", "contains", "if", "then", "else")
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_MOST_BRANCHES = 200


def is_plain_object(schema: Schema) -> bool:
    """Whether providers take its top level as a tool's parameters."""
    if schema.get("type") != "object" or any(key in schema for key in _NOT_AT_ROOT):
        return False
    return all(offered_key(key) == key for key in _properties(schema))


def offered_key(key: str) -> str:
    """The name under which a model sees an argument."""
    safe = _NOT_IN_A_KEY.sub("_", key)
    return key if safe == key and 0 < len(key) <= _LONGEST_KEY else f"{safe[: _LONGEST_KEY - 5]}_{digest(key)[:4]}"


def offered(written: Schema) -> Schema:
    schema: Schema = _in_current_draft(written)
    if is_plain_object(schema):
        return schema if "properties" in schema else schema | {"properties": {}}
    flat = {key: value for key, value in schema.items() if key not in (*_NOT_AT_ROOT, "required")}
    flat |= {"type": "object", "properties": {offered_key(key): value for key, value in arguments(schema).items()}}
    if required := _required(schema):
        flat["required"] = [offered_key(key) for key in required]
    if rules := {key: schema[key] for key in _NOT_AT_ROOT if key in schema and key != "$ref"}:
        rule = f"The arguments must also fit: {one_line(to_json(rules), 2000)}"
        flat["description"] = f"{schema.get('description', '')} {rule}".strip()
    return flat


def arguments(schema: Schema) -> Schema:
    """The schema of each argument, whichever branch names it."""
    found: dict[str, list[Any]] = {}
    for branch in _branches(schema, _BRANCHES):
        for key, value in _properties(branch).items():
            if value not in found.setdefault(key, []):
                found[key].append(value)
    return {key: values[0] if len(values) == 1 else {"anyOf": values} for key, values in found.items()}


def _required(schema: Schema) -> list[str]:
    keys = [str(key) for branch in _branches(schema, ("allOf",)) for key in branch.get("required", ())]
    return list(dict.fromkeys(keys))


def _properties(schema: Schema) -> Schema:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def _branches(root: Schema, keywords: tuple[str, ...]) -> list[Schema]:
    """The root, and all that it reaches through these keywords and references."""
    branches = [root]
    for branch in branches:
        listed = [inner for key in keywords if isinstance(branch.get(key), list) for inner in branch[key]]
        for inner in (*listed, _referred(root, branch.get("$ref"))):
            if isinstance(inner, dict) and inner not in branches and len(branches) < _MOST_BRANCHES:
                branches.append(inner)
    return branches


def _referred(root: Schema, reference: Any) -> Any:
    if not str(reference).startswith("#/"):
        return None
    target: Any = root
    for step in reference[2:].split("/"):
        target = target.get(step) if isinstance(target, dict) else None
    return target


def _in_current_draft(schema: Any) -> Any:
    """Anthropic takes only draft 2020-12, and OpenAI no array without `items`."""
    if isinstance(schema, list):
        return [_in_current_draft(inner) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    current = {key: value for key, value in schema.items() if key != "$schema"}
    for key, value in current.items():
        if key in _HOLD_SCHEMAS:
            current[key] = _in_current_draft(value)
        elif key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            current[key] = {name: _in_current_draft(inner) for name, inner in value.items()}
    if isinstance(current.get("items"), list):
        current["prefixItems"] = current.pop("items")
    kinds = current.get("type")
    if "array" in (kinds if isinstance(kinds, list) else [kinds]):
        current.setdefault("items", {})
    if not isinstance(current.get("required", []), list):
        del current["required"]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(current.get(exclusive), bool) and current.pop(exclusive) and bound in current:
            current[exclusive] = current.pop(bound)
    return current
