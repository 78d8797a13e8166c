"""The executor that hands each paid step to a worker."""

import asyncio
import secrets
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

import msgspec
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, CancelledError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from deepagent_platform.agents.context import Context
from deepagent_platform.config.registry import Registry
from deepagent_platform.config.schema import Temporal
from deepagent_platform.distributed.protocol import Done, Step, connect, files_digest, pack, too_large, unpack
from deepagent_platform.distributed.workflow import StepWorkflow
from deepagent_platform.errors import RunStopped, TaskError
from deepagent_platform.events import Failure, Notice, Replied
from deepagent_platform.models.catalog import Profile
from deepagent_platform.models.gateway import Request, TooLong
from deepagent_platform.models.pacing import Brake, Clock
from deepagent_platform.tools.base import Args, Caller, Tool, ToolError
from deepagent_platform.tools.workspace import Workspace

_OUTAGE_SECONDS = 120
_QUIET_SECONDS = 3
_LASTING = (
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.INVALID_ARGUMENT,
)


class TemporalExecutor:
    def __init__(self, context: Context, settings: Temporal) -> None:
        self._context, self._settings = context, settings
        self._client: Client | None = None
        self._starting = asyncio.Lock()
        self._files: str | None = None
        self._watching: asyncio.Task[None] | None = None
        self._open = 0
        self._progress = time.monotonic()
        self._told: set[str] = set()

    async def aclose(self) -> None:
        if self._watching:
            self._watching.cancel()

    async def profile(self, registry: Registry, model: str) -> Profile:
        return msgspec.convert(await self._step(secrets.token_hex(6), Step("profile", model), Clock()), Profile)

    async def tools(self, registry: Registry, name: str) -> list[Tool]:
        async with self._starting:
            if self._settings.same_files and self._files is None:
                on_disk = Workspace(self._context.workspace.root, lambda: registry)
                self._files = f"{secrets.token_hex(6)}:{await asyncio.to_thread(files_digest, on_disk)}"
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
            )
            for tool, about, schema, gates in found
        ]

    async def ask(self, registry: Registry, request: Request, clock: Clock, brake: Brake) -> Replied:
        brake.check()
        # A resume finds this step by its task's number, so that number must be stored first.
        await self._context.journal.commit()
        name = f"{request.agent}-{self._context.state.talks[request.agent].replies}"
        return msgspec.convert(await self._step(name, Step("ask", request.model, request, clock.left), clock), Replied)

    async def _call(self, entry: str, tool: str, args: Args, caller: Caller) -> Any:
        step = Step("call", entry, {"tool": tool, "args": args}, caller.clock.left, self._files)
        return await self._step(f"{caller.agent}-{caller.call}", step, caller.clock)

    async def _step(self, name: str, step: Step, clock: Clock) -> Any:
        if problem := too_large(data := pack(step), "the request"):
            raise ToolError(problem) if step.kind == "call" else TooLong(problem)
        with clock.paused():
            self._progress = self._progress if self._open else time.monotonic()
            self._open += 1
            try:
                done = await self._execute(f"{self._context.journal.id}-{name}", data, is_call=step.kind == "call")
            finally:
                self._open, self._progress = self._open - 1, time.monotonic()
            clock.spend(done.seconds)
        for event in done.events:
            if not isinstance(event, Notice) or event.text not in self._told:
                self._told.update([event.text] if isinstance(event, Notice) else [])
                self._context.emit(event)
        if done.failure:
            raise self._error(done.failure, clock)
        return done.value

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

    async def _execute(self, workflow_id: str, data: bytes, *, is_call: bool) -> Done:
        client = await self._connected()
        handle = client.get_workflow_handle(workflow_id, result_type=bytes)
        failing_since, may_restart, is_old = None, not is_call, False
        try:
            while True:
                try:
                    is_old = True
                    with suppress(WorkflowAlreadyStartedError):
                        await client.start_workflow(
                            StepWorkflow.run,
                            args=[data, not is_call],
                            id=workflow_id,
                            task_queue=self._settings.task_queue,
                            task_timeout=timedelta(seconds=5),
                            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                            id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY
                            if may_restart
                            else WorkflowIDReusePolicy.REJECT_DUPLICATE,
                        )
                        is_old = False
                    failing_since = None
                    return unpack(await handle.result(), Done)
                except WorkflowFailureError as error:
                    if isinstance(error.cause, CancelledError) and not is_call:
                        continue  # it was joined while an earlier Ctrl-C was still ending it
                    done = _failed(error, is_call=is_call)
                    if not (is_old and done.failure):
                        return done
                    # From an earlier attempt of this run. Only a call that was refused before it ran may start again.
                    if done.failure.code != "stop":
                        return Done(
                            failure=Failure("tool", "this call was cut off, so it may or may not have happened")
                        )
                    may_restart = True
                except RPCError as error:
                    failing_since = failing_since or time.monotonic()
                    if error.status in _LASTING or time.monotonic() - failing_since > _OUTAGE_SECONDS:
                        return Done(failure=Failure("stop", f"Temporal at {self._settings.address}: {error.message}"))
                    await asyncio.sleep(1)
        except asyncio.CancelledError:
            with suppress(RPCError, TimeoutError):
                await asyncio.wait_for(handle.cancel(), 3)
            raise

    async def _watch(self, client: Client) -> None:
        """Say so when steps wait and nobody is there to take them."""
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


def _failed(error: WorkflowFailureError, *, is_call: bool) -> Done:
    cause: BaseException = error
    while cause.__cause__ and not (isinstance(cause, ApplicationError) and cause.type == "deepagent"):
        cause = cause.__cause__
    if isinstance(cause, ApplicationError) and cause.type == "deepagent":
        return unpack(cause.details[0], Done)
    if is_call:
        return Done(
            failure=Failure("tool", f"its worker was lost ({cause}), so this call may or may not have happened")
        )
    return Done(failure=Failure("provider", f"no worker could finish the step: {cause}"))
