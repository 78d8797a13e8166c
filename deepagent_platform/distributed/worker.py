"""`deepagent worker`: the local executor, behind a Temporal queue."""

import asyncio
import contextvars
import signal
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from deepagent_platform.agents.executor import LocalExecutor
from deepagent_platform.config.registry import Registry
from deepagent_platform.distributed.protocol import VERSION, Done, Step, connect, files_digest, pack, too_large, unpack
from deepagent_platform.distributed.workflow import ACTIVITY, StepWorkflow
from deepagent_platform.errors import DeepAgentError, RunStopped, TaskError, ToolError, UsageError
from deepagent_platform.events import Event, Failure, Replied
from deepagent_platform.models.budget import Allowance, NeedsMore
from deepagent_platform.models.gateway import TooLong
from deepagent_platform.models.pacing import Clock
from deepagent_platform.models.request import USUAL_REPLY, Amount, Quote, Request
from deepagent_platform.team import Team
from deepagent_platform.tools.base import Caller
from deepagent_platform.tools.running import run_tool
from deepagent_platform.workspace.view import Workspace

_BEAT_SECONDS = 1
_FORGIVE_SECONDS = 5
_MOST_EVENTS = 50
_events: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("events")


def _collect(event: Event) -> None:
    if len(events := _events.get([])) < _MOST_EVENTS or isinstance(event, Replied):
        events.append(event)


class Steps:
    def __init__(self, registry: Registry, workspace: Path) -> None:
        self._registry = registry
        self._workspace = Workspace(workspace, lambda: registry)
        self.local = LocalExecutor(_collect, {}, {})
        self._files: dict[str, str] = {}
        self._hashing = asyncio.Lock()
        self._forgiven = time.monotonic()
        config = registry.config
        self._models = {
            config.model,
            *config.models,
            *(agent.model for agent in (registry.lead, *registry.subagents.values())),
        }

    @activity.defn(name=ACTIVITY)
    async def perform(self, data: bytes) -> bytes:
        step = unpack(data, Step)
        events: list[Any] = []
        _events.set(events)
        clock, done = Clock(step.seconds), Done(events=events)
        beating = asyncio.create_task(_beat())
        try:
            async with clock.running():
                done.value = await self._do(step, clock)
        except TaskError as error:
            done.failure = Failure("too_long" if isinstance(error, TooLong) else error.code, str(error))
        except NeedsMore as more:
            done.value, done.failure = more.quote, Failure("needs_more", "the request needs more of the budget")
        except ToolError as error:
            done.failure = Failure("tool", str(error))
        except DeepAgentError as error:
            done.failure = Failure("stop", f"on a worker: {error}")
        finally:
            beating.cancel()
        done.seconds = (step.seconds or 0) - (clock.left or 0)
        if problem := too_large(packed := pack(done), "the result"):
            if isinstance(done.value, Replied):  # it was paid for all the same
                events.append(msgspec.structs.replace(done.value, text="", calls=[], native=None, stop="aside"))
            failure = Failure("tool" if step.kind == "call" else "provider", problem)
            packed = pack(done := Done(failure=failure, events=events))
        if done.failure and done.failure.code != "tool":
            # A failed workflow frees its id, so that a resume can try this step again.
            raise ApplicationError(done.failure.message, packed, type="deepagent", non_retryable=True)
        return packed

    async def _do(self, step: Step, clock: Clock) -> Any:
        registry = self._registry
        if step.version != VERSION:
            raise RunStopped("its deepagent-platform is of another version than the caller's")
        if step.kind in ("profile", "ask"):
            if step.name not in self._models:
                raise RunStopped(f'{registry.path.name} names no model "{step.name}"')
            if time.monotonic() - self._forgiven > _FORGIVE_SECONDS or step.kind == "profile":
                self._forgiven = time.monotonic()
                self.local.gateway.forgive()
            if step.kind == "profile":
                return await self.local.profile(registry, step.name)
            request = msgspec.structs.replace(msgspec.convert(step.payload, Request), model=step.name)
            assert step.allowance
            allowance = Allowance(step.allowance, is_alone=step.is_alone)
            # Each earlier attempt was lost with its worker, while the provider may have gone on with it.
            quote = Quote.of(request, (await self.local.profile(registry, step.name)).terms)
            for _ in range(activity.info().attempt - 1):
                _collect(lost := quote.estimate(request.agent, USUAL_REPLY))
                allowance.spent += Amount.of(lost)
            return await self.local.ask(registry, request, clock, allowance)
        with clock.paused():
            tools = await self.local.tools(registry, step.name)
            await self._check_files(step.files)
        if step.kind == "tools":
            return [[tool.name, tool.description, tool.parameters, tool.gates] for tool in tools]
        for tool in tools:
            if tool.name == step.payload["tool"]:
                return await run_tool(tool, step.payload["args"], Caller(""), step.payload["seconds"], _collect)
        raise RunStopped(f'"{step.name}" has no tool "{step.payload["tool"]}"')

    async def _check_files(self, claim: str | None) -> None:
        """`claim` is a turn's id and the digest of the caller's files. Ours are hashed once for each."""
        if claim is None:
            return
        async with self._hashing:
            if claim not in self._files:
                self._files[claim] = await asyncio.to_thread(files_digest, self._workspace)
        if not claim.endswith(self._files[claim]):
            raise RunStopped(
                f"the files in {self._workspace.root} differ from the caller's, so its tools could answer wrongly; "
                "bring them in line, or set executor.temporal.same_files to false"
            )


async def _beat() -> None:
    while True:
        await asyncio.sleep(_BEAT_SECONDS)
        activity.heartbeat()


async def serve(team: Team, say: Callable[[str], None]) -> None:
    """Work until SIGTERM or Ctrl-C, then finish the steps in hand."""
    registry = team.registry
    if (settings := registry.temporal()) is None:
        raise UsageError(f"a worker needs executor.temporal in {registry.path.name}")
    steps, slots = Steps(registry, team.workspace or Path.cwd()), registry.config.limits.concurrency
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    worker = Worker(
        await connect(registry, settings),
        task_queue=settings.task_queue,
        workflows=[StepWorkflow],
        activities=[steps.perform],
        max_concurrent_activities=slots,
        # Without a cache no workflow sticks to this worker, so none waits for it after it is killed.
        max_cached_workflows=0,
        max_heartbeat_throttle_interval=timedelta(seconds=_BEAT_SECONDS),
        graceful_shutdown_timeout=timedelta(hours=1),
    )
    running = asyncio.create_task(worker.run())
    running.add_done_callback(lambda _: stop.set())
    say(f'working on queue "{settings.task_queue}" at {settings.address}, {slots} steps at a time')
    await stop.wait()
    try:
        if not running.done():
            say("finishing the steps in hand")
            await worker.shutdown()
        await running
    except RuntimeError as error:
        raise RunStopped(f"the worker stopped: {error}") from None
    finally:
        await steps.local.aclose()
