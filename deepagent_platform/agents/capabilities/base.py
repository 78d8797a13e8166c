"""A capability owns its tools, its prompt text and its hooks into the loop. One that is off leaves nothing behind."""

from collections.abc import Sequence
from dataclasses import dataclass

from deepagent_platform.events import Read, Said
from deepagent_platform.tools.base import Tool


@dataclass
class Capability:
    tools: Sequence[Tool] = ()
    instructions: str = ""
    max_turns: int | None = None
    """A lower limit than the agent's own."""
    starts_with_a_call: bool = False
    """The first reply to a prompt should be a tool call."""

    async def before_model(self, agent: str, max_input_bytes: int) -> Said | None:
        """A note to add before a model call. Notes are only ever appended, which keeps prompt caches warm."""
        return None

    def told_for(self, reads: Sequence[Read]) -> list[str]:
        """The instructions that an agent would be told, were it to make these reads now."""
        return []

    def objection(self, agent: str) -> Said | None:
        """A reason not to stop yet."""
        return None
