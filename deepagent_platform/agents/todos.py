"""Planning: a todo list that stays in view however long the conversation grows."""

import msgspec

from deepagent_platform.agents.capability import Capability
from deepagent_platform.agents.context import Context
from deepagent_platform.agents.instructions import instruction
from deepagent_platform.events import LEAD, Said, Todo, TodosChanged, ToolFinished
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters

_TODO = parameters("content", "status", content=TEXT, status={"enum": ["pending", "in_progress", "completed"]})


class Todos(Capability):
    def __init__(self, context: Context) -> None:
        self._context = context
        write = parameters("todos", todos={"type": "array", "items": _TODO})
        tools = [
            Tool("write_todos", "Replace your todo list.", write, self._write),
            Tool("read_todos", "Show your todo list.", parameters(), self._read),
        ]
        super().__init__(tools, instruction("todos"))

    async def _write(self, args: Args, caller: Caller) -> str:
        self._context.emit(
            TodosChanged(LEAD if caller.is_script else caller.agent, msgspec.convert(args["todos"], list[Todo]))
        )
        return "Saved."

    async def _read(self, _: Args, caller: Caller) -> object:
        return msgspec.to_builtins(self._context.state.talks[LEAD if caller.is_script else caller.agent].todos)

    def before_model(self, agent: str) -> Said | None:
        talk = self._context.state.talks[agent]
        last = talk.entries[-1]
        in_view = (
            last.name.endswith("_todos")
            if isinstance(last, ToolFinished)
            else getattr(last, "kind", "") in ("reminder", "recital")
        )
        if in_view or not talk.open_todos:
            return None
        return Said(agent, instruction("open_todos", todos=talk.open_todos, stopping=False), "recital")

    def objection(self, agent: str) -> Said | None:
        talk = self._context.state.talks[agent]
        if agent != LEAD or talk.reminded or not talk.open_todos:
            return None
        return Said(agent, instruction("open_todos", todos=talk.open_todos, stopping=True), "reminder")
