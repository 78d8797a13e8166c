"""Checks a document against the schema, and words pydantic's errors for the person who typed the file."""

import copy
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from deepagent_platform.config.document import Document, KeyPath, Node, scalar
from deepagent_platform.config.faults import Fault
from deepagent_platform.util.text import suggest

M = TypeVar("M", bound=BaseModel)
_EXPECTED = {
    "string_type": "should be text",
    "tuple_type": "should be a list",
    "dict_type": 'should be a mapping of "key: value"',
    "model_type": 'should be a mapping of "key: value"',
    "bool_type": "should be true or false",
    "bool_parsing": "should be true or false",
    "int_parsing": "should be a whole number",
    "int_from_float": "should be a whole number",
    "float_parsing": "should be a number, such as 2.5",
    "missing": "is missing",
}
_STAND_INS: dict[str | int, Any] = {
    "subagents": {"enabled": False},
    "cases": {"name": "?"},
    "expect": {"contains": "?"},
}
_PATTERNS = {"python": 'should read "module:name"', "name": "should be letters, digits and . _ - only"}


class _No(str):
    """`no` or `off` in a variable: it prints as typed, and is false in an `if`."""

    def __bool__(self) -> bool:
        return False


def variable(typed: str) -> Any:
    """A prompt variable as it was typed: `3.10` and `007` stay text, because as numbers they would print otherwise."""
    value = scalar(typed)
    if typed.lower() in ("no", "off"):
        return _No(typed)
    return value if isinstance(value, bool) or str(value) == typed else typed


def _variables(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _variables(child) for key, child in node.value.items()}
    if isinstance(node.value, list):
        return [_variables(child) for child in node.value]
    is_quoted = isinstance(node.value, str) and scalar(node.value) != node.value
    return node.value if is_quoted else variable(node.typed or "")


def _data(node: Node) -> dict[str, Any]:
    data: dict[str, Any] = node.plain()
    inline = node.value.get("subagents")
    holders = [(node, data), (node.value.get("agent"), data.get("agent"))]
    if inline and isinstance(inline.value, list):
        holders += zip(inline.value, data["subagents"], strict=True)
    for holder, plain in holders:
        if holder and isinstance(plain, dict) and isinstance(plain.get("vars"), dict):
            plain["vars"] = _variables(holder.value["vars"])
    return data


def merge(base: Any, over: Any) -> Any:
    if isinstance(base, Mapping) and isinstance(over, Mapping):
        return {**base, **{key: merge(base.get(key), value) for key, value in over.items()}}
    return over


def _section(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section, typing.get_args(annotation))), None)


def _keys_at(model: type[BaseModel], path: KeyPath) -> list[str]:
    is_name = False
    for step in path:
        if is_name or isinstance(step, int):
            is_name = False
            continue
        annotation = model.model_fields[step].annotation
        model, is_name = _section(annotation) or model, typing.get_origin(annotation) is dict
    return list(model.model_fields)


def _locate(data: Any, error: ErrorDetails) -> KeyPath:
    """The error's path in the data; pydantic adds steps of its own for the branches of a union."""
    path: list[str | int] = []
    for step in error["loc"]:
        if (isinstance(data, dict) and step in data) or (isinstance(data, list) and isinstance(step, int)):
            data = _at(data, (step,))
            path.append(step)
    return tuple(path)


def _at(data: Any, path: KeyPath) -> Any:
    for step in path:
        data = data[step]
    return data


def _problem(model: type[BaseModel], path: KeyPath, error: ErrorDetails) -> str:
    kind = error["type"]
    if kind == "extra_forbidden":
        return f'unknown key "{path[-1]}"{suggest(str(path[-1]), _keys_at(model, path[:-1]))}'
    name = ".".join(map(str, (*path, error["loc"][-1]) if kind == "missing" else path))
    if kind == "value_error":
        return f"{name + ': ' if name else ''}{error['ctx']['error']}"
    if kind == "string_pattern_mismatch":
        return f'"{name}" {"is empty" if path[0] == "checks" else _PATTERNS[str(path[-1])]}'
    return f'"{name}" {_EXPECTED.get(kind) or error["msg"].removeprefix("Input ").removeprefix("String ")}'


def check(
    model: type[M], document: Document, faults: list[Fault], overlays: Mapping[str, Mapping[str, Any]] | None = None
) -> tuple[M, set[KeyPath]]:
    """The valid part of a document with `overlays` (by origin) laid over it, and the paths that were left out.

    Faulty values are dropped, so that what remains can still be checked for meaning in the same pass.
    """
    faults += document.faults
    data = _data(document.root)
    for overlay in (overlays or {}).values():
        data = merge(data, merge({}, overlay))
    dropped: set[KeyPath] = set()
    while True:
        try:
            return model.model_validate(data), dropped
        except ValidationError as invalid:
            errors = {
                _locate(data, error): error for error in invalid.errors() if error["loc"][-1:] != ("literal[False]",)
            }
        for path, error in sorted(errors.items(), key=lambda item: -len(item[0])):
            node, value = document.node(path), _at(data, path)
            if (
                error["type"] in ("string_type", "tuple_type")
                and isinstance(value, int | float)
                and error["input"] is value
            ):
                _at(data, path[:-1])[path[-1]] = node.typed if node and node.value == value else str(value)
                continue
            is_echo = any(path == gone[: len(path)] for gone in dropped)
            if not is_echo:
                faults.append(_fault(model, document, path, error, overlays or {}))
            dropped.add(path)
            _drop(data, path)


def _drop(data: dict[str, Any], path: KeyPath) -> None:
    if not path:
        data.pop("prompt_file")
    elif isinstance(path[-1], int):
        # Keeping a stand-in keeps the positions of the items after it.
        _at(data, path[:-1])[path[-1]] = copy.copy(_STAND_INS.get(path[-2], "?"))
    else:
        del _at(data, path[:-1])[path[-1]]


def _fault(
    model: type[BaseModel], document: Document, path: KeyPath, error: ErrorDetails, overlays: Mapping[str, Any]
) -> Fault:
    message = _problem(model, path, error)
    for origin, overlay in reversed(list(overlays.items()) if path else []):
        try:
            _at(overlay, path)
        except (KeyError, IndexError, TypeError):
            continue
        return Fault(origin, 1, 1, message)
    at_key = error["type"] in ("extra_forbidden", "missing", "value_error")
    return (document.key_place(*path) if at_key else document.place(*path)).fault(message)
