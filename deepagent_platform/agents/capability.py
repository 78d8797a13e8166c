"""A capability owns its tools, its prompt text and its hooks into the loop. One that is off leaves nothing behind."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from deepagent_platform.events import Said
from deepagent_platform.models.catalog import Profile
from deepagent_platform.store.conversation import BYTES_PER_TOKEN
from deepagent_platform.text import digest, to_json
from deepagent_platform.tools.base import Tool

# Beyond this, models get worse and every call dearer, whatever their window holds.
_LARGEST_CONTEXT = 200_000


@dataclass
class Capability:
    tools: Sequence[Tool] = ()
    instructions: str = ""

    def before_model(self, agent: str) -> Said | None:
        """A note to add before a model call. Notes are only ever appended, which keeps prompt caches warm."""
        return None

    def objection(self, agent: str) -> Said | None:
        """A reason not to stop yet."""
        return None


@dataclass
class Kit:
    """All that an agent works with. It is built once for each version of a subagent, not for each task."""

    persona: str
    capabilities: Sequence[Capability]
    profile: Profile
    must_call: bool = False
    """Its first reply to a prompt is a tool call. Only the embedded model is held to this."""
    relays: Iterable[str] = field(default=())
    """Tools whose result is the answer, as it is."""

    @cached_property
    def system(self) -> str:
        return "\n\n".join(filter(None, [self.persona, *(capability.instructions for capability in self.capabilities)]))

    @cached_property
    def tools(self) -> dict[str, Tool]:
        return {tool.name: tool for capability in self.capabilities for tool in capability.tools}

    @cached_property
    def specs(self) -> list[dict[str, Any]]:
        return [tool.spec for tool in self.tools.values()]

    @cached_property
    def digest(self) -> str:
        return digest([self.system, self.specs, self.profile.identity])

    @cached_property
    def capacity(self) -> int:
        """The tokens that a conversation may fill before it is summarized."""
        return int(min(self.profile.context_tokens, _LARGEST_CONTEXT) * 0.8)

    @cached_property
    def room(self) -> int:
        """The bytes of input that one message may carry, leaving space to read more and to answer."""
        fixed = len(self.system.encode()) + len(to_json(self.specs))
        return max(500, min(120_000, (self.capacity * BYTES_PER_TOKEN - fixed) // 2))

    @cached_property
    def room_for_results(self) -> int:
        """The bytes that the results of one reply's calls may take together."""
        return max(self.room, self.capacity * BYTES_PER_TOKEN // 2)
