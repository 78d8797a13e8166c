"""An open run: give it a prompt or a workflow, or let it go on with what it was doing."""

import asyncio
import dataclasses
import time
from typing import Any

import msgspec

from deepagent_platform.agents.instructions import instruction
from deepagent_platform.config.registry import Registry
from deepagent_platform.errors import DeepAgentError, UsageError
from deepagent_platform.events import LEAD, InputGiven, Notice, Said, ToolFinished
from deepagent_platform.interpreter.client import fix_surrogates
from deepagent_platform.runtime.applying import Applier
from deepagent_platform.runtime.changed_files import changed_files
from deepagent_platform.runtime.outcome import Outcome
from deepagent_platform.runtime.run import Run
from deepagent_platform.runtime.turn import Turn, can_improve
from deepagent_platform.scripts.api import is_review
from deepagent_platform.scripts.history import shortfall, workflow_code
from deepagent_platform.store.state import Script
from deepagent_platform.tasks.delegation import roster_news
from deepagent_platform.tasks.request import TaskRequest
from deepagent_platform.tools.images import separated
from deepagent_platform.util.text import one_line, some
from deepagent_platform.util.threads import in_thread
from deepagent_platform.util.tracing import span
from deepagent_platform.workspace.private_keys import hide_keys
from deepagent_platform.workspace.summary import tally

_NAMED_FILES = 20
Prompt = str | list[Any]
"""Text, or LangChain's content blocks of text and images."""


class Session:
    """Calls that are made at once take turns, and each gets its own outcome."""

    OWN_TASK = "Task"
    """The phase of a task that a caller asks for, with no lead or script."""

    def __init__(self, run: Run, *, streams: bool) -> None:
        self.run, self.journal, self.state, self.id = run, run.journal, run.journal.state, run.journal.id
        self.streams = streams
        self._is_reopened = self.state.start.resumed
        self._one_at_a_time = asyncio.Lock()
        self._turn: Turn | None = None

    @property
    def registry(self) -> Registry:
        return self.run.registry()

    async def ask(self, prompt: Prompt, news: str = "") -> Outcome:
        """One turn of the lead. It is first told the `news` of what happened since its last."""
        async with self._one_at_a_time:
            return await (await self.begin(prompt, news)).finish()

    async def workflow(self, name: str, args: dict[str, Any], stdin: str | None = None) -> Outcome:
        async with self._one_at_a_time:
            self.run.scripts.abandon()
            if stdin is not None:
                self.journal.emit(InputGiven(hide_keys(stdin)))
            script = self.run.scripts.record("", workflow_code(name, args), workflow=name, by_person=True)
            return await (await self._run_workflow(script, [])).finish()

    async def task(self, request: TaskRequest) -> Outcome:
        """One task by itself, as a test runs it."""
        turn, dispatcher = Turn(self.run, []), self.run.dispatcher
        task = dispatcher.enqueue(request, f"{request.content}.0", script=None, phase=self.OWN_TASK)

        async def work() -> None:
            if error := (await dispatcher.run(task, request, self.registry)).error:
                raise DeepAgentError(f"[{error.code}] {error.message}")

        await turn.attempt(work)
        await turn.conclude(task.result and task.result.value)
        return await turn.finish()

    async def resume(self) -> Outcome:
        async with self._one_at_a_time:
            return await (await self.begin_again()).finish()

    def interject(self, text: str) -> bool:
        """Have the lead told this at its next step. False if it is not at work."""
        if not (self._turn and (lead := self._turn.lead)) or lead.is_done or self._turn.outcome:
            return False
        lead.messages.append(hide_keys(text))
        return True

    def unheard(self) -> str:
        """What was interjected too late for the last turn. It is given once."""
        turn, self._turn = self._turn, None
        return "\n".join(turn.lead.messages) if turn and turn.lead else ""

    def apply(self) -> str:
        """Write the virtual files to the disk, and say what came of it."""
        disk = self.run.workspace
        applied = Applier(self.state, disk, self.journal.emit, (), dry_run=False).write((), may_split=False)
        if applied.is_withheld:
            return f"nothing was written, since the files passed a check together: {applied.refusals}"
        return tally(applied.steps, disk.root)

    async def begin(self, prompt: Prompt, news: str = "") -> Turn:
        """Give the lead a prompt, for a caller that takes its steps one by one."""
        typed = prompt[0] if isinstance(prompt, list) and prompt and isinstance(prompt[0], str) else ""
        prompt, images = (prompt, []) if isinstance(prompt, str) else await in_thread(separated, prompt)
        if not prompt.strip():
            raise UsageError("the prompt is empty; say what the team should do")
        journal, prompt = self.journal, hide_keys(prompt)
        self._close_cancelled_calls()
        journal.title = journal.title or one_line(hide_keys(typed) or prompt, 200)
        if self.registry.subagents and (roster := roster_news(journal, self.registry)):
            journal.emit(roster)
        changed = []
        if self._is_reopened:
            # What the person did to the lead's own files after an apply is news only if it reads them again.
            changed = [path for path in await self._changed_files() if path not in self.state.files.touched]
        for note in filter(None, [hide_keys(news), self._tell_of(changed)]):
            journal.emit(Said(LEAD, note, "note"))
        if checks := self.state.start.options.get("checks"):
            journal.emit(Said(LEAD, instruction("run_checks", names=checks), "note"))
        journal.emit(Said(LEAD, prompt, images=images))
        return await self._start_lead(changed)

    async def begin_again(self) -> Turn:
        """As `begin`, for the prompt or workflow that the run was last given."""
        state = self.state
        if not (state.lead.entries or state.scripts):
            raise UsageError(f"there is nothing to resume: run {self.id} was given nothing to do")
        changed, workflow = await self._changed_files(), state.turn_workflow
        redoes_changes = bool(changed and workflow and is_review(state, workflow.id))
        if redoes_changes:
            names, changed = some(changed, _NAMED_FILES), []
            self.journal.emit(Notice(f"changed since the review read them, and so reviewed again: {names}"))
        note = self._tell_of(changed)
        if state.finish and state.finish.status == "done" and not redoes_changes:
            turn = Turn(self.run, changed)
            turn.outcome = dataclasses.replace(Outcome.of(self.id, state), changed_files=changed)
            return turn
        if state.finish:
            self.journal.emit(msgspec.structs.replace(state.start, resumed=True, at=time.time()))
        return await (
            self._run_workflow(workflow, changed) if workflow else self._start_lead(changed, note, again=True)
        )

    def _close_cancelled_calls(self) -> None:
        self.run.scripts.abandon()
        lead = self.state.lead
        for call in [call for call in lead.calls if call.id not in lead.results]:
            doubt = "; it may have been done in part" if call.id in lead.started else ""
            error = f"Error: the turn was cancelled{doubt}"
            self.journal.emit(ToolFinished(LEAD, call.id, call.name, error, ok=False))

    async def _changed_files(self) -> list[str]:
        self._is_reopened = False
        return await changed_files(self.run)

    def _tell_of(self, changed: list[str]) -> str | None:
        """Warn the person of changed files. Returns the note for the lead."""
        if not changed:
            return None
        names = some(changed, _NAMED_FILES)
        self.journal.emit(
            Notice(f"changed since this run read them, so its result may be out of date: {names}", "warning")
        )
        return instruction("changed_files", files=names)

    async def _start_lead(self, changed: list[str], note: str | None = None, *, again: bool = False) -> Turn:
        turn = self._turn = Turn(self.run, changed)

        async def start() -> None:
            await self.journal.commit("running")
            if again and (script := self._script_to_run_again()):
                self.journal.emit(Said(LEAD, instruction("retried", result=await self.run.scripts.run(script)), "note"))
            turn.lead = self.run.lead_builder.agent(LEAD, await self.run.lead_setup(), streams=self.streams)
            turn.lead.note = note

        await turn.attempt(start)
        return turn

    def _script_to_run_again(self) -> Script | None:
        """One that was cut off or left failures, and that no open call of the lead will take up."""
        if self.state.lead.calls:
            return None
        unfinished = next((script for script in self.state.turn_scripts if script.result is None), None)
        failed = self.state.left_failed()
        return unfinished or (failed if failed and can_improve(self.run, failed) else None)

    async def _run_workflow(self, script: Script, changed: list[str]) -> Turn:
        turn = Turn(self.run, changed)

        async def work() -> None:
            await self.journal.commit("running")
            await span(script.start.workflow or "", script.start.code, lambda: self.run.scripts.run(script))
            assert script.result
            error = script.result.error
            if error and error.code in ("tool", "usage") and not script.tasks:
                raise UsageError(error.plain)
            if error:
                lines = [f"the workflow failed: {error.message}", shortfall(self.state, script.result)]
                advice = "fix the cause first; an edited workflow reuses the results so far"
                raise DeepAgentError("\n".join(filter(None, [*lines, advice])))

        await turn.attempt(work)
        if not turn.outcome:
            assert script.result
            await turn.conclude(msgspec.json.decode(fix_surrogates(script.result.output.encode())))
        return turn
