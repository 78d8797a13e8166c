"""The one interface to a model, for the lead and for tasks: a request of stored entries in, a reply out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from deepagent_platform.config.registry import Registry
from deepagent_platform.errors import RunStopped, TaskError
from deepagent_platform.events import Event, Replied
from deepagent_platform.models.budget import Budget
from deepagent_platform.models.profile import Profile
from deepagent_platform.models.request import Request
from deepagent_platform.util.timing import Clock


class TooLong(TaskError):
    """The conversation does not fit the model."""

    def __init__(self, message: str) -> None:
        super().__init__("provider", message)


@dataclass
class ModelHealth:
    """What one run has learned and said about its models, by their keys in the gateway."""

    down: dict[str, RunStopped] = field(default_factory=dict)
    introduced: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Scope:
    """The run and the task on whose behalf a request goes."""

    registry: Registry
    budget: Budget
    health: ModelHealth
    emit: Callable[[Event], None]
    """Takes notices, and the record of each request that was billed without giving the reply."""
    clock: Clock = field(default_factory=Clock)


class Models(Protocol):
    """The gateway is this, and so is a pool of workers. A recorder or a batch queue can stand in front of either."""

    async def profile(self, name: str, scope: Scope) -> Profile:
        """What an agent needs to know about the model of this name."""

    async def ask(self, request: Request, scope: Scope) -> Replied:
        """Raises TaskError if this request fails, and RunStopped if every request would."""


WrapModels = Callable[[Models], Models]
