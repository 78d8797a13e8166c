"""The lead's `task` tool, and what it is told about the subagents."""

from collections.abc import Mapping

from deepagent_platform.agents.capability import Capability
from deepagent_platform.agents.context import Context
from deepagent_platform.agents.dispatch import Dispatcher, Order
from deepagent_platform.agents.instructions import instruction
from deepagent_platform.config.registry import Registry
from deepagent_platform.errors import ToolError
from deepagent_platform.events import LEAD, RosterTold, Said
from deepagent_platform.text import one_line
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters

_ROSTER_CHARACTERS = 4000
_NAME_CHARACTERS = 1200
_FOUND = 20


def _listing(roster: Mapping[str, str | None]) -> tuple[str, bool]:
    """The roster within a fixed size, however many subagents there are, and whether it is whole."""
    for width in (300, 140, 70):
        lines = [f"- {name}: {'(removed)' if text is None else one_line(text, width)}" for name, text in roster.items()]
        if sum(map(len, lines)) <= _ROSTER_CHARACTERS:
            return "\n".join(lines), all(len(text or "") <= width for text in roster.values())
    names = ", ".join(name + " (removed)" * (text is None) for name, text in roster.items())
    if len(names) > _NAME_CHARACTERS:
        names = names[:_NAME_CHARACTERS].rpartition(",")[0] + f", ... ({len(roster)} in all)"
    return names, False


def _roster(registry: Registry) -> dict[str, str]:
    return {name: agent.description for name, agent in registry.subagents.items()}


def roster_news(context: Context) -> Said | None:
    """A note on how the subagents differ from what the lead was last told."""
    told, now = context.state.told_roster, _roster(context.registry)
    if context.state.base_roster is None or told == now:
        return None
    changed = {name: now.get(name) for name in told | now if told.get(name) != now.get(name)}
    context.emit(RosterTold(changed))
    return Said(LEAD, instruction("roster", changed=True, listing=_listing(changed)[0]), "note")


class Delegation(Capability):
    """The system prompt keeps the roster that the conversation began with; changes come as notes."""

    def __init__(self, context: Context, dispatcher: Dispatcher) -> None:
        self._context, self._dispatcher = context, dispatcher
        if context.state.base_roster is None:
            context.emit(RosterTold({**_roster(context.registry)}, base=True))
        self._base = context.state.base_roster or {}
        task = parameters("description", "subagent_type", description=TEXT, subagent_type=TEXT)
        tools = [Tool("task", "Give one task to a subagent.", task, self._task, "resumable", gates=())]
        if not _listing(_roster(context.registry))[1]:
            about = "Search all subagents by keywords; gives whole descriptions."
            tools.append(Tool("find_subagents", about, parameters("query", query=TEXT), self._find))
        super().__init__(tools, instruction("roster", changed=False, listing=_listing(self._base)[0]))

    def before_model(self, agent: str) -> Said | None:
        state = self._context.state
        if state.base_roster is None:  # a summary has replaced the notes, so all that changed is news again
            self._context.emit(RosterTold({**self._base}, base=True))
        return roster_news(self._context)

    async def _task(self, args: Args, caller: Caller) -> object:
        context, dispatcher = self._context, self._dispatcher
        order = Order.parse({"description": args["description"], "subagentType": args["subagent_type"]})
        key = f"{order.content}.{caller.call}"
        task = context.state.lead_tasks.get(key)
        if task and task.result and not dispatcher.worth_retrying(task):
            result = task.result
        else:
            result = await dispatcher.run(dispatcher.enqueue(order, key, None, "Delegated"), order, context.registry)
        if result.error:
            raise ToolError(f"[{result.error.code}] {result.error.message}")
        return result.value

    async def _find(self, args: Args, _: Caller) -> str:
        words = args["query"].lower().split()
        scored = [
            (
                sum(3 * (word == name.lower()) + (word in name.lower()) + (word in text.lower()) for word in words),
                name,
                text,
            )
            for name, text in _roster(self._context.registry).items()
        ]
        found = sorted((entry for entry in scored if entry[0]), key=lambda entry: -entry[0])
        lines = [f"- {name}: {one_line(text, 1000)}" for _, name, text in found[:_FOUND]]
        return (
            "\n".join(lines + [f"({len(found) - _FOUND} more match less well)"] * (len(found) > _FOUND))
            or "None matches."
        )
