"""Teams of agents described in YAML. Start with `load`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepagent_platform.agents.context import Approval
    from deepagent_platform.agents.session import Session
    from deepagent_platform.config.faults import ConfigError
    from deepagent_platform.errors import DeepAgentError, StoreError, UsageError
    from deepagent_platform.outcome import Outcome, Unfinished
    from deepagent_platform.team import RunOptions, Team, load

__all__ = [
    "Approval",
    "ConfigError",
    "DeepAgentError",
    "Outcome",
    "RunOptions",
    "Session",
    "StoreError",
    "Team",
    "Unfinished",
    "UsageError",
    "load",
]
_HOMES = ("errors", "config.faults", "outcome", "team", "agents.context", "agents.session")


def __getattr__(name: str) -> Any:
    # Loaded on demand, so that `deepagent --help` and `validate` do not pay for the rest.
    for home in _HOMES if name in __all__ else ():
        if found := getattr(importlib.import_module(f"{__name__}.{home}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
