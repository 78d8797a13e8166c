"""The one agent loop, for the lead and every subagent.

Each step is decided from the stored conversation alone, so an agent that is taken up again, in any process, goes on
exactly where it was.
"""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime

from deepagent_platform.agents.capability import Kit
from deepagent_platform.agents.context import Context, together
from deepagent_platform.agents.executor import Executor
from deepagent_platform.agents.instructions import instruction
from deepagent_platform.agents.result import Result, WrongResult
from deepagent_platform.agents.summary import summarize
from deepagent_platform.agents.toolcalls import ResultSpace, call_tool
from deepagent_platform.config.registry import Definition, Registry
from deepagent_platform.errors import TaskError
from deepagent_platform.events import LEAD, SUBMIT, Replied, Said, ToolCall, ToolFinished, Usage
from deepagent_platform.models.gateway import TooLong
from deepagent_platform.models.pacing import Clock
from deepagent_platform.models.request import Request
from deepagent_platform.text import digest, one_line, suggest
from deepagent_platform.tools.base import TOO_DEEP, Caller, is_too_deep

MAX_REPAIRS = 2
MAX_CALLS = 100
# A small model that has not got there by then only repeats itself, slowly.
_SMALL_TURNS = 6
_CALL_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
_NOT_YET = object()


class _State(TypedDict, total=False):
    prompt: str
    answer: Any


@dataclass(repr=False)
class Agent:
    """One agent at work on one prompt."""

    id: str
    context: Context
    registry: Registry
    definition: Definition
    kit: Kit
    executor: Executor
    result: Result | None = None
    clock: Clock = field(default_factory=Clock)
    streams: bool = False
    note: str | None = None
    """Said to it as soon as none of its calls is open."""

    def __post_init__(self) -> None:
        self.talk = self.context.state.talks[self.id]

    async def run(self) -> Any:
        """The answer. Raises TaskError, or RunStopped."""
        config: Any = {"run_name": self.definition.name}
        return (await _graph().ainvoke({"prompt": self.talk.prompt}, config, context=self))["answer"]

    async def step(self) -> Any:
        talk = self.talk
        if talk.calls:
            return await self._use_tools(talk.calls)
        last = talk.entries[-1]
        is_relayed = isinstance(last, ToolFinished) and last.ok and last.name in self.kit.relays
        if self.note and not is_relayed:
            self.context.emit(last := Said(self.id, self.note, "note"))
            self.note = None
        if isinstance(last, Replied):
            return self._conclude(last.text.strip())
        if is_relayed and isinstance(last, ToolFinished):
            self.context.emit(Replied(self.id, self.kit.profile.label, last.output, [], Usage(), 0.0))
        else:
            await self._think()
        return _NOT_YET

    async def _think(self) -> None:
        talk, emit = self.talk, self.context.emit
        most = min(self.definition.max_turns, _SMALL_TURNS) if self.kit.profile.is_small else self.definition.max_turns
        if talk.turns >= most:
            raise TaskError("max_turns", f"it gave no answer in max_turns ({most}) model calls")
        if talk.dropped_calls and isinstance(talk.entries[-1], ToolFinished):
            emit(Said(self.id, instruction("dropped_calls", most=MAX_CALLS, dropped=talk.dropped_calls), "note"))
        if talk.size > self.kit.capacity:
            await self._summarize()
        for capability in self.kit.capabilities:
            if note := capability.before_model(self.id):
                emit(note)
        try:
            reply = await self._ask(self._request())
        except TooLong:
            if not await self._summarize():
                raise
            reply = await self._ask(self._request())
        if len(reply.calls) > MAX_CALLS:
            reply.calls, reply.dropped_calls = reply.calls[:MAX_CALLS], len(reply.calls) - MAX_CALLS
        taken: set[str] = set()
        for index, call in enumerate(reply.calls):
            if is_too_deep(call.args):
                call.args, call.error, reply.native = {}, TOO_DEEP, None
            if call.id in taken or call.id in talk.call_ids or not _CALL_ID.fullmatch(call.id):
                call.id = f"call_{talk.replies}_{index}"
            taken.add(call.id)
        emit(reply)
        _raise_if_cut(reply)

    def _request(self) -> Request:
        kit = self.kit
        tools = [*kit.specs, self.result.spec] if self.result else kit.specs
        must_call = self.result is not None or (kit.must_call and not self.talk.turns)
        return Request(self.id, self.definition.model, kit.system, self.talk.entries, tools, must_call, self.streams)

    async def _ask(self, request: Request) -> Replied:
        if self.talk.replies:
            await self.context.journal.commit()
        return await self.executor.ask(self.registry, request, self.clock, self.context.budget)

    async def _summarize(self) -> bool:
        async def ask(system: str, text: str) -> str:
            piece = digest([system, text])
            if stored := self.talk.summaries.get(piece):
                return stored
            reply = await self._ask(Request(self.id, self.definition.model, system, [Said(self.id, text)]))
            if reply.stop == "done":
                reply.stop, reply.summary_of = "aside", piece if reply.text.strip() else None
            self.context.emit(reply)
            _raise_if_cut(reply)
            if not reply.text.strip():
                raise TaskError("provider", "the model gave an empty summary of its long conversation")
            return reply.text

        if summarized := await summarize(self.id, self.talk, self.kit.capacity, self.kit.room, ask):
            self.context.emit(summarized)
        return summarized is not None

    async def _use_tools(self, calls: list[ToolCall]) -> Any:
        talk = self.talk
        submitted = [call for call in calls if call.name == SUBMIT and self.result]
        to_run = [call for call in calls if call not in submitted and call.id not in talk.results]
        space = ResultSpace(self.kit.room, self.kit.room_for_results, max(1, len(to_run)))
        others = [self._use(call, space) for call in to_run]
        if others:
            await (others[0] if len(others) == 1 else together(others))
        if not (submitted and self.result):
            return _NOT_YET
        try:
            if talk.dropped_calls or not all(result.ok for result in talk.results.values()):
                raise WrongResult("another call in the same turn failed")
            return self.result.from_calls(submitted)
        except WrongResult as wrong:
            for call in submitted:
                self.context.emit(
                    ToolFinished(self.id, call.id, SUBMIT, f"Error: {wrong}. Call {SUBMIT} again.", False)
                )
            if talk.repairs > MAX_REPAIRS:
                raise _invalid(str(wrong)) from None
        return _NOT_YET

    async def _use(self, call: ToolCall, space: ResultSpace) -> None:
        tool = self.kit.tools.get(call.name)
        if tool is None or call.error:
            problem = (
                f"the arguments are not a JSON object: {call.error}"
                if tool
                else f'no tool "{call.name}"{suggest(call.name, self.kit.tools)}'
            )
            self.context.emit(ToolFinished(self.id, call.id, call.name, f"Error: {problem}", False))
        else:
            caller = Caller(self.id, call.id, clock=self.clock)
            await call_tool(self.context, tool, call.args, caller, None if tool.name in self.kit.relays else space)

    def _conclude(self, text: str) -> Any:
        for capability in self.kit.capabilities:
            if objection := capability.objection(self.id):
                self.context.emit(objection)
                return _NOT_YET
        try:
            if self.result:
                return self.result.from_text(text)
            # The lead's earlier words were about work to come, unless it was only reminded of its todos.
            if answer := text or (self.talk.last_text if self.id != LEAD or self.talk.reminded else ""):
                return answer
            raise WrongResult("the answer is empty")
        except WrongResult as wrong:
            advice = f"Call {SUBMIT} with your answer." if self.result else "Give your answer."
            self.context.emit(Said(self.id, f"Error: {wrong}. {advice}", "repair"))
            if self.talk.repairs > MAX_REPAIRS:
                raise _invalid(str(wrong)) from None
        return _NOT_YET


def _invalid(cause: str) -> TaskError:
    return TaskError("invalid_result", f"its answer was still wrong after {MAX_REPAIRS} repairs: {cause}")


def _raise_if_cut(reply: Replied) -> None:
    if reply.stop == "truncated":
        raise TaskError(
            "truncated", f"{reply.model} was cut off at its token limit; ask for less, or raise the limit in params"
        )
    if reply.stop == "refused":
        raise TaskError("refused", f"{reply.model} refused: {one_line(reply.text, 300) or 'it gave no reason'}")


async def _work(state: _State, runtime: Runtime[Agent]) -> _State:
    # One node takes all the steps: the journal stores each, so a graph step apiece would only cost time.
    # The clock starts only here, where a sibling that is loading a provider's SDK can no longer hold this task up.
    async with runtime.context.clock.running():
        while (answer := await runtime.context.step()) is _NOT_YET:
            pass
    return {"answer": answer}


@cache
def _graph() -> Any:
    return (
        StateGraph(_State, context_schema=Agent)
        .add_node("work", _work)
        .add_edge(START, "work")
        .compile(checkpointer=False)
    )
