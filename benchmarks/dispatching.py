"""Us beside the peer. A dispatch is one task() with a schema: two model calls and one file read."""

import json
import re
import statistics
import sys
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial

from benchmarks.harness import measure, median, row, scratch
from tests.project import DEEPAGENT, REPOSITORY
from tests.scripted import Reply, after, call, http_error

FILES = 100
SCRIPT = """const results = await Promise.all([...Array(%d).keys()].map((n) => task({
  description: `Item ${n}: read /data/${n %% 100}.txt`, subagentType: "worker",
  responseSchema: {type: "object", properties: {n: {type: "integer"}}, required: ["n"]}})));
results.reduce((sum, {n}) => sum + n, 0)"""
WITHOUT_STORAGE = """
from deepagent_platform.store.journal import Journal
async def commit(self, status=None, **_): pass
Journal.commit, Journal._write = commit, lambda self: self._buffer.clear()
from deepagent_platform.cli import main
main()"""
FIFTY_RUNS = """
import asyncio, deepagent_platform
async def main():
    team = deepagent_platform.load()
    print(len(await asyncio.gather(*(team.arun(f"hello {n}") for n in range(50)))))
asyncio.run(main())"""
UNTUNED = """
from deepagent_platform.cli import main, tuning
tuning.%s
main()"""
MODELS = {"chat": "openai:gpt-4.1", "anthropic": "anthropic:claude-sonnet-4-5"}


class Job:
    def __init__(self, project, protocol):
        self.project, self.protocol = project, protocol
        self.latency, self.first, self.span = 0, {}, []
        project.server.brain = self.brain
        project.configure_model(model=MODELS[protocol], price={"input": 1, "output": 5})
        for n in range(FILES):
            project.write(f"data/{n}.txt", f"value={n}\n" + "a line of ordinary length, as in a source file\n" * 20)

    def brain(self, request):
        is_lead = "eval" in request.tools and request.prompt == "go"
        self.first.setdefault(is_lead, request.size)
        if is_lead:
            self.span.append(time.perf_counter())
            return request.last if request.turn else call("eval", code=SCRIPT % self.tasks)
        if not request.turn:
            return after(self.latency, call("read_file", file_path=request.prompt.split()[-1]))
        result = {"n": int(re.search(r"value=(\d+)", request.last)[1])}
        name = next((name for name, schema in request.tools.items() if "n" in schema.get("properties", ())), None)
        return after(self.latency, call(name, **result) if name else Reply(json.dumps(result)))

    def _run(self, command, tasks, **options):
        self.tasks, self.first, self.span = tasks, {}, []
        measured = measure(command, self.project.root, **options)
        assert re.search(rf"\b{sum(n % FILES for n in range(tasks))}\b", measured.out), measured.out[:500]
        return measured

    def ours(self, tasks, concurrency=32, program=(DEEPAGENT,), **options):
        return self._run([*program, "run", "go", "--concurrency", concurrency], tasks, **options)

    def workflow(self, tasks):
        self.project.save_workflow(SCRIPT % tasks)
        return self._run([DEEPAGENT, "workflow", "job"], tasks)

    def peer_command(self, **settings):
        defaults = {
            "protocol": self.protocol,
            "model": MODELS[self.protocol].split(":")[1],
            "url": self.project.server.url,
        }
        defaults |= {"subagents": 1, "concurrency": 32, "rebuild": False}
        return [
            REPOSITORY / ".cache/peer/bin/python",
            REPOSITORY / "benchmarks/peer.py",
            json.dumps(defaults | settings),
        ]

    def peer(self, tasks, concurrency=32):
        return self._run(self.peer_command(concurrency=concurrency), tasks)


@contextmanager
def job(protocol="chat"):
    with scratch(protocol=protocol) as project:
        yield Job(project, protocol)


def cpu_each(run, tasks, times=3, **options):
    """Milliseconds of CPU for each dispatch, with those of a one-task run taken off."""
    many, one = (median(lambda n=n: run(n, **options).cpu, times) for n in (tasks, 1))
    return (many - one) / (tasks - 1) * 1000


def dispatch():
    for protocol in MODELS:
        with job(protocol) as work:
            ours, peer = cpu_each(work.ours, 2000), cpu_each(work.peer, 400)
            row(f"CPU per dispatch, {protocol}", f"{ours:.2f} ms", f"peer {peer:.1f} ms", f"{peer / ours:.1f}x less")
    with job() as work:
        row("peak memory, 1,000 dispatches", f"{work.ours(1000).megabytes:.0f} MB")


def _seconds(*runs, times=9):
    """The median time of each, taken in turns so that drift touches all alike."""
    rounds = [[run().seconds for run in runs] for _ in range(times)]
    return map(statistics.median, zip(*rounds, strict=True))


def startup():
    for protocol in MODELS:
        with job(protocol) as work:
            *both, peer = _seconds(*(partial(run, 1) for run in (work.ours, work.workflow, work.peer)), times=5)
            for name, ours in zip(("run", "saved workflow"), both, strict=True):
                title = f"start to answer, {name} of one task, {protocol}"
                row(title, f"{ours:.2f} s", f"peer {peer:.2f} s", f"{peer / ours:.1f}x faster")


def tuning():
    changes = {
        "tuned": "gc",
        "collector": "hold_garbage = lambda: None",
        "stack": "on_roomy_stack = lambda work: work()",
    }
    with job() as work:
        programs = [(sys.executable, "-c", UNTUNED % change) for change in changes.values()]
        tuned, *others = _seconds(*(partial(work.ours, 1, program=program) for program in programs))
        for name, seconds in zip([*changes][1:], others, strict=True):
            row(
                f"start to answer, {name} not tuned",
                f"{seconds:.2f} s",
                f"tuned: {tuned:.2f} s",
                f"{seconds / tuned - 1:+.0%}",
            )


def concurrent_runs():
    with scratch(lambda _: after(1, "ok")) as project:
        measured = measure([sys.executable, "-c", FIFTY_RUNS], project.root)
        assert measured.out == "50\n"
        row("peak memory, 50 runs at once with no script", f"{measured.megabytes:.0f} MB")


def prompts():
    with job() as work:
        ours, peer = (run(1) and work.first for run in (work.ours, work.peer))
        for name, is_lead in (("lead", True), ("subagent", False)):
            row(
                f"first request, {name}",
                f"{ours[is_lead]:,} B",
                f"peer {peer[is_lead]:,} B",
                f"{peer[is_lead] / ours[is_lead]:.1f}x fewer",
            )
        sizes = []
        for number in (10, 400):
            for n in range(number - 1):
                work.project.write(
                    f"subagents/s{n}.yaml",
                    f"description: Reviews code of kind {n} for the faults that are typical of it",
                )
            sizes.append(work.ours(1) and work.first[True])
        row(
            "lead's first request, 400 subagents",
            f"{sizes[1]:,} B",
            f"with 10: {sizes[0]:,} B",
            f"{sizes[1] / sizes[0]:.2f}x",
        )


def throughput():
    with job() as work:
        work.latency, ideal = 1, 16
        ours, span = work.ours(2000, 256), work.span[1] - work.span[0]
        peer = work.peer(2000, 256)
        row(
            "2,000 dispatches, 256 at once, 1 s a call",
            f"{ours.seconds:.1f} s ({span:.1f} s in the eval)",
            f"ideal {ideal} s; peer {peer.seconds:.1f} s",
            f"{ours.seconds / ideal:.2f}x the ideal",
        )
        row(
            "peak memory for those",
            f"{ours.megabytes:.0f} MB",
            f"peer {peer.megabytes:.0f} MB",
            f"{ours.megabytes / peer.megabytes:.2f} of the peer's",
        )


def scale():
    with job() as work:
        few, many = cpu_each(work.ours, 2000), cpu_each(work.ours, 20_000, 1)
        row("CPU each, 20,000 dispatches", f"{many:.2f} ms", f"2,000: {few:.2f} ms", f"{many / few:.2f}x")
    sizes = []
    for tasks in (2000, 20_000):
        with job() as work:
            work.ours(tasks)
            sizes.append((work.project.root / ".deepagent/runs.db").stat().st_size / tasks)
    row(
        "store for each of 20,000 dispatches",
        f"{sizes[1]:,.0f} B",
        f"2,000: {sizes[0]:,.0f} B",
        f"{sizes[1] / sizes[0]:.2f}x",
    )


def overheads():
    with job() as work:
        bare = (sys.executable, "-c", WITHOUT_STORAGE)
        stored, unstored = cpu_each(work.ours, 4000, 5), cpu_each(work.ours, 4000, 5, program=bare)
        row(
            "CPU per dispatch, with storage",
            f"{stored:.2f} ms",
            f"without: {unstored:.2f} ms",
            f"{stored / unstored - 1:+.0%}",
        )
        pairs = [(work.ours(2000, in_terminal=True).cpu, work.ours(2000).cpu) for _ in range(5)]
        panel, plain = map(statistics.median, zip(*pairs, strict=True))
        row(
            "CPU of 2,000 dispatches, with the panel",
            f"{panel:.2f} s",
            f"without: {plain:.2f} s",
            f"{panel / plain - 1:+.0%}",
        )


def _refusing(title, tasks, latency, ideal, wait_for_room):
    """`wait_for_room` takes the requests in flight, and gives a Retry-After or None."""
    with job() as work:
        work.latency, counts = latency, {"admitted": 0, "refused": 0}

        async def brain(request):
            if (seconds := wait_for_room(counts["admitted"])) is not None:
                counts["refused"] += 1
                return http_error(429, headers={"retry-after": f"{seconds:.2f}"})
            counts["admitted"] += 1
            try:
                reply = work.brain(request)
                return reply if isinstance(reply, Reply | str) else await reply
            finally:
                counts["admitted"] -= 1

        work.project.server.brain = brain
        seconds = work.ours(tasks).seconds
        row(
            f"{tasks:,} dispatches, provider admits {title}",
            f"{seconds:.1f} s, {counts['refused']} refused, 0 lost",
            f"ideal {ideal:.0f} s",
            f"{seconds / ideal:.2f}x the ideal",
        )


def _windows(size, seconds):
    """An allowance that comes back whole, at fixed times."""
    used, began = Counter(), []

    def wait_for_room(_):
        began[:] = began or [time.monotonic()]
        window, spent = divmod(time.monotonic() - began[0], seconds)
        used[window] += 1
        return None if used[window] <= size else seconds - spent

    return wait_for_room


def _bucket(size, rate):
    """An allowance that comes back steadily."""
    full_at = 0

    def wait_for_room(_):
        nonlocal full_at
        now = time.monotonic()
        if (wait := full_at - now - (size - 1) / rate) > 0:
            return wait
        full_at = max(full_at, now) + 1 / rate
        return None

    return wait_for_room


def rate_limit():
    _refusing("8 at once", 1000, 0.1, 2000 * 0.1 / 8, lambda in_flight: None if in_flight < 8 else 1)
    # The rest are a minute's limits and a 10 s call, played 20 times faster.
    _refusing("100 in each 3 s", 500, 0.5, 1000 / 100 * 3, _windows(100, 3))
    _refusing("100, then 33 a second", 500, 0.5, 900 / 100 * 3 + 0.5, _bucket(100, 100 / 3))
