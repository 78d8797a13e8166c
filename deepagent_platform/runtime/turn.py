"""One stretch of a run's work, from a prompt, a workflow or a resume to its outcome."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from deepagent_platform.agents.loop import Agent
from deepagent_platform.config.faults import ConfigError
from deepagent_platform.errors import (
    DeepAgentError,
    LimitReached,
    RunStopped,
    StoreError,
    TaskError,
    ToolError,
    UsageError,
)
from deepagent_platform.events import LEAD, Notice, RunFinished, Status
from deepagent_platform.runtime.limits import higher_limits
from deepagent_platform.runtime.outcome import Outcome
from deepagent_platform.runtime.run import Run
from deepagent_platform.scripts.history import shortfall
from deepagent_platform.store.state import Script
from deepagent_platform.tools.commands import files_of
from deepagent_platform.util.tracing import look_for_listeners


class Turn:
    def __init__(self, run: Run, changed_files: list[str]) -> None:
        self._run, self._state = run, run.journal.state
        self._changed_files = changed_files
        self.lead: Agent | None = None
        self.outcome: Outcome | None = None
        run.stop.clear()
        run.health.down.clear()
        run.approvals.unasked.clear()
        run.dispatcher.forget_setups()

    async def attempt(self, work: Callable[[], Awaitable[Any]]) -> None:
        """Do a part of the turn. If that stops the run, the turn has its outcome."""
        look_for_listeners()
        try:
            await work()
        except asyncio.CancelledError:
            await self._finish("interrupted", None, "interrupted")
            raise
        except TaskError as error:
            await self._finish("stopped", None, f"the lead failed: {error}", error)
        except DeepAgentError as error:
            await self._finish("stopped", None, str(error), error)
            if isinstance(error, ConfigError | UsageError):
                raise

    async def step(self) -> None:
        """Let the lead take one step."""
        assert self.lead
        await self.attempt(self.lead.step)
        if self.lead.is_done:
            await self.conclude(self.lead.answer)

    async def finish(self) -> Outcome:
        """Let the lead take all its steps."""
        if self.lead and not self.outcome:
            await self.attempt(self.lead.run)
            await self.conclude(self.lead.answer)
        assert self.outcome
        return self.outcome

    async def conclude(self, answer: Any) -> None:
        if self.outcome:
            return
        if (script := self._state.left_failed()) and script.result:
            reason = shortfall(self._state, script.result)
            cause = None if can_improve(self._run, script) else RunStopped(reason, "--retry-failed")
            await self._finish("incomplete", answer, reason, cause)
        else:
            await self.attempt(lambda: self._finish_if_checks_pass(answer))

    async def _finish_if_checks_pass(self, answer: Any) -> None:
        run = self._run
        for name in self._state.start.options.get("checks", ()):
            try:
                done = await run.commands.check(name, files_of(run.workspace), LEAD)
            except ToolError as error:
                raise RunStopped(f'the check "{name}" could not be run: {error}') from None
            if not done.ok:
                reason = f"{done.verdict}:\n{done.output.rstrip()}"
                await self._finish("incomplete", answer, reason, TaskError("check_failed", reason))
                return
            run.journal.emit(Notice(done.verdict))
        await self._finish("done", answer, "")

    async def _finish(self, status: Status, answer: Any, reason: str, cause: DeepAgentError | None = None) -> None:
        journal = self._run.journal
        is_refusal = isinstance(cause, LimitReached) or (isinstance(cause, TaskError) and cause.code != "truncated")
        finish = RunFinished(
            status,
            answer,
            reason,
            totals=replace(self._state.totals),
            resume_flags="" if status == "done" else self._resume_flags(cause),
            changed_files=self._changed_files,
            refused_prompt=is_refusal and self._state.lead.unanswered is not None,
            code=cause.code if isinstance(cause, TaskError) else "",
        )
        journal.emit(finish)
        try:
            await journal.commit(status)
        except StoreError as error:
            if status == "interrupted":
                raise
            self._state.finish = replace(finish, status="stopped", reason=str(error))
        self.outcome = Outcome.of(journal.id, self._state)

    def _resume_flags(self, cause: DeepAgentError | None) -> str:
        run = self._run
        # Tasks can run into different stops at once, and a resume has to get past them all.
        stops = [stop for stop in (cause, run.stop.reason) if isinstance(stop, RunStopped)]
        limit = next((stop for stop in stops if isinstance(stop, LimitReached)), None)
        flags = [
            *(f"--allow {shlex.quote(tool)}" for tool in sorted(run.approvals.allowed)),
            *(stop.resume_flags for stop in stops if stop.resume_flags),
            *higher_limits(self._state, run.registry().config.limits, limit),
        ]
        return " ".join(dict.fromkeys(flags))


def can_improve(run: Run, script: Script) -> bool:
    """Whether running an incomplete script again might end otherwise."""
    failed = [task for task in script.tasks.values() if task.status == "failed"]
    return not failed or any(map(run.dispatcher.worth_retrying, failed))
