"""All that an agent works with. It is built once for each version of an agent, not for each task."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from deepagent_platform.agents.capabilities.base import Capability
from deepagent_platform.config.registry import Definition, Registry
from deepagent_platform.events import Read
from deepagent_platform.models.profile import Profile
from deepagent_platform.models.request import fixed_bytes
from deepagent_platform.store.conversation import BYTES_PER_TOKEN
from deepagent_platform.tools.base import Tool
from deepagent_platform.util.text import digest

# Beyond this, models get worse and every call dearer, whatever their window holds.
_LARGEST_CONTEXT = 200_000
_LARGEST_INPUT = 120_000


@dataclass
class AgentSetup:
    registry: Registry
    """The version of the config that it was built from."""
    definition: Definition
    profile: Profile
    persona: str
    capabilities: Sequence[Capability]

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
    def max_turns(self) -> int:
        return min(filter(None, [self.definition.max_turns, *(each.max_turns for each in self.capabilities)]))

    @cached_property
    def starts_with_a_call(self) -> bool:
        return any(capability.starts_with_a_call for capability in self.capabilities)

    @cached_property
    def digest(self) -> str:
        return digest([self.system, self.specs, self.profile.identity])

    def told_for(self, reads: Sequence[Read]) -> list[str]:
        return [text for capability in self.capabilities for text in capability.told_for(reads)]

    @cached_property
    def fixed_bytes(self) -> int:
        return fixed_bytes(self.system, self.specs)

    @cached_property
    def max_context_tokens(self) -> int:
        """The tokens that a conversation may fill before it is summarized."""
        return int(min(self.profile.context_tokens, _LARGEST_CONTEXT) * 0.8)

    @cached_property
    def max_input_bytes(self) -> int:
        """The bytes that one message may carry, leaving space to read more and to answer."""
        return max(500, min(_LARGEST_INPUT, (self.max_context_tokens * BYTES_PER_TOKEN - self.fixed_bytes) // 2))

    @cached_property
    def max_result_bytes(self) -> int:
        """The bytes that the results of one reply's calls may take together."""
        return max(self.max_input_bytes, self.max_context_tokens * BYTES_PER_TOKEN // 2)
