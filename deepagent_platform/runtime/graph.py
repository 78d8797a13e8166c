"""The lead as a LangGraph graph: a node for each of its steps, and an interrupt for approvals.

Between nodes the run stays open, with its variables and servers. The state holds only its id, so a node that comes
later, or in another process, opens it again from the store.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import asdict
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec
from langchain_core.messages import AnyMessage, HumanMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, interrupt

from deepagent_platform.errors import ToolError, UsageError
from deepagent_platform.events import LEAD, Entry, Event, FileChanged, Replied, Said, Todo, TodosChanged, ToolFinished
from deepagent_platform.models.providers.messages import to_entry, to_messages
from deepagent_platform.runtime.options import RunOptions
from deepagent_platform.runtime.session import Session
from deepagent_platform.runtime.turn import Turn
from deepagent_platform.store.layers import change_of, content_of
from deepagent_platform.tools.approvals import Approval, NobodyToAsk
from deepagent_platform.tools.images import has_images, separated
from deepagent_platform.util.threads import run_in_background
from deepagent_platform.util.tracing import is_traced, look_for_listeners
from deepagent_platform.workspace.writing import Writer

OpenSession = Callable[[str | None, RunOptions], AbstractAsyncContextManager[Session]]
"""Opens the run of this id, or a new one."""
_IDLE_SECONDS = 30


def merge_files(before: dict[str, Any], written: dict[str, Any]) -> dict[str, Any]:
    return before | written


class LeadState(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]
    todos: NotRequired[list[dict[str, str]]]
    files: Annotated[dict[str, Any], merge_files]
    run_id: NotRequired[str]
    approvals: NotRequired[list[dict[str, Any]]]
    """The calls that this run has asked about. Each has `approved` once it is answered."""


class _OpenRun:
    """Keeps a session open from node to node, until the turn ends, the graph is left alone, or the loop ends."""

    session: Session
    turn: Turn

    def __init__(self) -> None:
        self.is_busy = True
        self.last_used = time.monotonic()
        self._events: list[Event] = []
        self._closing = asyncio.Event()

    @property
    def is_closing(self) -> bool:
        return self._closing.is_set()

    async def open(self, opening: AbstractAsyncContextManager[Session]) -> None:
        opened: asyncio.Future[Session] = asyncio.get_running_loop().create_future()
        self.holder = asyncio.create_task(self._hold(opening, opened))
        either: list[asyncio.Future[Any]] = [opened, self.holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not opened.done():
            self.holder.result()
        self.session = opened.result()

    async def _hold(self, opening: AbstractAsyncContextManager[Session], opened: asyncio.Future[Session]) -> None:
        async with opening as session:
            opened.set_result(session)
            while not self.is_closing and (self.is_busy or time.monotonic() - self.last_used < _IDLE_SECONDS):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closing.wait(), _IDLE_SECONDS)
            self._closing.set()

    async def close(self) -> None:
        self._closing.set()
        await asyncio.wait([self.holder])

    def listen(self) -> None:
        self.session.journal.listeners.append(self._note)

    def _note(self, event: Event) -> None:
        # The platform's own notes to the lead stay out of the caller's messages.
        is_message = isinstance(event, ToolFinished) or (isinstance(event, Replied) and event.stop == "done")
        if (isinstance(event, FileChanged) and not (event.layer or event.on_disk)) or (
            (is_message or isinstance(event, TodosChanged)) and getattr(event, "agent", None) == LEAD
        ):
            self._events.append(event)

    def take_update(self) -> dict[str, Any]:
        """What has changed in the graph's state since the last node."""
        events, self._events = self._events, []
        entries = [event for event in events if isinstance(event, Entry)]
        update: dict[str, Any] = {"messages": to_messages(entries)}
        for entry, message in zip(entries, update["messages"], strict=True):
            message.id = entry.message_id if isinstance(entry, Replied) else None
        if files := {event.path: content_of(change_of(event)) for event in events if isinstance(event, FileChanged)}:
            update["files"] = files
        if self.turn.outcome or any(isinstance(event, TodosChanged) for event in events):
            update["todos"] = msgspec.to_builtins(self.session.state.lead.todos)
        return update


class _Nodes:
    def __init__(self, open_session: OpenSession, options: RunOptions) -> None:
        self._open_session, self._options = open_session, options
        self._runs: dict[str, _OpenRun] = {}

    async def start(self, state: LeadState, config: RunnableConfig) -> Command[str]:
        if not state["messages"] or not isinstance(state["messages"][-1], HumanMessage):
            raise UsageError("the last message should be the user's prompt")
        run = await self._open(None, [], config)

        async def begin() -> None:
            _bring_in(state, run.session)
            run.turn = await run.session.begin(state["messages"][-1].content)
            run.listen()

        return await self._advance(run, begin, config, {"run_id": run.session.id, "approvals": []})

    async def step(self, state: LeadState, config: RunnableConfig) -> Command[str]:
        run = self._runs.get(state["run_id"])
        if run and not run.is_closing:
            return await self._advance(run, run.turn.step, config, {"approvals": state["approvals"]})
        if run:
            await run.close()
        reopened = await self._open(state["run_id"], state["approvals"], config)

        async def go_on() -> None:
            reopened.listen()
            reopened.turn = await reopened.session.begin_again()
            if not reopened.turn.outcome:
                await reopened.turn.step()

        return await self._advance(reopened, go_on, config, {"approvals": state["approvals"]})

    async def _open(self, run_id: str | None, approvals: list[dict[str, Any]], config: RunnableConfig) -> _OpenRun:
        answers = {(asked["agent"], asked["call"]): asked["approved"] for asked in approvals}

        async def answered(approval: Approval) -> bool:
            if (approval.agent, approval.call) not in answers:
                raise NobodyToAsk
            return bool(answers[approval.agent, approval.call])

        look_for_listeners()
        options = self._options.copy()
        options["approver"] = options.get("approver") or answered
        # A listener may be LangGraph's own, which streams the lead's tokens.
        options["stream_text"] = options.get("stream_text", is_traced())
        run = _OpenRun()
        await run.open(self._open_session(run_id, options))
        self._runs[run.session.id] = run
        run.holder.add_done_callback(lambda _: self._runs.pop(run.session.id, None))
        return run

    async def _advance(
        self, run: _OpenRun, work: Callable[[], Awaitable[None]], config: RunnableConfig, kept: dict[str, Any]
    ) -> Command[str]:
        run.is_busy = True
        try:
            await work()
        except BaseException:
            await run.close()
            raise
        finally:
            run.is_busy, run.last_used = False, time.monotonic()
        update = run.take_update()
        if "run_id" in kept:
            update |= kept
        if run.turn.outcome is None:
            assert run.turn.lead
            return Command(update=update, goto=run.turn.lead.next_step)
        await run.close()
        # An interrupt can be answered only on a checkpointer's thread.
        if (unasked := run.session.run.approvals.unasked) and "thread_id" in config.get("configurable", {}):
            return Command(update=update | {"approvals": [*kept["approvals"], *map(asdict, unasked)]}, goto="approval")
        run.turn.outcome.check()
        return Command(update=update, goto=END)


def _bring_in(state: LeadState, session: Session) -> None:
    """Give a new run the conversation, todos and files of the state."""
    for message in state["messages"][:-1]:
        entry = to_entry(message, LEAD)
        if isinstance(entry, Said) and has_images(message.content):
            entry.text, entry.images = separated(message.content)
        elif isinstance(entry, ToolFinished) and has_images(message.content):
            entry.output, entry.images = separated(message.content)
        session.journal.emit(entry)
    try:
        session.journal.emit(TodosChanged(LEAD, msgspec.convert(state.get("todos") or [], list[Todo])))
        for path, content in state["files"].items():
            Writer(session.run.workspace, LEAD).put(path, content)
    except (ToolError, msgspec.ValidationError) as error:
        raise UsageError(f"in the graph's todos or files: {error}") from None


def _approval(state: LeadState) -> dict[str, Any]:
    answered = [asked for asked in state["approvals"] if "approved" in asked]
    waiting = [asked for asked in state["approvals"] if "approved" not in asked]
    answers = interrupt(waiting)
    while True:
        if isinstance(answers, bool):
            answers = [answers] * len(waiting)
        if (
            isinstance(answers, list)
            and len(answers) == len(waiting)
            and all(isinstance(each, bool) for each in answers)
        ):
            break
        answers = interrupt(waiting)  # anything else, such as the text "no", must not count as a yes
    return {
        "approvals": [*answered, *({**asked, "approved": yes} for asked, yes in zip(waiting, answers, strict=True))]
    }


def _node(step: Callable[[LeadState, RunnableConfig], Awaitable[Command[str]]]) -> RunnableLambda[LeadState, Any]:
    def blocking(state: LeadState, config: RunnableConfig) -> Command[str]:
        return run_in_background(lambda: step(state, config))

    return RunnableLambda(blocking, afunc=step, name="work")


def lead_graph(open_session: OpenSession, options: RunOptions) -> CompiledStateGraph[Any, Any, Any, Any]:
    nodes, graph = _Nodes(open_session, options), StateGraph(LeadState)
    graph.add_node("start", _node(nodes.start), destinations=("model",))
    graph.add_node("model", _node(nodes.step), destinations=("model", "tools", END))
    graph.add_node("tools", _node(nodes.step), destinations=("model", "approval"))
    graph.add_node("approval", _approval)
    return graph.add_edge(START, "start").add_edge("approval", "tools").compile(name="deepagent")
