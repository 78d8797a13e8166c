"""The one path of a task: resolve, journal, limits, run, check the result."""

import asyncio
from dataclasses import dataclass, field

from deepagent_platform.agents.builder import AgentBuilder
from deepagent_platform.agents.result import Result
from deepagent_platform.agents.setup import AgentSetup
from deepagent_platform.config.registry import CurrentRegistry, Definition, Registry
from deepagent_platform.errors import LimitReached, TaskError, ToolError
from deepagent_platform.events import Failure, Replied, TaskFinished, TaskQueued, TaskRequeued, TaskStarted
from deepagent_platform.store.journal import Journal
from deepagent_platform.store.state import Script, Task
from deepagent_platform.tasks.cache import TaskCache, fingerprint_of_instructions
from deepagent_platform.tasks.landing import Landing
from deepagent_platform.tasks.request import TaskRequest
from deepagent_platform.tasks.seats import Seats
from deepagent_platform.tools.approvals import Approvals
from deepagent_platform.tools.base import Caller
from deepagent_platform.util.text import digest, one_line
from deepagent_platform.util.timing import Clock, StopSignal

_TEMPORARY = ("provider", "timeout", "declined")


@dataclass
class Dispatcher:
    journal: Journal
    registry: CurrentRegistry
    builder: AgentBuilder
    approvals: Approvals
    stop: StopSignal
    cache: TaskCache
    landing: Landing
    seats: Seats
    concurrency: int
    """How many tasks it is worth asking for at once."""
    retry_failed: bool
    _setups: dict[tuple[object, ...], tuple[Registry, asyncio.Future[AgentSetup]]] = field(default_factory=dict)

    def forget_setups(self) -> None:
        for _, building in self._setups.values():
            building.cancel()
        self._setups.clear()

    async def setup(self, registry: Registry, definition: Definition) -> AgentSetup:
        known = self._setups.get(
            key := (definition.name, definition.model, definition.given_instructions, definition.tools)
        )
        if known is None or known[0] is not registry:
            known = (registry, asyncio.ensure_future(self.builder.setup(registry, definition)))
            self._setups[key] = known
        building = known[1]
        return building.result() if building.done() else await asyncio.shield(building)

    def worth_retrying(self, task: Task) -> bool:
        """Whether a failed task might end otherwise now."""
        if not (task.result and task.result.error):
            return False
        if self.retry_failed or task.result.error.code in _TEMPORARY:
            return True
        return task.result.definition != _version(self.registry(), task.subagent)

    def enqueue(
        self, request: TaskRequest, key: str, script: Script | None, phase: str, *, afresh: bool = False
    ) -> Task:
        """Record a task, or take up the record of an earlier attempt: where it was, or `afresh`."""
        state = self.journal.state
        if task := (script.tasks if script else state.lead_tasks).get(key):
            self.journal.emit(
                TaskRequeued(task.id, request.description, request.shared) if afresh else TaskRequeued(task.id)
            )
            return task
        queued = TaskQueued(
            task=f"t{len(state.tasks) + 1}",
            script=script.id if script else None,
            key=key,
            subagent=request.subagent,
            label=one_line(request.label or request.description, 80),
            phase=phase,
            description=request.description,
            schema=request.schema,
            is_draft=request.is_draft,
            context=request.shared,
        )
        self.journal.emit(queued)
        return state.tasks[queued.task]

    async def run(self, task: Task, request: TaskRequest, registry: Registry) -> TaskFinished:
        """Returns once the outcome is committed. Raises only what stops the whole run."""
        try:
            definition, result = request.resolve(registry)
            if task.started is None:
                shown = {"subagent_type": request.subagent, "description": request.description}
                await self.approvals.require(("task",), Caller(task.id), "task", shown)
        except (ToolError, TaskError) as error:
            self._check_count(task)
            cause = error if isinstance(error, TaskError) else TaskError("declined", str(error))
            return await self._settle(self._failure(task, registry, cause))
        await self.seats.take(task.id)
        try:
            try:
                outcome = await self._perform(task, registry, definition, result, request.starts_from)
            except TaskError as error:
                outcome = self._failure(task, registry, error)
            return await self._settle(outcome)
        finally:
            self.seats.leave(task.id)

    def _check_count(self, task: Task) -> None:
        limit = self.registry().config.limits.max_tasks
        if not task.is_counted and self.journal.state.counted_tasks >= limit:
            # The stop signal is not set, so that the tasks which are within the limit can finish.
            raise LimitReached(f"the run reached limits.max_tasks ({limit:,})", ["max_tasks"])

    def _failure(self, task: Task, registry: Registry, error: TaskError) -> TaskFinished:
        message = str(error) if task.started is None else f"subagent {task.subagent} failed: {error}"
        conversation = self.journal.state.conversations[task.id]
        return TaskFinished(
            task.id,
            error=Failure(error.code, message),
            definition=_version(registry, task.subagent),
            tokens=conversation.tokens,
            cost=conversation.cost,
        )

    async def _settle(self, outcome: TaskFinished) -> TaskFinished:
        self.journal.emit(outcome)
        await self.journal.commit()
        return outcome

    async def _perform(
        self, task: Task, registry: Registry, definition: Definition, result: Result | None, drafts: list[str]
    ) -> TaskFinished:
        setup = await self.setup(registry, definition)
        work = digest([definition.digest, setup.digest, task.content, definition.response_schema])
        fingerprint = f"{work}.{task.occurrence}"
        if definition.check:
            await self.landing.commands.prepare()
        may_be_cached = not (definition.check or drafts)
        if task.started is None:
            if may_be_cached and (reused := await self.cache.find(task, fingerprint, setup)):
                return reused
            self.stop.check()
            self._check_count(task)
            if drafts:
                self.landing.start_from(drafts, task)
        self.journal.emit(TaskStarted(task.id, fingerprint))
        agent = self.builder.agent(task.id, setup, result=result, clock=Clock(registry.config.limits.task_seconds))
        value, files = await self.landing.see_through(agent, task, definition.check)
        conversation = agent.conversation
        models = {entry.model for entry in conversation.entries if isinstance(entry, Replied)}
        is_its_own = models == {setup.profile.label} and not conversation.used_fallback
        is_reusable = may_be_cached and is_its_own and not conversation.has_effects and task.fingerprint == fingerprint
        return TaskFinished(
            task.id,
            value,
            fingerprint=fingerprint if is_reusable else None,
            reads=conversation.reads,
            files=files,
            instructions=fingerprint_of_instructions(conversation.instructions),
            tokens=conversation.tokens,
            cost=conversation.cost,
        )


def _version(registry: Registry, subagent: str) -> str:
    """A fingerprint of what decides whether a subagent's task fails."""
    definition = registry.subagents.get(subagent)
    if definition is None:
        return ""
    checks = (
        [definition.check, registry.digests["checks"], registry.digests["sandbox"]] if registry.config.checks else []
    )
    return digest([definition.digest, definition.response_schema, registry.digests["models"], *checks])
