"""Validating and reloading a large team. Each subagent has a template of its own, with a variable and an include."""

import os
import time

from benchmarks.dispatching import job
from benchmarks.harness import measure, median, row
from tests.project import DEEPAGENT, wait_for
from tests.scripted import after

BUSY = "await Promise.all([...Array(32)].map(async () => { for (;;) await task({description: 'x', subagentType: 'worker'}) }))"


def save_to_live(project):
    """From a save until a request with the new prompt arrives, during a fan-out."""
    seen = {}
    project.server.brain = lambda request: seen.setdefault(request.system, time.perf_counter()) and after(0.02, "ok")
    project.save_workflow(BUSY)
    process = project.start("workflow", "job", "--watch", "--quiet")
    wait_for(lambda: seen)
    time.sleep(2)

    def save():
        time.sleep(0.3)
        prompt = f"version {len(seen)}"
        partial = project.write("subagents/.saving", f"description: Works\nsystem_prompt: {prompt}")
        began = time.perf_counter()
        os.replace(partial, project.root / "subagents/worker.yaml")
        return wait_for(lambda: seen.get(prompt)) - began

    seconds = median(save, 9)
    process.terminate()
    process.communicate()
    return seconds


def editing():
    with job() as work:
        project, figures = work.project, {}
        start = median(lambda: work.peer(1).seconds, 3)
        rebuild = median(lambda: float(measure(work.peer_command(subagents=400, rebuild=True), project.root).out), 3)
        project.write("prompts/shared.j2", "Quote your evidence in {{ language }}.")
        project.configure(vars={"language": "English"})
        for number in (400, 4000):
            for n in range(number - 1):
                prompt = f"You review topic {n} in {{{{ language }}}}. {{% include 'shared.j2' %}}"
                project.write(
                    f"subagents/s{n}.yaml",
                    f"description: Reviews topic {n}\ntools: [read_file, grep]\nsystem_prompt: |\n  {prompt}\n",
                )
            figures[number] = (
                median(lambda: measure([DEEPAGENT, "validate"], project.root).seconds, 3),
                save_to_live(project),
            )
    (validate, live), (validate_more, live_more) = figures.values()
    row(
        "validate, 400 subagents",
        f"{validate:.2f} s",
        f"peer's start-up {start:.2f} s",
        f"{validate / start:.2f} of it",
    )
    row(
        "save to live, 400 subagents",
        f"{live * 1000:.0f} ms",
        f"peer's rebuild {rebuild:.2f} s",
        f"1/{rebuild / live:.0f} of it",
    )
    row("validate, 4,000 subagents", f"{validate_more:.2f} s", "", f"{validate_more / validate:.1f}x for 10x")
    row("save to live, 4,000 subagents", f"{live_more * 1000:.0f} ms", "", f"{live_more / live:.1f}x for 10x")
