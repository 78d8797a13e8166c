"""The one builder of agents, for the lead and for subagents."""

from collections.abc import Callable
from dataclasses import dataclass

from deepagent_platform.agents.capabilities.base import Capability
from deepagent_platform.agents.capabilities.conventions import conventions_for
from deepagent_platform.agents.capabilities.no_code import NoCode
from deepagent_platform.agents.capabilities.skills import skills_of
from deepagent_platform.agents.capabilities.small_model import SmallModel
from deepagent_platform.agents.capabilities.todos import Todos
from deepagent_platform.agents.client import ModelClient
from deepagent_platform.agents.instructions import instruction
from deepagent_platform.agents.loop import Agent
from deepagent_platform.agents.result import Result
from deepagent_platform.agents.setup import AgentSetup
from deepagent_platform.config.registry import Definition, Registry
from deepagent_platform.store.journal import Journal
from deepagent_platform.tools.base import Tool
from deepagent_platform.tools.calls import ToolCalls
from deepagent_platform.tools.skills import SKILL
from deepagent_platform.tools.toolbox import Toolbox
from deepagent_platform.util.timing import Clock
from deepagent_platform.workspace.view import Workspace


@dataclass(frozen=True)
class AgentBuilder:
    """A run has one for its lead and one for its tasks, whose models and tools may be on workers."""

    journal: Journal
    workspace: Workspace
    models: ModelClient
    toolbox: Toolbox
    calls: ToolCalls

    async def setup(
        self,
        registry: Registry,
        definition: Definition,
        leading: Callable[[list[Tool]], list[Capability]] | None = None,
    ) -> AgentSetup:
        """`leading` gives the capabilities that only the lead has, from the tools that it lists."""
        profile = await self.models.profile(registry, definition.model)
        listed = await self.toolbox.find(registry, definition.tools)
        on_disk = registry.config.workspace.write
        writes = instruction("writes", is_lead=leading, on_disk=on_disk) if registry.can_write(definition) else ""
        capabilities = [Capability(listed, writes)]
        if definition.todos:
            capabilities.append(Todos(self.journal))
        if leading:
            capabilities += leading(listed)
        if profile.needs_guidance:
            help_ = SmallModel(self.journal.state, self.workspace, self.calls)
            built_in = {tool.name: tool for capability in capabilities[1:] for tool in capability.tools}
            capabilities = [help_.for_lead(listed, built_in, registry) if leading else help_.for_subagent(listed)]
        has_own_tool = any(tool.name == SKILL for tool in listed)
        if definition.skills and not (has_own_tool or capabilities[0].starts_with_a_call):
            runs_in = self.workspace.root if registry.can_execute(definition) else None
            capabilities.append(skills_of(definition.skills, runs_in))
        if conventions := conventions_for(definition, profile, self.workspace, self.journal):
            capabilities.append(conventions)
        if profile.is_last_resort:
            capabilities.append(NoCode(self.journal.state, definition))
        persona = definition.prompt or (instruction("persona") if leading else "")
        return AgentSetup(registry, definition, profile, persona, capabilities)

    def agent(
        self,
        name: str,
        setup: AgentSetup,
        *,
        result: Result | None = None,
        clock: Clock | None = None,
        streams: bool = False,
    ) -> Agent:
        """The agent that works on the conversation `name`."""
        return Agent(name, setup, self.journal, self.models, self.calls, result, clock or Clock(), streams)
