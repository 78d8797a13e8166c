"""Planning: a todo list that stays in view however long the conversation grows."""

import msgspec

from deepagent_platform.agents.capabilities.base import Capability
from deepagent_platform.agents.instructions import instruction
from deepagent_platform.events import LEAD, Said, Todo, TodosChanged, ToolFinished
from deepagent_platform.store.journal import Journal
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters

_TODO = parameters("content", "status", content=TEXT, status={"enum": ["pending", "in_progress", "completed"]})


class Todos(Capability):
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        write = parameters("todos", todos={"type": "array", "items": _TODO})
        tools = [
            Tool("write_todos", "Replace your todo list.", write, self._write),
            Tool("read_todos", "Show your todo list.", parameters(), self._read),
        ]
        super().__init__(tools, instruction("todos"))

    async def _write(self, args: Args, caller: Caller) -> str:
        self._journal.emit(
            TodosChanged(LEAD if caller.is_script else caller.agent, msgspec.convert(args["todos"], list[Todo]))
        )
        return "Saved."

    async def _read(self, _: Args, caller: Caller) -> object:
        return msgspec.to_builtins(self._journal.state.conversations[LEAD if caller.is_script else caller.agent].todos)

    async def before_model(self, agent: str, max_input_bytes: int) -> Said | None:
        conversation = self._journal.state.conversations[agent]
        last = conversation.entries[-1]
        in_view = (
            last.name.endswith("_todos")
            if isinstance(last, ToolFinished)
            else getattr(last, "kind", "") in ("reminder", "recital")
        )
        if in_view or not conversation.open_todos:
            return None
        return Said(agent, instruction("open_todos", todos=conversation.open_todos, stopping=False), "recital")

    def objection(self, agent: str) -> Said | None:
        conversation = self._journal.state.conversations[agent]
        if agent != LEAD or conversation.reminded or not conversation.open_todos:
            return None
        return Said(agent, instruction("open_todos", todos=conversation.open_todos, stopping=True), "reminder")
