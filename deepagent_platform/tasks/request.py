"""What a caller asked of `task()`."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from deepagent_platform.agents.result import Result, result_for
from deepagent_platform.config.loader import GENERAL_PURPOSE
from deepagent_platform.config.registry import Definition, Registry
from deepagent_platform.errors import TaskError
from deepagent_platform.util.text import digest, some, suggest

_KEYS = (
    "description",
    "subagentType",
    "responseSchema",
    "label",
    "model",
    "check",
    "from",
    "optional",
    "tools",
    "accept",
)
_TEXT_KEYS = ("context", "background", "instructions")


@lru_cache(maxsize=16)
def _fingerprint(shared: str) -> str:
    return digest(shared)


@lru_cache(maxsize=16)
def _joined(context: str, background: str) -> str:
    """Siblings get the same object, however many they are."""
    return "\n\n".join(filter(None, [context, background]))


@dataclass(slots=True)
class TaskRequest:
    description: str
    subagent: str
    schema: Any = None
    label: str = ""
    model: str | None = None
    check: str | None = None
    """Empty for none, whatever its subagent has."""
    starts_from: list[str] = field(default_factory=list)
    """The drafts whose changes its layer begins with."""
    context: str = ""
    background: str = ""
    """As `context`, but a result stays good when it changes."""
    instructions: str | None = None
    """In place of the project's."""
    accept: Any = None
    """A looser schema, by which the result is checked."""
    has_tools: bool = True
    is_draft: bool = False
    is_optional: bool = False
    """Its script has a whole result without it."""
    problem: str | None = None
    """Why it cannot be served, whatever the config says."""

    @classmethod
    def parse(cls, args: Any, *, is_draft: bool = False) -> "TaskRequest":
        if not isinstance(args, dict):
            return cls("", "?", problem="task() takes one object: {description, subagentType, responseSchema, label}")
        description, subagent, schema, label, model, check, drafts, optional, tools, accept = map(args.get, _KEYS)
        check, problem = "" if check is False else check, None
        texts = {key: args[key] for key in _TEXT_KEYS if args.get(key) is not None}
        if unknown := next((key for key in args if key not in _KEYS and key not in _TEXT_KEYS), None):
            problem = f'task() has no option "{unknown}"{suggest(unknown, _KEYS + _TEXT_KEYS)}'
        elif not isinstance(description, str) or not description.strip():
            problem = "task() needs a description: text that is not empty"
        elif not isinstance(subagent, str | None):
            problem = "subagentType should be a subagent's name"
        elif not (isinstance(model, str | None) and isinstance(check, str | None)):
            problem, model, check = "model and check should be names", None, None
        elif tools not in (None, False):
            problem = "tools can only be false; a subagent's file says which it has"
        elif wrong := next((key for key, text in texts.items() if not isinstance(text, str)), None):
            problem = f"{wrong} should be text"
        return cls(
            description=str(description or ""),
            subagent=GENERAL_PURPOSE if subagent is None else str(subagent),
            schema=schema,
            label="" if label is None else str(label),
            model=model,
            check=check,
            starts_from=[str(draft) for draft in drafts or ()],
            accept=accept,
            has_tools=tools is None,
            is_draft=is_draft,
            is_optional=optional is True,
            problem=problem,
            **({} if problem else texts),
        )

    @property
    def shared(self) -> str:
        return _joined(self.context, self.background)

    @property
    def content(self) -> str:
        """A fingerprint of what is asked. Stored runs hold it, so it covers an option only where that is used."""
        options = [self.model, self.check, self.check == "", self.starts_from, self.is_draft]
        asked = [self.subagent, self.description, self.schema, self.problem]
        if any(options):
            asked += options
        if self.context or self.instructions is not None:
            asked += [_fingerprint(self.context), self.instructions and _fingerprint(self.instructions)]
        if self.accept is not None or not self.has_tools:
            asked += [self.accept, self.has_tools]
        return digest(asked)[:16]

    def resolve(self, registry: Registry) -> tuple[Definition, Result | None]:
        """Its subagent, with its own model and check, and the check of its result. Raises TaskError."""
        if self.problem:
            raise TaskError("invalid_arguments", self.problem)
        if (definition := registry.subagents.get(self.subagent)) is None:
            advice = suggest(self.subagent, registry.subagents) or "; the config has none enabled"
            raise TaskError("unknown_subagent", f'unknown subagent "{self.subagent}"{advice}')
        if self.model or self.check is not None or self.is_draft:
            definition = self._adjusted(definition, registry)
        if not self.has_tools:
            definition = definition.without_tools
        if self.instructions is not None:
            definition = replace(definition, given_instructions=self.instructions)
        schema = definition.response_schema if self.schema is None else self.schema
        try:
            return definition, None if schema is None else result_for(schema, self.accept)
        except ValueError as error:
            raise TaskError("invalid_arguments", f"invalid responseSchema: {error}") from None

    def _adjusted(self, definition: Definition, registry: Registry) -> Definition:
        for kind, name, known in (
            ("model", self.model, registry.models),
            ("check", self.check, registry.config.checks),
        ):
            if name and name not in known:
                advice = suggest(name, known) or f'; the config names none under "{kind}s"'
                raise TaskError("invalid_arguments", f'unknown {kind} "{name}"{advice}')
        if self.is_draft and not registry.can_write(definition):
            writers = some([name for name, agent in registry.subagents.items() if registry.can_write(agent)], 10)
            advice = f"choose from {writers}" if writers else "no subagent has a tool that writes"
            raise TaskError("invalid_arguments", f"{self.subagent} cannot change files, so it has no draft; {advice}")
        check = definition.check if self.check is None else self.check
        return replace(definition, model=self.model or definition.model, check=check)
