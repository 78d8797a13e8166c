"""The lead's `task` tool, and what it is told about the subagents."""

from collections.abc import Mapping

from deepagent_platform.agents.capabilities.base import Capability
from deepagent_platform.agents.instructions import instruction
from deepagent_platform.config.registry import Definition, Registry
from deepagent_platform.errors import ToolError
from deepagent_platform.events import LEAD, RosterTold, Said
from deepagent_platform.store.journal import Journal
from deepagent_platform.tasks.dispatch import Dispatcher
from deepagent_platform.tasks.request import TaskRequest
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters
from deepagent_platform.util.text import one_line

_ROSTER_CHARACTERS = 4000
_NAME_CHARACTERS = 1200
_FOUND = 20


def _listing(roster: Mapping[str, str | None]) -> tuple[str, bool]:
    """The roster within a fixed size, however many subagents there are, and whether it is whole."""
    for width in (300, 140, 70):
        lines = [f"- {name}: {'(removed)' if text is None else one_line(text, width)}" for name, text in roster.items()]
        if sum(map(len, lines)) <= _ROSTER_CHARACTERS:
            return "\n".join(lines), all(len(text or "") <= width for text in roster.values())
    names = ", ".join(f"{name} (removed)" if text is None else name + _writes(text) for name, text in roster.items())
    if len(names) > _NAME_CHARACTERS:
        names = names[:_NAME_CHARACTERS].rpartition(",")[0] + f", ... ({len(roster)} in all)"
    return names, False


def _writes(described: str) -> str:
    return " (writes)" if described.startswith("(writes") else ""


def _roster(registry: Registry) -> dict[str, str]:
    return {name: _abilities(registry, agent) + agent.description for name, agent in registry.subagents.items()}


def _abilities(registry: Registry, agent: Definition) -> str:
    if registry.can_execute(agent):
        return "(writes, runs commands) "
    if registry.can_write(agent):
        return "(writes) "
    return "" if all(map(registry.is_built_in, agent.tools)) else "(has its own tools) "


def roster_news(journal: Journal, registry: Registry) -> Said | None:
    """A note on how the subagents differ from what the lead was last told."""
    told, now = journal.state.told_roster, _roster(registry)
    if journal.state.base_roster is None or told == now:
        return None
    changed = {name: now.get(name) for name in told | now if told.get(name) != now.get(name)}
    journal.emit(RosterTold(changed))
    return Said(LEAD, instruction("roster", changed=True, listing=_listing(changed)[0]), "note")


def _score(words: list[str], name: str, description: str) -> int:
    name, description = name.lower(), description.lower()
    return 3 * words.count(name) + sum(word in name for word in words) + sum(word in description for word in words)


class Delegation(Capability):
    """The system prompt keeps the roster that the conversation began with; changes come as notes."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._journal = dispatcher, dispatcher.journal
        roster = _roster(dispatcher.registry())
        if self._journal.state.base_roster is None:
            self._journal.emit(RosterTold({**roster}, base=True))
        self._base = self._journal.state.base_roster or {}
        task = parameters("description", "subagent_type", description=TEXT, subagent_type=TEXT)
        tools = [Tool("task", "Give one task to a subagent.", task, self._task, effect="resumable", gates=())]
        _, is_whole = _listing(roster)
        if not is_whole:
            about = "Search all subagents by keywords; gives whole descriptions."
            tools.append(Tool("find_subagents", about, parameters("query", query=TEXT), self._find))
        super().__init__(tools, instruction("roster", changed=False, listing=_listing(self._base)[0]))

    async def before_model(self, agent: str, max_input_bytes: int) -> Said | None:
        if self._journal.state.base_roster is None:  # a summary has replaced the notes, so all changes are news again
            self._journal.emit(RosterTold({**self._base}, base=True))
        return roster_news(self._journal, self._dispatcher.registry())

    async def _task(self, args: Args, caller: Caller) -> object:
        dispatcher = self._dispatcher
        request = TaskRequest.parse({"description": args["description"], "subagentType": args["subagent_type"]})
        key = f"{request.content}.{caller.call}"
        task = self._journal.state.lead_tasks.get(key)
        if task and task.result and not dispatcher.worth_retrying(task):
            result = task.result
        else:
            task = dispatcher.enqueue(request, key, script=None, phase="Delegated")
            result = await dispatcher.run(task, request, dispatcher.registry())
        if result.error:
            raise ToolError(f"[{result.error.code}] {result.error.message}")
        return result.value

    async def _find(self, args: Args, _: Caller) -> str:
        words, roster = args["query"].lower().split(), _roster(self._dispatcher.registry())
        scores = {name: _score(words, name, description) for name, description in roster.items()}
        found = sorted(filter(scores.get, scores), key=lambda name: -scores[name])
        lines = [f"- {name}: {one_line(roster[name], 1000)}" for name in found[:_FOUND]]
        if len(found) > _FOUND:
            lines.append(f"({len(found) - _FOUND} more match less well)")
        return "\n".join(lines) or "None matches."
