"""An open run: give it a prompt or a workflow, or let it go on with what it was doing."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from langchain_core.runnables.config import ensure_config
from langsmith.utils import tracing_is_enabled

from deepagent_platform.agents.context import Context
from deepagent_platform.agents.delegation import roster_news
from deepagent_platform.agents.dispatch import Dispatcher
from deepagent_platform.agents.instructions import instruction
from deepagent_platform.agents.lead import lead_kit
from deepagent_platform.agents.loop import Agent
from deepagent_platform.agents.scripts import Scripts, shortfall, workflow_code
from deepagent_platform.config.faults import ConfigError
from deepagent_platform.errors import DeepAgentError, StoreError, TaskError, UsageError
from deepagent_platform.events import LEAD, InputGiven, RunFinished, Said, Status, ToolFinished
from deepagent_platform.interpreter.process import Process
from deepagent_platform.interpreter.sandbox import mend
from deepagent_platform.outcome import Outcome
from deepagent_platform.store.state import Script
from deepagent_platform.text import one_line
from deepagent_platform.tools.apply import pending_changes, tally


class Session:
    def __init__(
        self, context: Context, process: Process | None, *, cache: bool, retry_failed: bool, streams: bool
    ) -> None:
        self.context, self.state, self.id = context, context.state, context.journal.id
        self._streams = streams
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
        context.journal.title = context.journal.title or one_line(prompt, 200)
        if context.registry.subagents and (news := roster_news(context)):
            context.emit(news)
        context.emit(Said(LEAD, prompt))
        return await self._conclude(self._lead)

    async def workflow(self, name: str, args: dict[str, Any], stdin: str | None = None) -> Outcome:
        if stdin is not None:
            self.context.emit(InputGiven(stdin))
        self._scripts.record("", workflow_code(name, args), workflow=name, by_person=True)
        return await self._conclude(self._workflow)

    async def resume(self) -> Outcome:
        if self.state.finish and self.state.finish.status == "done":
            return Outcome.of(self.id, self.state)
        if self.state.finish:
            self.context.emit(msgspec.structs.replace(self.state.start, resumed=True, at=time.time()))
        if not (self.state.lead.entries or self.state.scripts):
            raise UsageError(f"run {self.id} ended before it was given anything to do; start it again")
        return await self._conclude(self._workflow if self.state.start.kind == "workflow" else self._resume_lead)

    def apply(self) -> str:
        """Write the virtual files to the disk, and say what came of it."""
        changes = pending_changes(self.state.virtual_files.values(), self.context.workspace.guard)
        for change in changes:
            if not change.refusal:
                self.context.emit(change.write())
        return tally(changes)

    async def aclose(self) -> None:
        self._scripts.close()
        self._dispatcher.forget_kits()
        await self.context.executor.aclose()
        await self.context.local.aclose()

    async def _lead(self) -> Any:
        context = self.context
        registry, kit = context.registry, await lead_kit(context, self._dispatcher, self._scripts)
        return await Agent(LEAD, context, registry, registry.lead, kit, context.local, streams=self._streams).run()

    async def _resume_lead(self) -> Any:
        if not self.state.lead.calls:
            unfinished = next((script for script in self.state.turn_scripts if script.result is None), None)
            failed = self.state.left_failed()
            if script := unfinished or (failed if failed and self._can_mend(failed) else None):
                self.context.emit(Said(LEAD, instruction("retried", result=await self._scripts.run(script)), "note"))
        return await self._lead()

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
            return self._finish("stopped", None, f"the lead failed: {error}")
        except DeepAgentError as error:
            outcome = self._finish("stopped", None, str(error), getattr(error, "resume_flags", ""))
            if isinstance(error, ConfigError | UsageError):
                raise
            return outcome
        if (script := self.state.left_failed()) and script.result:
            return self._finish(
                "incomplete",
                answer,
                shortfall(self.state, script.result),
                "" if self._can_mend(script) else "--retry-failed",
            )
        return self._finish("done", answer, "")

    def _finish(self, status: Status, answer: Any, reason: str, resume_flags: str = "") -> Outcome:
        self.context.emit(RunFinished(status, answer, reason, msgspec.structs.replace(self.state.totals)))
        try:
            self.context.journal.flush(status)
        except StoreError as error:
            if status == "interrupted":
                raise
            self.state.finish = RunFinished("stopped", answer, str(error), self.state.totals)
        return Outcome.of(self.id, self.state, resume_flags)
