"""The executor that hands each paid step to a worker."""

import asyncio
import secrets
import time
from datetime import timedelta
from functools import partial
from typing import Any

import msgspec
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError

from deepagent_platform.agents.context import Context
from deepagent_platform.config.registry import Registry
from deepagent_platform.config.schema import Temporal
from deepagent_platform.distributed.errand import Errand
from deepagent_platform.distributed.protocol import Done, Step, connect, files_digest, pack, too_large
from deepagent_platform.errors import RunStopped, TaskError, ToolError
from deepagent_platform.events import Failure, Notice, Replied
from deepagent_platform.models.budget import Budget, Reservation
from deepagent_platform.models.catalog import Profile
from deepagent_platform.models.gateway import TooLong
from deepagent_platform.models.pacing import Clock
from deepagent_platform.models.request import Amount, Quote, Request, Terms
from deepagent_platform.threads import in_thread
from deepagent_platform.tools.base import Args, Caller, Tool
from deepagent_platform.workspace.view import Workspace

_QUIET_SECONDS = 3


class TemporalExecutor:
    def __init__(self, context: Context, settings: Temporal) -> None:
        self._context, self._settings = context, settings
        self._client: Client | None = None
        self._starting = asyncio.Lock()
        self._files: str | None = None
        self._watching: asyncio.Task[None] | None = None
        self._open: set[asyncio.Timeout] = set()
        """For each step under way, the means to give up on it."""
        self._unserved_since: float | None = None
        self._terms: dict[str, Terms] = {}
        self._progress = time.monotonic()
        self._told: set[str] = set()

    async def aclose(self) -> None:
        if self._watching:
            self._watching.cancel()

    async def profile(self, registry: Registry, model: str) -> Profile:
        profile = msgspec.convert(await self._step(secrets.token_hex(6), Step("profile", model), Clock()), Profile)
        self._terms[model] = profile.terms
        return profile

    async def tools(self, registry: Registry, name: str) -> list[Tool]:
        async with self._starting:
            if self._settings.same_files and self._files is None:
                on_disk = Workspace(self._context.workspace.root, lambda: registry)
                self._files = f"{secrets.token_hex(6)}:{await in_thread(files_digest, on_disk)}"
        found = await self._step(secrets.token_hex(6), Step("tools", name, files=self._files), Clock())
        return [
            Tool(
                tool,
                about,
                schema,
                partial(self._call, name, tool),
                "external",
                gates=gates and tuple(gates),
                reattaches=True,
                is_timed=False,  # the worker times it, without the wait for a worker
            )
            for tool, about, schema, gates in found
        ]

    async def ask(self, registry: Registry, request: Request, clock: Clock, budget: Budget) -> Replied:
        """Reserves for one attempt. A worker that needs more, for a retry or a dearer model, comes back for it."""
        request = msgspec.structs.replace(request, seconds=registry.config.limits.request_seconds)
        quote, at_least = Quote.of(request, self._terms[request.model]), Amount()
        while True:
            with await budget.reserve(quote, clock, at_least) as reservation:
                done = await self._ask_within(reservation, request, clock)
            if not (done.failure and done.failure.code == "needs_more"):
                return msgspec.convert(self._value(done, clock), Replied)
            quote = msgspec.convert(done.value, Quote)
            self._terms[request.model] = quote.terms
            # More each time, so that even a worker which has to start from the first model gets further.
            at_least = reservation.amount.at_least(quote.most(quote.cap)) + reservation.billed
            request.failures += sum(isinstance(event, Replied) for event in done.events)

    async def _ask_within(self, reservation: Reservation, request: Request, clock: Clock) -> Done:
        context = self._context
        # A resume finds this step by its task's number, so that number must be stored first.
        await context.journal.commit()
        context.brake.check()
        name = f"{self._name_of(request.agent)}-{context.state.talks[request.agent].replies}"
        step = Step(
            "ask", request.model, request, clock.left, allowance=reservation.amount, is_alone=reservation.is_alone
        )
        try:
            done = await self._trip(name, step, clock)
        except asyncio.CancelledError:
            if self._unserved_since is None:
                context.emit(reservation.abandon(request.agent, ran_out=False))
            raise
        replies = [event for event in done.events if isinstance(event, Replied)]
        for reply in replies if done.failure else [*replies, msgspec.convert(done.value, Replied)]:
            reservation.charge(reply)
        return done

    def _name_of(self, agent: str) -> str:
        """A task that starts over must not find the steps of its first start."""
        restarts = self._context.state.tasks[agent].restarts
        return f"{agent}.{restarts}" if restarts else agent

    async def _call(self, entry: str, tool: str, args: Args, caller: Caller) -> Any:
        payload = {"tool": tool, "args": args, "seconds": self._context.registry.config.limits.tool_seconds}
        step = Step("call", entry, payload, caller.clock.left, self._files)
        return await self._step(f"{self._name_of(caller.agent)}-{caller.call}", step, caller.clock)

    async def _step(self, name: str, step: Step, clock: Clock) -> Any:
        return self._value(await self._trip(name, step, clock), clock)

    def _value(self, done: Done, clock: Clock) -> Any:
        if done.failure:
            raise self._error(done.failure, clock)
        return done.value

    async def _trip(self, name: str, step: Step, clock: Clock) -> Done:
        if problem := too_large(data := pack(step), "the request"):
            raise ToolError(problem) if step.kind == "call" else TooLong(problem)
        with clock.paused():
            self._progress = self._progress if self._open else time.monotonic()
            try:
                async with asyncio.timeout(None) as patience:
                    self._open.add(patience)
                    client, workflow_id = await self._connected(), f"{self._context.journal.id}-{name}"
                    done = await Errand(client, self._settings, workflow_id, data, step.kind != "call").run()
            except TimeoutError:
                done = Done(failure=Failure("stop", f'no worker came to the queue "{self._settings.task_queue}"'))
            finally:
                self._open.discard(patience)
                self._progress = time.monotonic()
            clock.spend(done.seconds)
        for event in done.events:
            if not isinstance(event, Notice) or event.text not in self._told:
                self._told.update([event.text] if isinstance(event, Notice) else [])
                self._context.emit(event)
        return done

    def _error(self, failure: Failure, clock: Clock) -> Exception:
        if failure.code == "stop":
            return self._context.brake.pull(RunStopped(failure.message))
        if failure.code == "timeout":
            return clock.expired()
        kinds = {"tool": ToolError, "too_long": TooLong}
        return kinds.get(failure.code, partial(TaskError, failure.code))(failure.message)

    async def _connected(self) -> Client:
        async with self._starting:
            if self._client is None:
                self._client = await connect(self._context.registry, self._settings)
                self._watching = asyncio.create_task(self._watch(self._client))
        return self._client

    async def _watch(self, client: Client) -> None:
        """Say so when steps wait and nobody is there to take them, and give up after `request_seconds`."""
        settings, said = self._settings, None
        request = DescribeTaskQueueRequest(
            namespace=settings.namespace,
            task_queue=TaskQueue(name=settings.task_queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        while True:
            await asyncio.sleep(1)
            news = None
            if self._open and time.monotonic() - self._progress > _QUIET_SECONDS:
                try:
                    pollers = (
                        await client.workflow_service.describe_task_queue(request, timeout=timedelta(seconds=3))
                    ).pollers
                    # A live worker polls at least once a minute; the server remembers dead ones for longer.
                    if not any(time.time() - poller.last_access_time.seconds < 70 for poller in pollers):
                        news = f'waiting: no worker (deepagent worker) is on the queue "{settings.task_queue}"'
                except RPCError:
                    news = f"waiting: Temporal at {settings.address} does not answer"
            if news and news != said:
                self._context.emit(Notice(news, "warning"))
            said = news
            self._unserved_since = (self._unserved_since or time.monotonic()) if news else None
            if (
                self._unserved_since
                and time.monotonic() - self._unserved_since > self._context.registry.config.limits.request_seconds
            ):
                for patience in self._open:
                    if not patience.expired():
                        patience.reschedule(0)
