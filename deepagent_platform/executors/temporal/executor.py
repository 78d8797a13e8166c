"""The executor that hands each paid step to a worker."""

import asyncio
import secrets
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError

from deepagent_platform.config.registry import CurrentRegistry, Registry
from deepagent_platform.errors import RunStopped, TaskError, ToolError
from deepagent_platform.events import Event, Failure, Notice, Replied
from deepagent_platform.executors.temporal.protocol import (
    StepRequest,
    StepResult,
    connect,
    files_digest,
    pack,
    too_large,
)
from deepagent_platform.executors.temporal.remote_step import RemoteStep
from deepagent_platform.executors.temporal.workflow import command_queue
from deepagent_platform.models.budget import Reservation
from deepagent_platform.models.interface import Models, Scope, TooLong
from deepagent_platform.models.profile import Profile
from deepagent_platform.models.quote import Amount, Quote, Terms
from deepagent_platform.models.request import Request
from deepagent_platform.sandbox.command import TRIAL, Command, CommandResult, NoSandbox, Shell
from deepagent_platform.store.journal import Journal
from deepagent_platform.tools.base import Args, Caller, Tool
from deepagent_platform.tools.toolbox import OwnTools
from deepagent_platform.util.threads import in_thread
from deepagent_platform.util.timing import Clock, StopSignal
from deepagent_platform.workspace.view import Workspace

_QUIET_SECONDS = 3


class TemporalExecutor(Models, OwnTools, Shell):
    def __init__(self, journal: Journal, registry: CurrentRegistry, stop: StopSignal) -> None:
        settings = registry().temporal()
        assert settings
        self._journal, self._registry, self._stop, self._settings = journal, registry, stop, settings
        self._client: Client | None = None
        self._starting = asyncio.Lock()
        self._id = secrets.token_hex(6)
        self._files: str | None = None
        self._checkout: tuple[str, list[str]] | None = None
        """For commands: the digest of our files, and the paths that it leaves out."""
        self._has_sandbox = False
        self._watching: asyncio.Task[None] | None = None
        self._open: set[asyncio.Timeout] = set()
        """For each step under way, the means to give up on it."""
        self._unserved_since: float | None = None
        self._terms: dict[str, Terms] = {}
        self._progress = time.monotonic()
        self._told: set[str] = set()

    def close(self) -> None:
        if self._watching:
            self._watching.cancel()

    async def profile(self, name: str, scope: Scope) -> Profile:
        profile = msgspec.convert(
            await self._step(secrets.token_hex(6), StepRequest("profile", name), Clock()), Profile
        )
        self._terms[name] = profile.terms
        return profile

    async def resolve(self, registry: Registry, name: str, emit: Callable[[Event], None]) -> list[Tool]:
        async with self._starting:
            if self._settings.same_files and self._files is None:
                on_disk = Workspace(self._journal.state.start.workspace, lambda: registry)
                self._files = f"{self._id}:{await in_thread(files_digest, on_disk)}"
        found = await self._step(secrets.token_hex(6), StepRequest("tools", name, files=self._files), Clock())
        return [
            Tool(
                tool,
                about,
                schema,
                partial(self._call, name, tool),
                effect="external",
                gates=gates and tuple(gates),
                reattaches=True,
                is_timed=False,  # the worker times it, without the wait for a worker
            )
            for tool, about, schema, gates in found
        ]

    async def prepare(self) -> None:
        if not self._has_sandbox:
            await self.run(TRIAL, secrets.token_hex(6), Clock())
            self._has_sandbox = True

    async def run(self, command: Command, step: str, clock: Clock) -> CommandResult:
        """A worker's checkout lacks what this run has put on our disk, so that travels with the layer."""
        written = self._journal.state.files.on_disk
        async with self._starting:
            if self._checkout is None:
                disk, unchecked = Workspace(self._journal.state.start.workspace, self._registry), list(written)
                self._checkout = await in_thread(files_digest, disk, set(unchecked)), unchecked
        checkout, unchecked = self._checkout
        files = {path: change.after for path, change in written.items()} | command.files
        request = StepRequest(
            "run", "", replace(command, files=files), files=f"{self._id}:{checkout}", unchecked=unchecked
        )
        done = await self._step(step, request, clock)
        return msgspec.convert(done, CommandResult)

    async def ask(self, request: Request, scope: Scope) -> Replied:
        """Reserves for one attempt. A worker that needs more, for a retry or a dearer model, comes back for it."""
        clock, budget = scope.clock, scope.budget
        request = replace(request, seconds=scope.registry.config.limits.request_seconds)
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

    async def _ask_within(self, reservation: Reservation, request: Request, clock: Clock) -> StepResult:
        # A resume finds this step by its task's number, so that number must be stored first.
        await self._journal.commit()
        self._stop.check()
        step = StepRequest(
            "ask", request.model, request, clock.left, allowance=reservation.amount, is_alone=reservation.is_alone
        )
        try:
            done = await self._trip(request.id, step, clock)
        except asyncio.CancelledError:
            if self._unserved_since is None:
                self._journal.emit(reservation.abandon(request.agent, ran_out=False))
            raise
        replies = [event for event in done.events if isinstance(event, Replied)]
        for reply in replies if done.failure else [*replies, msgspec.convert(done.value, Replied)]:
            reservation.charge(reply)
        return done

    async def _call(self, entry: str, tool: str, args: Args, caller: Caller) -> Any:
        payload = {"tool": tool, "args": args, "seconds": self._registry().config.limits.tool_seconds}
        step = StepRequest("call", entry, payload, caller.clock.left, self._files)
        return await self._step(f"{self._journal.state.step_prefix(caller.agent)}-{caller.call}", step, caller.clock)

    async def _step(self, name: str, step: StepRequest, clock: Clock) -> Any:
        return self._value(await self._trip(name, step, clock), clock)

    def _value(self, done: StepResult, clock: Clock) -> Any:
        if done.failure:
            raise self._error(done.failure, clock)
        return done.value

    async def _trip(self, name: str, step: StepRequest, clock: Clock) -> StepResult:
        if problem := too_large(data := pack(step), "the request"):
            raise ToolError(problem) if step.kind in ("call", "run") else TooLong(problem)
        with clock.paused():
            self._progress = self._progress if self._open else time.monotonic()
            try:
                async with asyncio.timeout(None) as patience:
                    self._open.add(patience)
                    client, workflow_id = await self._connected(), f"{self._journal.id}-{name}"
                    queue = command_queue(self._settings.task_queue) if step.kind == "run" else None
                    done = await RemoteStep(client, self._settings, workflow_id, data, step.kind != "call", queue).run()
            except TimeoutError:
                done = StepResult(failure=Failure("stop", f'no worker came to the queue "{self._settings.task_queue}"'))
            finally:
                self._open.discard(patience)
                self._progress = time.monotonic()
            clock.spend(done.seconds)
        for event in done.events:
            if isinstance(event, Notice):
                if event.text in self._told:
                    continue
                self._told.add(event.text)
            self._journal.emit(event)
        return done

    def _error(self, failure: Failure, clock: Clock) -> Exception:
        if failure.code == "stop":
            return self._stop.set(RunStopped(failure.message))
        if failure.code == "timeout":
            return clock.expired()
        kinds = {"tool": ToolError, "no_sandbox": NoSandbox, "too_long": TooLong}
        return kinds.get(failure.code, partial(TaskError, failure.code))(failure.message)

    async def _connected(self) -> Client:
        async with self._starting:
            if self._client is None:
                self._client = await connect(self._registry(), self._settings)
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
                self._journal.emit(Notice(news, "warning"))
            said = news
            self._unserved_since = (self._unserved_since or time.monotonic()) if news else None
            if (
                self._unserved_since
                and time.monotonic() - self._unserved_since > self._registry().config.limits.request_seconds
            ):
                for patience in self._open:
                    if not patience.expired():
                        patience.reschedule(0)
