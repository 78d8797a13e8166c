"""One step's trip through Temporal. Its id is the same after a resume, so an earlier trip is found, not repeated."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from temporalio.client import Client, WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, CancelledError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from deepagent_platform.config.schema import Temporal
from deepagent_platform.events import Failure
from deepagent_platform.executors.temporal.protocol import StepResult, unpack
from deepagent_platform.executors.temporal.workflow import StepWorkflow

T = TypeVar("T")
_OUTAGE_SECONDS = 120
_LASTING = (
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.INVALID_ARGUMENT,
)


@dataclass
class RemoteStep:
    client: Client
    settings: Temporal
    id: str
    step: bytes
    may_repeat: bool
    """False for a tool call, which may have effects."""
    queue: str | None = None
    """Where its work waits, if not with the others."""

    async def run(self) -> StepResult:
        try:
            return await (self._until_done() if self.may_repeat else self._at_most_once())
        except RPCError as error:
            return StepResult(failure=Failure("stop", f"Temporal at {self.settings.address}: {error.message}"))
        except asyncio.CancelledError:
            with suppress(RPCError, TimeoutError):
                await asyncio.wait_for(self.client.get_workflow_handle(self.id).cancel(), 3)
            raise

    async def _until_done(self) -> StepResult:
        while True:
            await self._start(after_failure=True)
            try:
                return await self._result()
            except WorkflowFailureError as error:
                # A cancelled one was joined while an earlier Ctrl-C was still ending it.
                if not isinstance(error.cause, CancelledError):
                    return StepResult(failure=Failure("provider", f"no worker could finish the step: {error.cause}"))

    async def _at_most_once(self) -> StepResult:
        try:
            had_ended = not await self._start(after_failure=False)
            done = await self._result()
            if not (had_ended and done.failure) or done.failure.code == "tool":
                return done
            if done.failure.code == "stop":  # a worker refused it then, before it ran
                await self._start(after_failure=True)
                return await self._result()
            cause = done.failure.message
        except WorkflowFailureError as error:
            cause = str(error.cause)
        return StepResult(
            failure=Failure("tool", f"this call was cut off ({cause}), so it may or may not have happened")
        )

    async def _start(self, *, after_failure: bool) -> bool:
        """Start it, or join it. False if it has ended already, and that stands."""
        reuse = WorkflowIDReusePolicy
        try:
            await _through_outages(
                lambda: self.client.start_workflow(
                    StepWorkflow.run,
                    args=[self.step, self.may_repeat, self.queue],
                    id=self.id,
                    task_queue=self.settings.task_queue,
                    task_timeout=timedelta(seconds=5),
                    id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                    id_reuse_policy=reuse.ALLOW_DUPLICATE_FAILED_ONLY if after_failure else reuse.REJECT_DUPLICATE,
                )
            )
        except WorkflowAlreadyStartedError:
            return False
        return True

    async def _result(self) -> StepResult:
        """What a worker made of it. Raises WorkflowFailureError if none got to the end."""
        try:
            return unpack(
                await _through_outages(self.client.get_workflow_handle(self.id, result_type=bytes).result), StepResult
            )
        except WorkflowFailureError as error:
            cause = error.cause.__cause__
            if isinstance(cause, ApplicationError) and cause.type == "deepagent":
                return unpack(cause.details[0], StepResult)
            raise


async def _through_outages(call: Callable[[], Awaitable[T]]) -> T:
    failing_since = None
    while True:
        began = time.monotonic()
        try:
            return await call()
        except RPCError as error:
            now = time.monotonic()
            # A call that waited this long had a server, so this is a new outage.
            if failing_since is None or now - began > _OUTAGE_SECONDS:
                failing_since = now
            if error.status in _LASTING or now - failing_since > _OUTAGE_SECONDS:
                raise
        await asyncio.sleep(1)
