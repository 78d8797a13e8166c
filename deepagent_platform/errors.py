"""The errors that reach a person: each has a message fit to print and the exit code of the command."""

import importlib
from types import ModuleType


class DeepAgentError(Exception):
    """Base of every error that the platform raises on purpose."""

    exit_code = 3


class UsageError(DeepAgentError):
    """The command or call itself is wrong."""

    exit_code = 2


class StoreError(DeepAgentError):
    """The run store cannot be read or written."""


class RunStopped(DeepAgentError):
    """The run cannot go on now. Scripts cannot catch this, and a resume continues from here."""

    def __init__(self, message: str, resume_flags: str = "") -> None:
        super().__init__(message)
        self.resume_flags = resume_flags


class LimitReached(RunStopped):
    """The run is at the limits that `keys` names. The rest says how much more it needs."""

    def __init__(
        self,
        message: str,
        keys: list[str],
        *,
        next_tokens: int = 0,
        next_cost: float = 0.0,
        planned: dict[str, float] | None = None,
    ) -> None:
        super().__init__(message)
        self.keys, self.next_tokens, self.next_cost, self.planned = keys, next_tokens, next_cost, planned or {}


class TaskError(DeepAgentError):
    """One task failed. `code` is what a script sees on the rejection."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class ToolError(Exception):
    """A call failed in a way that its caller, a model or a script, should hear about."""


def require(module: str, extra: str) -> ModuleType:
    """Import a library that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f'this needs the "{extra}" extra ({error}). '
            f"Install it from a checkout of deepagent-platform: pip install '.[{extra}]'"
        ) from error


def innermost(error: BaseException) -> BaseException:
    """The first error that a task group has wrapped, or the error itself."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    """One line for an exception from code that is not ours."""
    error = innermost(error)
    text = str(error).encode(errors="replace").decode()
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
