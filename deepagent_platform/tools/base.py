"""What a tool is."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from deepagent_platform.config import result_schema, tool_schema
from deepagent_platform.errors import ToolError
from deepagent_platform.events import Effect
from deepagent_platform.util.text import as_text, suggest
from deepagent_platform.util.timing import Clock

Args = dict[str, Any]
TEXT = {"type": "string"}
_MAX_DEPTH = 100
TOO_DEEP = f"the arguments are nested past the limit of {_MAX_DEPTH} levels"


@dataclass(frozen=True)
class Caller:
    """Who calls: `lead`, a task or a script, and the id of this call."""

    agent: str
    call: str = ""
    is_script: bool = False
    clock: Clock = field(default_factory=Clock)


@dataclass(eq=False)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    run: Callable[[Args, Caller], Awaitable[Any]] = field(repr=False)
    """Returns JSON data, which a script gets as it is."""
    effect: Effect = "none"
    show: Callable[[Any, Args], str] = field(default=lambda value, _: as_text(value), repr=False)
    """The result as a model gets it."""
    gates: tuple[str, ...] | None = None
    """The names under `approve` that cover it. Default: its own."""
    reattaches: bool = False
    """Calling it again under the same id picks up the first call instead of repeating it."""
    is_the_answer: bool = False
    """Its result is the agent's answer, as it is."""
    is_timed: bool = True
    """`limits.tool_seconds` holds for it. Not so where it mostly waits for work that has limits of its own."""
    keeps_order: bool = False
    """The calls of a reply that has one of these run one after another."""

    def __post_init__(self) -> None:
        self.is_timed &= self.effect != "resumable"

    @cached_property
    def spec(self) -> dict[str, Any]:
        offered = tool_schema.offered(self.parameters)
        return {
            "type": "function",
            "function": {"name": self.name, "description": self.description, "parameters": offered},
        }

    @cached_property
    def _own_keys(self) -> dict[str, str]:
        """The arguments that a model sees under another name."""
        keys = {tool_schema.offered_key(key): key for key in tool_schema.arguments(self.parameters)}
        return {offered: key for offered, key in keys.items() if offered != key}

    @cached_property
    def _validator(self) -> Any:
        try:
            return result_schema.validator(self.parameters)
        except ValueError:
            return result_schema.validator({"type": "object"})  # a server's schema; it checks for itself

    def checked(self, args: Any) -> Args:
        """Raises ToolError for arguments that do not fit."""
        if is_too_deep(args):
            raise ToolError(TOO_DEEP)
        if not isinstance(args, dict):
            raise ToolError(f"{self.name} takes one object, with {', '.join(self.parameters.get('properties', ()))}")
        args = {self._own_keys.get(key, key): value for key, value in args.items()}
        if self.effect != "external":
            args = {key: value for key, value in args.items() if value is not None}
            known = self.parameters.get("properties", args)
            for key in args.keys() - known.keys():
                raise ToolError(f'{self.name} has no argument "{key}"{suggest(key, known)}')
        if self._validator.is_valid(args):
            return dict(args)
        meant = result_schema.as_meant(self._validator, args)
        if is_too_deep(meant):
            raise ToolError(TOO_DEEP)
        if error := next(self._validator.iter_errors(meant), None):
            raise ToolError(f"wrong arguments for {self.name}: {result_schema.explain(error)}")
        return dict(meant)


def is_too_deep(value: Any) -> bool:
    """Whether JSON data is nested so deeply that checking or storing it could overflow the stack."""
    level = [value]
    for _ in range(_MAX_DEPTH):
        level = [
            item
            for holder in level
            if isinstance(holder, dict | list)
            for item in (holder.values() if isinstance(holder, dict) else holder)
        ]
        if not level:
            return False
    return True


def parameters(*required: str, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})
