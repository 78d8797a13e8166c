"""The lead as a LangGraph graph, to be a node in a graph of yours."""

from typing import TYPE_CHECKING, Annotated, Any, NotRequired, TypedDict

import msgspec
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, StateGraph, add_messages
from langgraph.graph.state import CompiledStateGraph

from deepagent_platform.errors import ToolError, UsageError
from deepagent_platform.events import (
    LEAD,
    Entry,
    Event,
    Replied,
    Said,
    Todo,
    TodosChanged,
    ToolCall,
    ToolFinished,
    Usage,
)
from deepagent_platform.models.messages import to_messages
from deepagent_platform.threads import run_sync

if TYPE_CHECKING:
    from deepagent_platform.team import RunOptions, Team


def merge_files(before: dict[str, str], written: dict[str, str]) -> dict[str, str]:
    return before | written


class LeadState(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]
    todos: NotRequired[list[dict[str, str]]]
    files: Annotated[dict[str, str], merge_files]


def _entry(message: AnyMessage) -> Entry:
    text = str(message.text)
    if isinstance(message, AIMessage):
        return Replied(
            LEAD,
            "",
            text,
            [ToolCall(call["id"] or "", call["name"], call["args"]) for call in message.tool_calls],
            Usage(),
            0.0,
        )
    if isinstance(message, ToolMessage):
        return ToolFinished(LEAD, message.tool_call_id, message.name or "", text, message.status != "error")
    return Said(LEAD, text, "note")


def lead_graph(team: "Team", options: "RunOptions") -> CompiledStateGraph[Any, Any, Any, Any]:
    async def lead(state: LeadState) -> dict[str, Any]:
        if not state["messages"] or not isinstance(state["messages"][-1], HumanMessage):
            raise UsageError("the last message should be the user's prompt")
        *history, prompt = state["messages"]
        events: list[Event] = []
        async with team.session("run", **options) as session:
            context = session.context
            for entry in map(_entry, history):
                context.emit(entry)
            try:
                context.emit(TodosChanged(LEAD, msgspec.convert(state.get("todos") or [], list[Todo])))
                for path, content in state["files"].items():
                    context.workspace.write(path, content, LEAD)
            except (ToolError, msgspec.ValidationError) as error:
                raise UsageError(f"in the graph's todos or files: {error}") from None
            context.journal.listeners.append(events.append)
            outcome = (await session.ask(str(prompt.text))).check()
        # The platform's own notes to the lead stay out of the caller's messages.
        new = [
            event
            for event in events
            if isinstance(event, Replied | ToolFinished)
            and event.agent == LEAD
            and getattr(event, "stop", "done") == "done"
        ]
        first = next(index for index, event in enumerate(new) if isinstance(event, Replied))
        return {
            "messages": to_messages("", new[first:]),
            "todos": msgspec.to_builtins(outcome.todos),
            "files": outcome.files,
        }

    node = RunnableLambda(lambda state: run_sync(lead(state)), afunc=lead)
    return StateGraph(LeadState).add_node("lead", node).add_edge(START, "lead").compile(name="deepagent")
