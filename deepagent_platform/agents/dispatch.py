"""The one path of a task: resolve, journal, limits, run, check the result."""

import asyncio
from dataclasses import dataclass
from typing import Any

from deepagent_platform.agents.capability import Capability, Kit
from deepagent_platform.agents.context import Context
from deepagent_platform.agents.loop import Agent
from deepagent_platform.agents.result import Result, result_for
from deepagent_platform.agents.reuse import Reuse
from deepagent_platform.agents.shortlist import paths_in
from deepagent_platform.agents.todos import Todos
from deepagent_platform.agents.toolcalls import ResultSpace, call_tool
from deepagent_platform.config.loader import GENERAL_PURPOSE
from deepagent_platform.config.registry import Definition, Registry
from deepagent_platform.config.schema import READ_TOOLS
from deepagent_platform.errors import LimitReached, TaskError, ToolError
from deepagent_platform.events import Failure, Replied, Said, TaskFinished, TaskQueued, TaskRequeued, TaskStarted
from deepagent_platform.models.pacing import Clock
from deepagent_platform.store.state import Script, Task
from deepagent_platform.text import digest, one_line, suggest
from deepagent_platform.tools.base import Caller

_KEYS = ("description", "subagentType", "responseSchema", "label")
_PASSING = ("provider", "timeout", "declined")


@dataclass(slots=True)
class Order:
    """What a caller asked of `task()`. `problem` says why it cannot be served."""

    description: str
    subagent: str
    schema: Any = None
    label: str = ""
    problem: str | None = None

    @classmethod
    def parse(cls, args: Any) -> "Order":
        if not isinstance(args, dict):
            return cls("", "?", problem="task() takes one object: {description, subagentType, responseSchema, label}")
        description, subagent, schema, label = map(args.get, _KEYS)
        problem = None
        if unknown := next((key for key in args if key not in _KEYS), None):
            problem = f'task() has no option "{unknown}"{suggest(unknown, _KEYS)}'
        elif not isinstance(description, str) or not description.strip():
            problem = "task() needs a description: text that is not empty"
        elif not isinstance(subagent, str | None):
            problem = "subagentType should be a subagent's name"
        name = GENERAL_PURPOSE if subagent is None else str(subagent)
        return cls(str(description or ""), name, schema, "" if label is None else str(label), problem)

    @property
    def content(self) -> str:
        return digest([self.subagent, self.description, self.schema, self.problem])[:16]


class Dispatcher:
    def __init__(self, context: Context, *, cache: bool, retry_failed: bool) -> None:
        self._context = context
        self._retry_failed = retry_failed
        self.reuse = Reuse(context, cache=cache)
        self.concurrency = context.registry.config.limits.concurrency
        self._slots = asyncio.Semaphore(self.concurrency)
        self._kits: dict[str, tuple[Registry, asyncio.Future[Kit]]] = {}

    def forget_kits(self) -> None:
        for _, building in self._kits.values():
            building.cancel()
        self._kits.clear()

    def worth_retrying(self, task: Task) -> bool:
        """Whether a failed task might end otherwise now."""
        if not (task.result and task.result.error):
            return False
        if self._retry_failed or task.result.error.code in _PASSING:
            return True
        return task.result.definition != self._version(self._context.registry, task.subagent)

    def _version(self, registry: Registry, name: str) -> str:
        definition = registry.subagents.get(name)
        return digest([definition.digest, definition.response_schema, registry.digests["models"]]) if definition else ""

    def enqueue(self, order: Order, key: str, script: Script | None, phase: str, *, afresh: bool = False) -> Task:
        """Record a task, or take up the record of an earlier attempt: where it was, or `afresh`."""
        context, state = self._context, self._context.state
        if task := (script.tasks if script else state.lead_tasks).get(key):
            context.emit(TaskRequeued(task.id, order.description if afresh else None))
            return task
        name, label = f"t{len(state.tasks) + 1}", one_line(order.label or order.description, 80)
        context.emit(
            TaskQueued(
                name, script.id if script else None, key, order.subagent, label, phase, order.description, order.schema
            )
        )
        return state.tasks[name]

    async def run(self, task: Task, order: Order, registry: Registry) -> TaskFinished:
        """Returns once the outcome is committed. Raises only what stops the whole run."""
        context = self._context
        try:
            definition, result = _resolve(order, registry)
            if task.started is None:
                shown = {"subagent_type": order.subagent, "description": order.description}
                await context.approve(("task",), Caller(task.id), "task", shown)
        except (ToolError, TaskError) as error:
            self._check_count(task)
            cause = error if isinstance(error, TaskError) else TaskError("declined", str(error))
            return await self._settle(self._failure(task, registry, cause))
        async with self._slots:
            try:
                outcome = await self._perform(task, order, registry, definition, result)
            except TaskError as error:
                outcome = self._failure(task, registry, error)
            return await self._settle(outcome)

    def _check_count(self, task: Task) -> None:
        limit = self._context.registry.config.limits.max_tasks
        if not task.is_counted and self._context.state.counted_tasks >= limit:
            # The brake stays off, so that the tasks which are within the limit can finish.
            raise LimitReached(f"the run reached limits.max_tasks ({limit:,})", ["max_tasks"])

    def _failure(self, task: Task, registry: Registry, error: TaskError) -> TaskFinished:
        message = str(error) if task.started is None else f"subagent {task.subagent} failed: {error}"
        talk = self._context.state.talks[task.id]
        version = self._version(registry, task.subagent)
        return TaskFinished(task.id, None, Failure(error.code, message), version, tokens=talk.tokens, cost=talk.cost)

    async def _settle(self, outcome: TaskFinished) -> TaskFinished:
        self._context.emit(outcome)
        await self._context.journal.commit()
        return outcome

    async def kit(self, registry: Registry, definition: Definition) -> Kit:
        known = self._kits.get(definition.name)
        if known is None or known[0] is not registry:
            known = self._kits[definition.name] = (registry, asyncio.ensure_future(self._build(registry, definition)))
        return known[1].result() if known[1].done() else await asyncio.shield(known[1])

    async def _build(self, registry: Registry, definition: Definition) -> Kit:
        context = self._context
        profile = await context.executor.profile(registry, definition.model)
        # A small model gets lost looking for files, so those that a task names are read for it.
        names = [name for name in definition.tools if not (profile.is_small and name in READ_TOOLS)]
        capabilities = [Capability(await context.tools(context.executor, registry, names))]
        if definition.todos and not profile.is_small:
            capabilities.append(Todos(context))
        return Kit(definition.prompt, capabilities, profile)

    async def _perform(
        self, task: Task, order: Order, registry: Registry, definition: Definition, result: Result | None
    ) -> TaskFinished:
        context, state = self._context, self._context.state
        if context.brake.reason:
            context.brake.check()
        kit = await self.kit(registry, definition)
        fingerprint = (
            f"{digest([definition.digest, kit.digest, task.content, definition.response_schema])}.{task.occurrence}"
        )
        is_new = task.started is None
        if is_new and (found := await self.reuse.find(fingerprint, in_script=task.script is not None)):
            source, earlier = found
            return TaskFinished(
                task.id, earlier.value, None, "", fingerprint, earlier.reads, earlier.tokens, earlier.cost, source
            )
        if is_new:
            context.brake.check()
            self._check_count(task)
        context.emit(TaskStarted(task.id, fingerprint))
        talk, clock = state.talks[task.id], Clock(registry.config.limits.task_seconds)
        needs_files = kit.profile.is_small and "read_file" in definition.tools and len(talk.entries) == 1
        if needs_files and (files := await self._read_for(task, order, kit)):
            context.emit(Said(task.id, files, "note"))
        value = await Agent(task.id, context, registry, definition, kit, context.executor, result, clock).run()
        models = {entry.model for entry in talk.entries if isinstance(entry, Replied)}
        is_its_own = models == {kit.profile.label} and not talk.used_fallback
        is_reusable = is_its_own and not talk.has_effects and task.fingerprint == fingerprint
        return TaskFinished(
            task.id, value, None, "", fingerprint if is_reusable else None, talk.reads, talk.tokens, talk.cost
        )

    async def _read_for(self, task: Task, order: Order, kit: Kit) -> str:
        context, pages = self._context, []
        room = kit.room - len(order.description)
        for path in paths_in(order.description, context.workspace) if "```" not in order.description else ():
            if room > 0 and context.workspace.is_file(path):
                read = await call_tool(
                    context,
                    context.file_tools["read_file"],
                    {"file_path": path},
                    Caller(task.id, path),
                    ResultSpace(room, room, 1),
                )
                pages.append(f"{path}:\n{read.output}")
                room -= len(read.output)
        return "\n\n".join(pages)


def _resolve(order: Order, registry: Registry) -> tuple[Definition, Result | None]:
    if order.problem:
        raise TaskError("invalid_arguments", order.problem)
    if (definition := registry.subagents.get(order.subagent)) is None:
        advice = suggest(order.subagent, registry.subagents) or "; the config has none enabled"
        raise TaskError("unknown_subagent", f'unknown subagent "{order.subagent}"{advice}')
    schema = definition.response_schema if order.schema is None else order.schema
    try:
        return definition, None if schema is None else result_for(schema)
    except ValueError as error:
        raise TaskError("invalid_arguments", f"invalid responseSchema: {error}") from None
