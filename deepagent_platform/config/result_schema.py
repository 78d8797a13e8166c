"""JSON Schemas of task results."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import jsonschema_rs
import msgspec

from deepagent_platform.util.text import one_line, to_json

MAX_SCHEMA_BYTES = 200_000
_MOST_QUOTINGS = 3


def validator(schema: Any) -> jsonschema_rs.Validator:
    """Raises ValueError, with the cause, for an invalid schema."""
    if not isinstance(schema, dict):
        raise ValueError("it should be a JSON Schema object")
    return _compile(to_json(schema))


@lru_cache(maxsize=256)
def _compile(schema: str) -> jsonschema_rs.Validator:
    if len(schema) > MAX_SCHEMA_BYTES:
        raise ValueError(f"it is past the limit of {MAX_SCHEMA_BYTES:,} bytes")
    try:
        # Offline, because a model writes these: a $ref must not fetch an address or read a file.
        return jsonschema_rs.validator_for(schema, offline=True)
    except jsonschema_rs.ValidationError as error:
        raise ValueError(explain(error)) from None
    except jsonschema_rs.ReferencingError as error:
        raise ValueError(str(error)) from None


def as_meant(validator: jsonschema_rs.Validator, value: Any) -> Any:
    """A value that does not fit, with the JSON in its texts decoded wherever the schema takes no such text.

    Models often write a list, or a number, in quotes. The caller checks the outcome like any value.
    """
    holder = [msgspec.json.decode(msgspec.json.encode(value))]
    for _ in range(_MOST_QUOTINGS):
        paths = {(0, *path) for error in validator.iter_errors(holder[0]) for path in _misplaced_texts(error)}
        decoded = [_decode_at(holder, path) for path in paths]
        if not any(decoded):
            break
    return holder[0]


def _misplaced_texts(error: jsonschema_rs.ValidationError) -> Iterator[list[str | int]]:
    kinds = jsonschema_rs.ValidationErrorKind
    if isinstance(error.kind, kinds.AnyOf | kinds.OneOfNotValid):
        branches = [[path for inner in errors for path in _misplaced_texts(inner)] for errors in error.kind.context]
        # Only a branch that has nothing else against the value can be the one that was meant.
        for errors, paths in zip(error.kind.context, branches, strict=True):
            if len(paths) >= len(errors):
                yield from paths
    elif isinstance(error.instance, str) and isinstance(error.kind, kinds.Type | kinds.Enum | kinds.Constant):
        yield error.instance_path


def _decode_at(holder: Any, path: tuple[str | int, ...]) -> bool:
    try:
        for step in path[:-1]:
            holder = holder[str(step) if isinstance(holder, dict) else int(step)]
        last = str(path[-1]) if isinstance(holder, dict) else int(path[-1])
        holder[last] = msgspec.json.decode(holder[last])
    except (msgspec.DecodeError, RecursionError, LookupError, TypeError):
        return False
    return True


def explain(error: jsonschema_rs.ValidationError) -> str:
    where = "/".join(map(str, error.instance_path))
    message = error.message if len(error.message) < 300 else f"{error.message[:100]} … {error.message[-150:]}"
    return one_line(f"at /{where}: {message}" if where else message, 400)


def closed(**properties: Any) -> dict[str, Any]:
    """The schema of an object with exactly these properties."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def nest(schema: Any, pointer: str) -> Any:
    """A copy of a schema whose references still hold when it is put at `pointer` inside another."""
    if isinstance(schema, list):
        return [nest(item, pointer) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: f"#{pointer}{value[1:]}" if key == "$ref" and str(value).startswith("#") else nest(value, pointer)
        for key, value in schema.items()
        if key not in ("$schema", "$id")
    }
