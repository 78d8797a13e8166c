"""JSON Schemas of task results."""

from functools import lru_cache
from typing import Any

import jsonschema_rs

from deepagent_platform.util.text import one_line, to_json

MAX_SCHEMA_BYTES = 200_000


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
