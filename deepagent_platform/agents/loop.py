"""The one set of steps, for the lead and every subagent: ask the model, or run the tools that it called.

Each step is decided from the stored conversation alone, so an agent that is taken up again, in any process, goes on
exactly where it was.
"""

import asyncio
from dataclasses import dataclass, field
from typing import Any, Literal

from deepagent_platform.agents.client import ModelClient
from deepagent_platform.agents.instructions import instruction
from deepagent_platform.agents.replies import MAX_CALLS, REPEATS, raise_unless_answer, repeated_call, tidy_calls
from deepagent_platform.agents.result import Result, WrongResult
from deepagent_platform.agents.setup import AgentSetup
from deepagent_platform.agents.summary import summarize
from deepagent_platform.agents.written_calls import is_a_written_call
from deepagent_platform.errors import TaskError
from deepagent_platform.events import INTERJECTED, LEAD, SUBMIT, Replied, Said, ToolCall, ToolFinished, Usage
from deepagent_platform.models.interface import TooLong
from deepagent_platform.models.replies import MALFORMED_CALL
from deepagent_platform.models.request import Request
from deepagent_platform.store.journal import Journal
from deepagent_platform.tools.base import Caller
from deepagent_platform.tools.calls import ResultSpace, ToolCalls
from deepagent_platform.util.text import digest, suggest
from deepagent_platform.util.timing import Clock
from deepagent_platform.util.tracing import span

MAX_REPAIRS = 2


@dataclass(repr=False)
class Agent:
    """One agent at work on one prompt. Its steps raise TaskError, or RunStopped."""

    id: str
    setup: AgentSetup
    journal: Journal
    models: ModelClient
    calls: ToolCalls
    result: Result | None
    clock: Clock
    streams: bool
    note: str | None = None
    """Said to it as soon as none of its calls is open."""
    messages: list[str] = field(default_factory=list)
    """What a person has typed meanwhile. It hears them at its next request."""
    is_done: bool = False
    answer: Any = None

    def __post_init__(self) -> None:
        self.conversation = self.journal.state.conversations[self.id]

    @property
    def next_step(self) -> Literal["model", "tools"]:
        return "tools" if self.conversation.calls else "model"

    @property
    def _tool_names(self) -> list[str]:
        return [*self.setup.tools, SUBMIT] if self.result else [*self.setup.tools]

    async def run(self) -> Any:
        """Take steps until there is an answer."""

        async def work() -> Any:
            async with self.clock.running():
                while not self.is_done:
                    await self.step()
            return {"answer": self.answer}

        inputs = {"prompt": self.conversation.prompt}
        await span(self.setup.definition.name, inputs, lambda: span("work", inputs, work))
        return self.answer

    async def step(self) -> None:
        if self.conversation.calls:
            await self._use_tools(self.conversation.calls)
            return
        last = self.conversation.entries[-1]
        if isinstance(last, ToolFinished) and last.ok and self._is_the_answer(last.name):
            self.journal.emit(
                Replied(self.id, self.setup.profile.label, text=last.output, calls=[], usage=Usage(), cost=0.0)
            )
        elif self.note or not isinstance(last, Replied):
            await self._ask_model()
        last = self.conversation.entries[-1]
        if isinstance(last, Replied) and not last.calls:
            self._conclude(last)

    def send_back(self, objection: Said) -> None:
        """Refuse its answer, so that it goes on."""
        for call in [call for call in self.conversation.calls if call.id not in self.conversation.results]:
            self._refuse(call, "not accepted yet")
        self.journal.emit(objection)
        self.is_done = False

    def _is_the_answer(self, name: str) -> bool:
        return name in self.setup.tools and self.setup.tools[name].is_the_answer

    async def _ask_model(self) -> None:
        conversation, setup = self.conversation, self.setup
        if conversation.turns >= setup.max_turns:
            raise TaskError("max_turns", f"it gave no answer in max_turns ({setup.max_turns}) model calls")
        if isinstance(conversation.entries[-1], ToolFinished):
            self._comment_on_calls()
        if self.note:
            self._tell(self.note)
            self.note = None
        while self.messages:
            self._tell(INTERJECTED + self.messages.pop(0))
        if conversation.size > setup.max_context_tokens:
            await self._summarize()
        for capability in setup.capabilities:
            if note := await capability.before_model(self.id, setup.max_input_bytes):
                self.journal.emit(note)
        try:
            reply = await self._send(self._request())
        except TooLong:
            if not await self._summarize(was_refused=True):
                raise
            reply = await self._send(self._request())
        tidy_calls(reply, conversation)
        self.journal.emit(reply)
        raise_unless_answer(reply)

    def _comment_on_calls(self) -> None:
        conversation = self.conversation
        if conversation.turns >= REPEATS and (repeated := repeated_call(conversation.entries)):
            self._tell(instruction("repeated_call", name=repeated[0], times=repeated[1]))
        if conversation.dropped_calls:
            self._tell(instruction("dropped_calls", most=MAX_CALLS, dropped=conversation.dropped_calls))

    def _tell(self, text: str) -> None:
        self.journal.emit(Said(self.id, text, "note"))

    def _request(self) -> Request:
        setup = self.setup
        return Request(
            agent=self.id,
            model=setup.definition.model,
            system=setup.system,
            entries=self.conversation.entries,
            tools=[*setup.specs, self.result.spec] if self.result else setup.specs,
            must_call=self.result is not None or (setup.starts_with_a_call and not self.conversation.turns),
            stream=self.streams,
        )

    async def _send(self, request: Request) -> Replied:
        if self.conversation.replies:
            await self.journal.commit(is_patient=False)
        request.id = self.journal.state.request_id(self.id)
        return await self.models.ask(self.setup.registry, request, self.clock)

    async def _summarize(self, *, was_refused: bool = False) -> bool:
        async def ask(system: str, text: str) -> str:
            piece = digest([system, text])
            if stored := self.conversation.summaries.get(piece):
                return stored
            reply = await self._send(Request(self.id, self.setup.definition.model, system, [Said(self.id, text)]))
            try:
                raise_unless_answer(reply)
                reply.stop = "aside"
                if not reply.text.strip():
                    raise TaskError("provider", "the model gave an empty summary of its long conversation")
                reply.summary_of = piece
            finally:
                self.journal.emit(reply)
            return reply.text

        if summarized := await summarize(self.id, self.conversation, self.setup, ask, was_refused=was_refused):
            self.journal.emit(summarized)
        return summarized is not None

    async def _use_tools(self, calls: list[ToolCall]) -> None:
        conversation = self.conversation
        submitted = [call for call in calls if call.name == SUBMIT and self.result]
        to_run = [call for call in calls if call not in submitted and call.id not in conversation.results]
        if to_run:
            await self._run_together(to_run)
        if not (submitted and self.result):
            return
        try:
            if conversation.dropped_calls or not all(result.ok for result in conversation.results.values()):
                raise WrongResult("another call in the same turn failed")
            self._finish(self.result.from_calls(submitted))
        except WrongResult as wrong:
            for call in submitted:
                self._refuse(call, f"{wrong}. Call {SUBMIT} again.")
            self._check_repairs(wrong)

    async def _run_together(self, calls: list[ToolCall]) -> None:
        """All finish, so that none loses paid work to another's error; then the first error is raised."""
        space = ResultSpace(each=self.setup.max_input_bytes, together=self.setup.max_result_bytes, calls=len(calls))
        tools = self.setup.tools
        if len(calls) == 1 or any(call.name in tools and tools[call.name].keeps_order for call in calls):
            for call in calls:
                await self._use(call, space)
            return
        for outcome in await asyncio.gather(*(self._use(call, space) for call in calls), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _use(self, call: ToolCall, space: ResultSpace) -> None:
        tool = self.setup.tools.get(call.name)
        if tool is None:
            self._refuse(call, f'no tool "{call.name}"{suggest(call.name, self.setup.tools)}')
        elif call.error:
            self._refuse(call, f"the arguments are not a JSON object: {call.error}")
        else:
            caller = Caller(self.id, call.id, clock=self.clock)
            await self.calls.call(tool, call.args, caller, None if tool.is_the_answer else space)

    def _refuse(self, call: ToolCall, problem: str) -> None:
        self.journal.emit(ToolFinished(self.id, call.id, call.name, f"Error: {problem}", ok=False))

    def _conclude(self, reply: Replied) -> None:
        for capability in self.setup.capabilities:
            if objection := capability.objection(self.id):
                self.journal.emit(objection)
                return
        try:
            self._finish(self._answer_in(reply))
        except WrongResult as wrong:
            advice = f"Call {SUBMIT} with your answer." if self.result else "Give your answer."
            self.journal.emit(Said(self.id, f"Error: {wrong}. {wrong.advice or advice}", "repair"))
            self._check_repairs(wrong)

    def _answer_in(self, reply: Replied) -> Any:
        text = reply.text.strip()
        if reply.cause == MALFORMED_CALL:
            raise WrongResult("your tool call could not be read", "Make it again, as a real tool call with valid JSON.")
        if is_a_written_call(text, {*self.setup.tools, SUBMIT}):
            raise WrongResult(
                "a tool call that is written as text is not run", instruction("written_call", tools=self._tool_names)
            )
        if self.result:
            return self.result.from_text(text)
        # The lead's earlier words were about work to come, unless it was only reminded of its todos.
        if not text and (self.id != LEAD or self.conversation.reminded):
            earlier = self.conversation.last_text
            text = "" if is_a_written_call(earlier, self.setup.tools) else earlier
        if not text:
            raise WrongResult("the answer is empty")
        return text

    def _finish(self, answer: Any) -> None:
        self.answer, self.is_done = answer, True

    def _check_repairs(self, wrong: WrongResult) -> None:
        if self.conversation.repairs > MAX_REPAIRS:
            raise TaskError(
                "invalid_result", f"its answer was still wrong after {MAX_REPAIRS} repairs: {wrong}"
            ) from None
