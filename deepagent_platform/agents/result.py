"""A task's typed result: the tool through which a model gives it, and the check."""

import re
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec

from deepagent_platform.config import result_schema, tool_schema
from deepagent_platform.events import SUBMIT, ToolCall
from deepagent_platform.tools.base import TOO_DEEP, is_too_deep
from deepagent_platform.util.text import to_json

_FENCED = re.compile(r"```(?:json)?\s*(.*?)```", re.DOTALL)


class WrongResult(Exception):
    """A reply is no valid answer. `advice` is what to tell the model, where the usual advice does not fit."""

    def __init__(self, problem: str, advice: str = "") -> None:
        super().__init__(problem)
        self.advice = advice


class Result:
    def __init__(self, schema: dict[str, Any], accept: dict[str, Any] | None = None) -> None:
        """The model is shown `schema`. If there is an `accept`, its answer is held only to that."""
        result_schema.validator(schema)
        self._validator = result_schema.validator(schema if accept is None else accept)
        self._is_text = schema.get("type") == "string"
        self._is_wrapped = not tool_schema.is_plain_object(schema)
        offered = schema
        if self._is_wrapped:
            offered = {
                "type": "object",
                "properties": {"value": result_schema.nest(schema, "/properties/value")},
                "required": ["value"],
            }
        self.spec = {
            "type": "function",
            "function": {
                "name": SUBMIT,
                "description": "Give your final answer by calling this.",
                "parameters": tool_schema.offered(offered),
            },
        }

    def from_calls(self, calls: list[ToolCall]) -> Any:
        call = calls[0]
        if call.error:
            raise WrongResult(f"the arguments are not a JSON object: {call.error}")
        if any(other.args != call.args for other in calls):
            raise WrongResult("there are several different results; give one")
        if self._is_wrapped and "value" not in call.args:
            raise WrongResult('"value" is missing')
        return self._checked(call.args["value"] if self._is_wrapped else call.args)

    def from_text(self, text: str) -> Any:
        fenced = _FENCED.findall(text)
        for candidate in [text, *fenced] if len(fenced) == 1 else [text]:
            try:
                value = msgspec.json.decode(candidate)
            except (msgspec.DecodeError, RecursionError):
                continue
            if (
                self._is_wrapped
                and isinstance(value, dict)
                and [*value] == ["value"]
                and not self._validator.is_valid(value)
            ):
                value = value["value"]
            return self._checked(text if self._is_text and not isinstance(value, str) else value)
        if self._is_text and text:
            return self._checked(text)
        raise WrongResult("the answer is plain text, not the typed result" if text else "the answer is empty")

    def _checked(self, value: Any) -> Any:
        if self._validator.is_valid(value):
            return value
        value = value if is_too_deep(value) else result_schema.as_meant(self._validator, value)
        if is_too_deep(value):
            raise WrongResult(TOO_DEEP)
        if errors := list(islice(self._validator.iter_errors(value), 5)):
            raise WrongResult("; ".join(map(result_schema.explain, errors)))
        return value


def result_for(schema: Any, accept: Any = None) -> Result:
    """Raises ValueError for an invalid schema."""
    return _result_for(to_json([schema, accept]))


@lru_cache(maxsize=256)
def _result_for(schemas: str) -> Result:
    return Result(*msgspec.json.decode(schemas))
