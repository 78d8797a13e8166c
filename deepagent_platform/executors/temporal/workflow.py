"""One Temporal workflow for each step, so that no history grows with the run and a step's id finds its result."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ACTIVITY = "deepagent-step"
# Temporal Cloud bills each heartbeat. These are as rare as a takeover within 15 s allows, with time for a late one.
BEAT_SECONDS = 8
_SILENCE = timedelta(seconds=12)


def command_queue(queue: str) -> str:
    """Commands wait apart, so that a worker takes only as many as it has cores."""
    return f"{queue}-commands"


@workflow.defn(name="deepagent-step", sandboxed=False)
class StepWorkflow:
    @workflow.run
    async def run(self, step: bytes, may_repeat: bool, queue: str | None = None) -> bytes:
        done: bytes = await workflow.execute_activity(
            ACTIVITY,
            step,
            result_type=bytes,
            task_queue=queue,
            # The task's own clock runs on the worker, where it can stand still during a rate limit.
            start_to_close_timeout=timedelta(days=1),
            heartbeat_timeout=_SILENCE,
            retry_policy=RetryPolicy(maximum_attempts=10 if may_repeat else 1, maximum_interval=timedelta(seconds=1)),
        )
        return done
