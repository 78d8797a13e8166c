"""The cost of going through Temporal, and how throughput grows with workers."""

from benchmarks.dispatching import job
from benchmarks.harness import row
from tests.temporal import PROGRAM, Temporal, start_worker


def workers():
    if not PROGRAM:
        row("workers", "skipped: the temporal program is missing")
        return
    with Temporal() as temporal, job() as work:

        def span(tasks, concurrency):
            work.ours(tasks, concurrency)
            return work.span[1] - work.span[0]

        local = span(100, 1) - span(1, 1)
        temporal.serve(work.project)
        start_worker(work.project, "--concurrency", 32)
        span(1, 1)
        remote = span(100, 1) - span(1, 1)
        row(
            "a dispatch through Temporal, one at a time",
            f"{remote / 99 * 1000:.0f} ms",
            f"local {local / 99 * 1000:.0f} ms",
            f"+{(remote - local) / 99 * 1000:.0f} ms",
        )
        row("most dispatches a second, all on this machine", f"{500 / span(500, 32):.0f}")
        work.project.close()
        work.latency, rates = 1, {}
        temporal.serve(work.project, task_queue="scaling")
        for number in (1, 2, 3, 4):
            start_worker(work.project, "--concurrency", 4)
            if number != 3:
                span(4 * number, 32)
                rates[number] = 24 * number / span(24 * number, 32)
                row(
                    f"dispatches a second, {number} x 4 slots, 1 s a call",
                    f"{rates[number]:.2f}",
                    f"ideal {2 * number}",
                    f"{rates[number] / rates[1]:.2f}x one worker",
                )
