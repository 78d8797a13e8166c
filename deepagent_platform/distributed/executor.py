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
from deepagent_platform.distributed.protocol import Step, connect, files_digest, pack, too_large
from deepagent_platform.errors import RunStopped, TaskError
from deepagent_platform.events import Failure, Notice, Replied
from deepagent_platform.models.catalog import Profile
from deepagent_platform.models.gateway import Request, TooLong
from deepagent_platform.models.pacing import Brake, Clock
from deepagent_platform.tools.base import Args, Caller, Tool, ToolError
from deepagent_platform.tools.workspace import Workspace

_QUIET_SECONDS = 3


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
                client, workflow_id = await self._connected(), f"{self._context.journal.id}-{name}"
                done = await Errand(client, self._settings, workflow_id, data, step.kind != "call").run()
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
