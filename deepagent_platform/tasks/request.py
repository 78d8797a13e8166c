"""What a caller asked of `task()`."""

from dataclasses import dataclass
from typing import Any

from deepagent_platform.agents.result import Result, result_for
from deepagent_platform.config.loader import GENERAL_PURPOSE
from deepagent_platform.config.registry import Definition, Registry
from deepagent_platform.errors import TaskError
from deepagent_platform.util.text import digest, suggest

_KEYS = ("description", "subagentType", "responseSchema", "label")


@dataclass(slots=True)
class TaskRequest:
    description: str
    subagent: str
    schema: Any = None
    label: str = ""
    problem: str | None = None
    """Why it cannot be served, whatever the config says."""

    @classmethod
    def parse(cls, args: Any) -> "TaskRequest":
        if not isinstance(args, dict):
            return cls("", "?", problem="task() takes one object: {description, subagentType, responseSchema, label}")
        description, subagent, schema, label = map(args.get, _KEYS)
        problem = None
        if unknown := next((key for key in args if key not in _KEYS), None):
            problem = f'task() has no option "{unknown}"{suggest(unknown, _KEYS)}'
        elif not isinstance(description, str) or not description.strip():
            problem = "task() needs a description: text that is not empty"
        elif not isinstance(subagent, str | None):
            problem = "subagentType should be a subagent's name"
        return cls(
            description=str(description or ""),
            subagent=GENERAL_PURPOSE if subagent is None else str(subagent),
            schema=schema,
            label="" if label is None else str(label),
            problem=problem,
        )

    @property
    def content(self) -> str:
        """A fingerprint of what is asked."""
        return digest([self.subagent, self.description, self.schema, self.problem])[:16]

    def resolve(self, registry: Registry) -> tuple[Definition, Result | None]:
        """Its subagent, and the check of its result. Raises TaskError."""
        if self.problem:
            raise TaskError("invalid_arguments", self.problem)
        if (definition := registry.subagents.get(self.subagent)) is None:
            advice = suggest(self.subagent, registry.subagents) or "; the config has none enabled"
            raise TaskError("unknown_subagent", f'unknown subagent "{self.subagent}"{advice}')
        schema = definition.response_schema if self.schema is None else self.schema
        try:
            return definition, None if schema is None else result_for(schema)
        except ValueError as error:
            raise TaskError("invalid_arguments", f"invalid responseSchema: {error}") from None
