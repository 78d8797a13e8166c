"""Teams of agents described in YAML. Start with `load`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepagent_platform.config.faults import ConfigError
    from deepagent_platform.errors import DeepAgentError, StoreError, UsageError
    from deepagent_platform.models.interface import Models
    from deepagent_platform.runtime.options import RunOptions
    from deepagent_platform.runtime.outcome import Outcome, Unfinished
    from deepagent_platform.runtime.session import Session
    from deepagent_platform.team import Team, load
    from deepagent_platform.tools.approvals import Approval

__all__ = [
    "Approval",
    "ConfigError",
    "DeepAgentError",
    "Models",
    "Outcome",
    "RunOptions",
    "Session",
    "StoreError",
    "Team",
    "Unfinished",
    "UsageError",
    "load",
]
_HOMES = ("errors", "config.faults", "runtime.outcome", "team", "models.interface", "tools.approvals")


def __getattr__(name: str) -> Any:
    # Loaded on demand, so that `deepagent --help` and `validate` do not pay for the rest.
    for home in _HOMES if name in __all__ else ():
        if found := getattr(importlib.import_module(f"{__name__}.{home}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
