"""`deepagent worker`: the local executor, behind a Temporal queue."""

import asyncio
import contextvars
import signal
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from deepagent_platform.config.registry import Registry
from deepagent_platform.errors import DeepAgentError, RunStopped, TaskError, ToolError, UsageError
from deepagent_platform.events import Event, Failure, Replied
from deepagent_platform.executors.local import LocalExecutor
from deepagent_platform.executors.temporal.protocol import (
    VERSION,
    StepRequest,
    StepResult,
    connect,
    files_digest,
    pack,
    too_large,
    unpack,
)
from deepagent_platform.executors.temporal.workflow import ACTIVITY, BEAT_SECONDS, StepWorkflow, command_queue
from deepagent_platform.models.budget import Allowance, NeedsMore
from deepagent_platform.models.interface import ModelHealth, Scope, TooLong
from deepagent_platform.models.quote import USUAL_REPLY, Amount, Quote
from deepagent_platform.models.request import Request
from deepagent_platform.sandbox.command import Command, CommandResult, NoSandbox
from deepagent_platform.sandbox.local import CORES, Sandbox
from deepagent_platform.tools.base import Caller
from deepagent_platform.tools.running import run_tool
from deepagent_platform.util.timing import Clock
from deepagent_platform.workspace.view import Workspace

_DOWN_SECONDS = 5
_MOST_EVENTS = 50
_events: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("events")


def _collect(event: Event) -> None:
    if len(events := _events.get([])) < _MOST_EVENTS or isinstance(event, Replied):
        events.append(event)


class StepRunner:
    def __init__(self, registry: Registry, workspace: Path) -> None:
        self._registry = registry
        self._workspace = Workspace(workspace, lambda: registry)
        self.local = LocalExecutor({}, {})
        self.sandbox = Sandbox(self._workspace.root, lambda: registry)
        self._files: dict[str, str] = {}
        self._hashing = asyncio.Lock()
        self._down: dict[str, RunStopped] = {}
        self._down_since = time.monotonic()
        config = registry.config
        self._models = {
            config.model,
            *config.models,
            *(agent.model for agent in (registry.lead, *registry.subagents.values())),
        }

    @activity.defn(name=ACTIVITY)
    async def perform(self, data: bytes) -> bytes:
        step = unpack(data, StepRequest)
        events: list[Any] = []
        _events.set(events)
        clock, done = Clock(step.seconds), StepResult(events=events)
        beating = asyncio.create_task(_beat())
        try:
            async with clock.running():
                done.value = await self._do(step, clock)
        except TaskError as error:
            done.failure = Failure("too_long" if isinstance(error, TooLong) else error.code, str(error))
        except NeedsMore as more:
            done.value, done.failure = more.quote, Failure("needs_more", "the request needs more of the budget")
        except ToolError as error:
            done.failure = Failure("no_sandbox" if isinstance(error, NoSandbox) else "tool", str(error))
        except DeepAgentError as error:
            done.failure = Failure("stop", f"on a worker: {error}")
        finally:
            beating.cancel()
        done.seconds = (step.seconds or 0) - (clock.left or 0)
        if isinstance(done.value, CommandResult):
            done.seconds = done.value.seconds
        if problem := too_large(packed := pack(done), "the result"):
            if isinstance(done.value, Replied):  # it was paid for all the same
                events.append(msgspec.structs.replace(done.value, text="", calls=[], native=None, stop="aside"))
            failure = Failure("tool" if step.kind in ("call", "run") else "provider", problem)
            packed = pack(done := StepResult(failure=failure, events=events))
        if done.failure and done.failure.code != "tool":
            # A failed workflow frees its id, so that a resume can try this step again.
            raise ApplicationError(done.failure.message, packed, type="deepagent", non_retryable=True)
        return packed

    async def _do(self, step: StepRequest, clock: Clock) -> Any:
        registry = self._registry
        if step.version != VERSION:
            raise RunStopped("its deepagent-platform is of another version than the caller's")
        if step.kind in ("profile", "ask"):
            return await self._use_model(step, clock)
        if step.kind == "run":
            await self._check_files(step, "commands could pass on the wrong files; bring them in line")
            return await self.sandbox.run(msgspec.convert(step.payload, Command), "", clock)
        with clock.paused():
            tools = await self.local.tools.resolve(registry, step.name, _collect)
            await self._check_files(
                step, "tools could answer wrongly; bring them in line, or set executor.temporal.same_files to false"
            )
        if step.kind == "tools":
            return [[tool.name, tool.description, tool.parameters, tool.gates] for tool in tools]
        for tool in tools:
            if tool.name == step.payload["tool"]:
                return await run_tool(tool, step.payload["args"], Caller(""), step.payload["seconds"], _collect)
        raise RunStopped(f'"{step.name}" has no tool "{step.payload["tool"]}"')

    async def _use_model(self, step: StepRequest, clock: Clock) -> Any:
        if step.name not in self._models:
            raise RunStopped(f'{self._registry.path.name} names no model "{step.name}"')
        if time.monotonic() - self._down_since > _DOWN_SECONDS or step.kind == "profile":
            self._down, self._down_since = {}, time.monotonic()
        allowance = Allowance(step.allowance or Amount(), is_alone=step.is_alone)
        scope = Scope(self._registry, allowance, ModelHealth(self._down), _collect, clock)
        profile = await self.local.gateway.profile(step.name, scope)
        if step.kind == "profile":
            return profile
        request = msgspec.structs.replace(msgspec.convert(step.payload, Request), model=step.name)
        # Each earlier attempt was lost with its worker, while the provider may have gone on with it.
        for _ in range(activity.info().attempt - 1):
            lost = Quote.of(request, profile.terms).estimate(request.agent, USUAL_REPLY)
            _collect(lost)
            allowance.spent += Amount.of(lost)
        return await self.local.gateway.ask(request, scope)

    async def _check_files(self, step: StepRequest, danger: str) -> None:
        """The step has its caller's id and the digest of that one's files. Ours are hashed once for each."""
        if (claim := step.files) is None:
            return
        async with self._hashing:
            if claim not in self._files:
                self._files[claim] = await asyncio.to_thread(files_digest, self._workspace, set(step.unchecked))
        if not claim.endswith(self._files[claim]):
            raise RunStopped(
                f"the files in {self._workspace.root} differ from the caller's (compare the commit and git status "
                f"on both), so its {danger}"
            )


async def _beat() -> None:
    while True:
        await asyncio.sleep(BEAT_SECONDS)
        activity.heartbeat()


async def serve(registry: Registry, workspace: Path, say: Callable[[str], None]) -> None:
    """Work until SIGTERM or Ctrl-C, then finish the steps in hand."""
    if (settings := registry.temporal()) is None:
        raise UsageError(f"a worker needs executor.temporal in {registry.path.name}")
    steps, slots = StepRunner(registry, workspace), registry.config.limits.concurrency
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    worker = partial(
        Worker,
        await connect(registry, settings),
        activities=[steps.perform],
        # Without a cache no workflow sticks to this worker, so none waits for it after it is killed.
        max_cached_workflows=0,
        max_heartbeat_throttle_interval=timedelta(seconds=BEAT_SECONDS),
        graceful_shutdown_timeout=timedelta(hours=1),
    )
    workers = [
        worker(task_queue=settings.task_queue, workflows=[StepWorkflow], max_concurrent_activities=slots),
        worker(task_queue=command_queue(settings.task_queue), max_concurrent_activities=CORES),
    ]
    running = asyncio.gather(*(each.run() for each in workers))
    running.add_done_callback(lambda _: stop.set())
    say(f'working on queue "{settings.task_queue}" at {settings.address}, {slots} steps at a time')
    await stop.wait()
    try:
        if not running.done():
            say("finishing the steps in hand")
            await asyncio.gather(*(each.shutdown() for each in workers))
        await running
    except RuntimeError as error:
        raise RunStopped(f"the worker stopped: {error}") from None
    finally:
        steps.sandbox.close()
        await steps.local.aclose()
