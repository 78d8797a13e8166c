"""Runs that outlive the call that started them."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from deepagent_platform.errors import DeepAgentError, UsageError
from deepagent_platform.events import Event, Notice, RunFinished
from deepagent_platform.review.formats import render
from deepagent_platform.review.result import review_of
from deepagent_platform.runtime.options import RunKind, RunOptions
from deepagent_platform.runtime.outcome import Outcome
from deepagent_platform.runtime.session import Session
from deepagent_platform.store.database import RunInfo
from deepagent_platform.store.state import RunState
from deepagent_platform.team import Team
from deepagent_platform.tools.approvals import Approval
from deepagent_platform.util.threads import in_thread

MAX_JOBS = 200
_SERVED = "served"
Action = Callable[[Session], Awaitable[Outcome]]


@dataclass
class Question:
    approval: Approval
    answer: asyncio.Future[bool]


@dataclass(eq=False)
class Job:
    task: asyncio.Task[None] = field(init=False)
    session: Session | None = None
    question: Question | None = None
    warnings: list[str] = field(default_factory=list)

    async def approve(self, approval: Approval) -> bool:
        """It waits for a call that can put the question to a person."""
        self.question = Question(approval, asyncio.get_running_loop().create_future())
        try:
            return await self.question.answer
        finally:
            self.question = None

    def note(self, event: Event) -> None:
        if isinstance(event, Notice) and event.level == "warning" and len(self.warnings) < 20:
            self.warnings.append(event.text)

    async def cancel(self) -> None:
        self.task.cancel()
        await asyncio.wait([self.task])


class Jobs:
    def __init__(self, team: Team, options: RunOptions) -> None:
        self._team, self._options = team, options
        self._open: set[Job] = set()

    def start(self, run: RunKind | RunInfo, action: Action, title: str = "") -> Job:
        if len(self._open) >= MAX_JOBS:
            raise UsageError(f"{MAX_JOBS} runs are going on, which is the limit; try again later")
        job = Job()
        options = self._options | RunOptions(watch=True, approver=job.approve, on_event=job.note)
        options["retry_failed"] = isinstance(run, RunInfo)

        async def work() -> None:
            async with self._team.session(run, title=title, presentation={_SERVED: True}, **options) as job.session:
                await action(job.session)

        job.task = asyncio.create_task(work())
        job.task.add_done_callback(lambda _: self._open.discard(job))
        self._open.add(job)
        return job

    def going_on(self, run: str) -> Job | None:
        return next((job for job in self._open if job.session and job.session.id == run), None)

    async def stored(self, run: str) -> tuple[RunInfo, RunState]:
        """A caller gets only runs that were started here: a person's own may have other limits and other files."""

        def read() -> tuple[RunInfo, RunState]:
            with self._team.store() as store:
                found = store.runs("id = ?", run)
                start = store.last_start(found[0].number) if found else None
                if not (start and start.options["presentation"].get(_SERVED) and start.workspace == self.workspace):
                    raise UsageError(f'this server has no run "{run}"')
                return found[0], RunState(store.events(found[0].number))

        return await in_thread(read)

    @property
    def workspace(self) -> str:
        return os.path.realpath(self._team.workspace or ".")

    async def close(self) -> None:
        await asyncio.gather(*(job.cancel() for job in list(self._open)))


def _answer(state: RunState) -> Any:
    """A review comes in its documented JSON, without what it keeps for itself."""
    assert state.finish
    if state.turn_review:
        with suppress(DeepAgentError):  # a project's own review.js may give anything
            return json.loads(render(review_of(state), "json", state.start.workspace))
    return state.finish.answer


def summary(run: str, state: RunState, *, is_going_on: bool) -> dict[str, Any]:
    """What a caller is told of a run. Only the status `done` stands for a whole result."""
    finish: RunFinished | None = None if is_going_on else state.finish
    told: dict[str, Any] = {
        "run": run,
        "status": finish.status if finish else "running" if is_going_on else "interrupted",
    }
    if finish and finish.answer is not None:
        told["answer"] = _answer(state)
    if finish and finish.reason:
        told["reason"] = finish.reason
    if is_going_on:
        told["next"] = "call result with this run, until it has ended"
    elif finish and finish.resume_flags not in ("", "--retry-failed"):
        told["next"] = f'a person can go on with "deepagent resume {run} {finish.resume_flags}"'
    elif told["status"] != "done":
        told["next"] = "if it is still wanted, call result with resume: true; finished work is kept"
    if files := sorted(state.virtual_files):
        told["files"] = {"changed": files[:200], "note": f'not on the disk until a person runs "deepagent apply {run}"'}
    return told | {"tasks": state.totals.tasks, "tokens": state.totals.tokens, "cost": round(state.totals.cost, 4)}
