"""An open run: give it a prompt or a workflow, or let it go on with what it was doing."""

import asyncio
import dataclasses
import shlex
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from langchain_core.runnables.config import ensure_config
from langsmith.utils import tracing_is_enabled

from deepagent_platform.agents.changed_files import changed_files
from deepagent_platform.agents.context import Context
from deepagent_platform.agents.delegation import roster_news
from deepagent_platform.agents.dispatch import Dispatcher
from deepagent_platform.agents.driver import is_review
from deepagent_platform.agents.instructions import instruction
from deepagent_platform.agents.lead import lead_kit
from deepagent_platform.agents.limits import higher_limits
from deepagent_platform.agents.loop import Agent
from deepagent_platform.agents.scripts import Scripts, shortfall, workflow_code
from deepagent_platform.config.faults import ConfigError
from deepagent_platform.errors import DeepAgentError, LimitReached, RunStopped, StoreError, TaskError, UsageError
from deepagent_platform.events import LEAD, InputGiven, Notice, RunFinished, Said, Status, ToolFinished
from deepagent_platform.interpreter.process import Process
from deepagent_platform.interpreter.sandbox import mend
from deepagent_platform.outcome import Outcome
from deepagent_platform.store.state import Script
from deepagent_platform.text import count, one_line, some
from deepagent_platform.workspace.apply import apply_files, tally
from deepagent_platform.workspace.private_keys import hide_keys

_NAMED_FILES = 20


class Session:
    def __init__(
        self, context: Context, process: Process | None, *, cache: bool, retry_failed: bool, streams: bool
    ) -> None:
        self.context, self.state, self.id = context, context.state, context.journal.id
        self._streams = streams
        self._changed: list[str] = []
        self._is_reopened = self.state.start.resumed
        self._dispatcher = Dispatcher(context, cache=cache, retry_failed=retry_failed)
        self._scripts = Scripts(context, self._dispatcher, process)

    async def ask(self, prompt: str) -> Outcome:
        """One turn of the lead."""
        if not prompt.strip():
            raise UsageError("the prompt is empty; say what the team should do")
        context, talk = self.context, self.state.lead
        self._scripts.abandon()
        for call in [call for call in talk.calls if call.id not in talk.results]:
            doubt = "; it may have been done in part" * (call.id in talk.started)
            context.emit(ToolFinished(LEAD, call.id, call.name, f"Error: the turn was cancelled{doubt}", False))
        context.journal.title = context.journal.title or one_line(hide_keys(prompt), 200)
        if context.registry.subagents and (news := roster_news(context)):
            context.emit(news)
        self._changed = []
        if self._is_reopened and (note := await self._look_for_changes()):
            context.emit(Said(LEAD, note, "note"))
        context.emit(Said(LEAD, hide_keys(prompt)))
        return await self._conclude(self._lead)

    async def workflow(self, name: str, args: dict[str, Any], stdin: str | None = None) -> Outcome:
        if stdin is not None:
            self.context.emit(InputGiven(hide_keys(stdin)))
        self._scripts.record("", workflow_code(name, args), workflow=name, by_person=True)
        return await self._conclude(self._workflow)

    async def resume(self, *, is_named: bool = True) -> Outcome:
        """Go on with the run. One that the person did not name says so, if it is not the latest."""
        journal = self.context.journal
        if not is_named and (newer := journal.store.runs("id != ? AND updated > ?", self.id, journal.updated)):
            passed = f"{count(len(newer), 'newer run')} passed over as done"
            self.context.emit(Notice(f'resuming {self.id} ("{one_line(journal.title, 60)}"); {passed}', "warning"))
        note = await self._look_for_changes()
        if self.state.finish and self.state.finish.status == "done" and not (self._changed and self._is_review):
            return dataclasses.replace(Outcome.of(self.id, self.state), changed_files=self._changed)
        if self.state.finish:
            self.context.emit(msgspec.structs.replace(self.state.start, resumed=True, at=time.time()))
        if not (self.state.lead.entries or self.state.scripts):
            raise UsageError(f"run {self.id} ended before it was given anything to do; start it again")
        return await self._conclude(
            self._workflow if self.state.start.kind == "workflow" else lambda: self._resume_lead(note)
        )

    @property
    def _is_review(self) -> bool:
        return any(script.start.by_person and is_review(self.state, script) for script in self.state.scripts.values())

    async def _look_for_changes(self) -> str | None:
        """Tell the person which of the files that the run has read are different now. Returns a note for the lead."""
        self._is_reopened = False
        self._changed = await changed_files(self.context, self._dispatcher)
        if not self._changed:
            return None
        names = some(self._changed, _NAMED_FILES)
        if self._is_review:
            self.context.emit(Notice(f"changed since the review read them, and so reviewed again: {names}"))
        else:
            warning = f"changed since this run read them, so its result may be out of date: {names}"
            self.context.emit(Notice(warning, "warning"))
        return instruction("changed_files", files=names)

    def apply(self) -> str:
        """Write the virtual files to the disk, and say what came of it."""
        guard = self.context.workspace.guard
        return tally(apply_files(self.state.virtual_files.values(), guard, self.context.emit), guard.root)

    async def aclose(self) -> None:
        self._scripts.close()
        self._dispatcher.forget_kits()
        await self.context.executor.aclose()
        await self.context.local.aclose()

    async def _lead(self, note: str | None = None) -> Any:
        context = self.context
        registry, kit = context.registry, await lead_kit(context, self._dispatcher, self._scripts)
        return await Agent(
            LEAD, context, registry, registry.lead, kit, context.local, streams=self._streams, note=note
        ).run()

    async def _resume_lead(self, note: str | None) -> Any:
        if not self.state.lead.calls:
            unfinished = next((script for script in self.state.turn_scripts if script.result is None), None)
            failed = self.state.left_failed()
            if script := unfinished or (failed if failed and self._can_mend(failed) else None):
                self.context.emit(Said(LEAD, instruction("retried", result=await self._scripts.run(script)), "note"))
        return await self._lead(note)

    def _can_mend(self, script: Script) -> bool:
        failed = [task for task in script.tasks.values() if task.status == "failed"]
        return not failed or any(map(self._dispatcher.worth_retrying, failed))

    async def _workflow(self) -> Any:
        (script,) = self.state.scripts.values()
        await self.context.traced(script.start.workflow or "", script.start.code, lambda: self._scripts.run(script))
        assert script.result
        if error := script.result.error:
            if error.code in ("tool", "usage") and not script.tasks:
                raise UsageError(error.message.partition("]: ")[2])
            raise DeepAgentError(
                "\n".join(filter(None, [f"the workflow failed: {error.message}", shortfall(self.state, script.result)]))
            )
        return msgspec.json.decode(mend(script.result.output.encode()))

    async def _conclude(self, work: Callable[[], Awaitable[Any]]) -> Outcome:
        context = self.context
        context.brake.release()
        context.local.gateway.forgive()
        self._dispatcher.forget_kits()
        context.is_traced = bool(tracing_is_enabled() or ensure_config().get("callbacks"))
        try:
            context.journal.flush("running")
            answer = await work()
        except asyncio.CancelledError:
            self._finish("interrupted", None, "interrupted")
            raise
        except TaskError as error:
            return self._finish("stopped", None, f"the lead failed: {error}", error)
        except DeepAgentError as error:
            outcome = self._finish("stopped", None, str(error), error)
            if isinstance(error, ConfigError | UsageError):
                raise
            return outcome
        if (script := self.state.left_failed()) and script.result:
            reason = shortfall(self.state, script.result)
            cause = None if self._can_mend(script) else RunStopped(reason, "--retry-failed")
            return self._finish("incomplete", answer, reason, cause)
        return self._finish("done", answer, "")

    def _finish(self, status: Status, answer: Any, reason: str, cause: DeepAgentError | None = None) -> Outcome:
        is_refusal = isinstance(cause, LimitReached) or (isinstance(cause, TaskError) and cause.code != "truncated")
        finish = RunFinished(
            status,
            answer,
            reason,
            msgspec.structs.replace(self.state.totals),
            resume_flags="" if status == "done" else self._resume_flags(cause),
            changed_files=[] if self._is_review else self._changed,
            refused_prompt=is_refusal and self.state.lead.unanswered is not None,
        )
        self.context.emit(finish)
        try:
            self.context.journal.flush(status)
        except StoreError as error:
            if status == "interrupted":
                raise
            self.state.finish = msgspec.structs.replace(finish, status="stopped", reason=str(error))
        return Outcome.of(self.id, self.state)

    def _resume_flags(self, cause: DeepAgentError | None) -> str:
        context = self.context
        # Tasks can run into different stops at once, and a resume has to get past them all.
        stops = [stop for stop in (cause, context.brake.reason) if isinstance(stop, RunStopped)]
        limit = next((stop for stop in stops if isinstance(stop, LimitReached)), None)
        flags = [
            *(f"--allow {shlex.quote(tool)}" for tool in sorted(context.allowed)),
            *(stop.resume_flags for stop in stops if stop.resume_flags),
            *higher_limits(self.state, context.registry.config.limits, limit),
        ]
        return " ".join(dict.fromkeys(flags))
