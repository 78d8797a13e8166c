"""All the help that a small model gets. It cannot hold a plan, weigh many options or look for files."""

import re
from dataclasses import replace

from deepagent_platform.agents.capabilities.base import Capability
from deepagent_platform.agents.capabilities.workflow_choices import call_schema, paths_in
from deepagent_platform.agents.instructions import eval_instructions, instruction
from deepagent_platform.config.registry import Registry
from deepagent_platform.config.schema import READ_TOOLS
from deepagent_platform.events import Said
from deepagent_platform.store.state import RunState
from deepagent_platform.tools.base import Caller, Tool, parameters
from deepagent_platform.tools.calls import ResultSpace, ToolCalls
from deepagent_platform.workspace.view import Workspace

# A small model that has not got there by then only repeats itself, slowly.
_MAX_TURNS = 6
# Asked only for "code", it describes a script in words.
_SCRIPT = parameters("code", code={"type": "string", "pattern": r"^(const|let) [\s\S]+$", "description": "JavaScript"})


class SmallModel(Capability):
    """Takes the place of all of an agent's other capabilities."""

    def __init__(self, state: RunState, workspace: Workspace, calls: ToolCalls) -> None:
        super().__init__(max_turns=_MAX_TURNS)
        self._state, self._workspace, self._calls = state, workspace, calls
        self._reader: Tool | None = None

    def for_subagent(self, listed: list[Tool]) -> "SmallModel":
        """It gets no reading tools; the files that its task names are read for it."""
        self.tools = [tool for tool in listed if tool.name not in READ_TOOLS]
        self._reader = next((tool for tool in listed if tool.name == "read_file"), None)
        return self

    def for_lead(self, listed: list[Tool], built_in: dict[str, Tool], registry: Registry) -> "SmallModel":
        """The request's own words choose one way to work: a script, a saved workflow, or the tools that it lists."""
        prompt = self._state.lead.prompt
        self.tools = listed
        if "eval" in built_in and re.search(r"\b(script|javascript|eval)\b", prompt, re.IGNORECASE):
            self.tools, self.starts_with_a_call = [replace(built_in["eval"], parameters=_SCRIPT)], True
            self.instructions = eval_instructions(registry, listed, is_brief=True)
        elif "run_workflow" in built_in and re.search("workflow", prompt, re.IGNORECASE):
            named = [each for each in registry.workflows.values() if f"{each.name} workflow" in prompt]
            workflows = named or registry.lead_workflows
            schema = call_schema(workflows, prompt, self._workspace)
            self.tools = [replace(built_in["run_workflow"], parameters=schema, is_the_answer=True)]
            self.starts_with_a_call = True
            self.instructions = instruction("workflows", workflows=workflows, is_brief=True)
        return self

    async def before_model(self, agent: str, max_input_bytes: int) -> Said | None:
        conversation = self._state.conversations[agent]
        # A task with a fenced block has brought its text along.
        if (
            self._reader is None
            or conversation.entries[-1] is not conversation.unanswered
            or "```" in conversation.prompt
        ):
            return None
        pages, room = [], max_input_bytes - len(conversation.prompt)
        for path in paths_in(conversation.prompt, self._workspace):
            if room > 0 and self._workspace.is_file(path):
                space = ResultSpace(each=room, together=room, calls=1)
                read = await self._calls.call(self._reader, {"file_path": path}, Caller(agent, path), space)
                pages.append(f"{path}:\n{read.output}")
                room -= len(read.output)
        return Said(agent, "\n\n".join(pages), "note") if pages else None
