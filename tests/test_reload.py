import os
import random
import shutil
import threading
import time

import pytest

from tests.project import lead, wait_for
from tests.scripted import after, call

FOREVER = """for (;;) {
  const names = (await subagents()).map(({name}) => name).filter((name) => name !== "general-purpose");
  const said = await Promise.all(names.map((subagentType) => task({description: "x", subagentType}).catch(() => "")));
  if (said.includes("STOP")) break;
}"""


def definition(prompt):
    return f"description: Works\nsystem_prompt: {prompt}\n"


def save_atomically(project, path, text):
    os.replace(project.write(f"{os.path.dirname(path)}/.saving", text), project.root / path)


@pytest.fixture
def watching(project, server):
    """Starts a script that keeps calling every subagent, and gives a way to wait for a prompt to be used."""

    def start():
        project.configure(limits={"max_tasks": 10**6})
        project.save_workflow(FOREVER)
        server.brain = lambda request: after(0.005, request.system)
        process = project.start("workflow", "job", "--watch")
        wait_for(lambda: server.requests)
        return process

    return start


def used(server, prompt):
    return wait_for(lambda: any(request.system == prompt for request in server.requests[-20:]), 10)


@pytest.mark.slow
def test_a_running_script_sees_every_kind_of_save(project, server, watching):
    project.configure(subagent_dirs=["subagents", "later/agents"])
    project.git("init", "-q")
    project.git("add", "subagents")
    project.git("commit", "-qm", "first")
    process = watching()
    save_atomically(project, "subagents/worker.yaml", definition("ATOMIC"))
    used(server, "ATOMIC")
    project.git("checkout", "subagents")
    used(server, "WORKER")
    project.write("later/agents/deep/new.yaml", definition("LATER"))
    used(server, "LATER")
    project.write("prompts/part.j2", "PART")
    project.write("subagents/worker.yaml", definition("\"{% include 'part.j2' %}\""))
    used(server, "PART")
    project.write("prompts/part.j2", "{{ broken")
    while "prompts/part.j2:1" not in process.stderr.readline():
        pass
    server.requests.clear()
    used(server, "PART")
    project.write("prompts/part.j2", "MENDED")
    used(server, "MENDED")
    for prompt in ("REPLACED", "STOP"):
        shutil.rmtree(project.root / "later")
        project.write("later/agents/other.yaml", definition(prompt))
        used(server, prompt)
    assert "reloaded: changed subagent worker" in process.stderr.read()


@pytest.mark.slow
def test_a_config_map_swap_is_seen(project, server, watching):
    folder = project.root / "subagents"

    def swap(version, prompt):
        project.write(f"subagents/..{version}/mounted.yaml", definition(prompt))
        os.symlink(f"..{version}", folder / "..data_tmp")
        os.replace(folder / "..data_tmp", folder / "..data")
        shutil.rmtree(folder / f"..{version - 1}", ignore_errors=True)

    swap(1, "FIRST")
    os.symlink("..data/mounted.yaml", folder / "mounted.yaml")
    process = watching()
    for version, prompt in enumerate(["SECOND", "THIRD", "STOP"], 2):
        swap(version, prompt)
        used(server, prompt)
    assert process.wait(20) == 0


@pytest.mark.slow
def test_random_saves_during_a_fan_out_lose_no_task_and_are_never_half_applied(project, server):
    """Two subagents each show one include twice; a mix of versions in a prompt or a batch would be half a reload."""
    chance = random.Random(5)
    project.configure(limits={"max_tasks": 10**6, "max_tokens": 10**10})
    project.write("prompts/v.j2", "0")
    good = definition("\"{% include 'v.j2' %} {% include 'v.j2' %}\"")
    for name in ("a", "b"):
        project.write(f"subagents/{name}.yaml", good)
    server.brain = lambda request: request.system if request.turn else after(0.002, call("ls"))

    def edit():
        wait_for(lambda: server.requests)
        for version in range(1, 201):
            path, text = chance.choice(
                [("prompts/v.j2", str(version))] * 3
                + [
                    ("prompts/v.j2", "{% if"),
                    ("subagents/b.yaml", "tools: ["),
                    ("subagents/b.yaml", good),
                    ("subagents/b.yaml", good),
                ]
            )
            save_atomically(project, path, text)
            time.sleep(chance.random() * 0.07)
        save_atomically(project, "subagents/b.yaml", good)
        save_atomically(project, "prompts/v.j2", "end")

    (editor := threading.Thread(target=edit)).start()
    script = """const batches = [];
        do batches.push([...new Set(await Promise.all([..."abababab"].map((subagentType) => task({description: "x", subagentType}))))]);
        while (batches.at(-1)[0] !== "end end");
        batches"""
    project.save_workflow(script)
    batches = project.json("workflow", "job", "--watch")
    editor.join()
    assert all(len(batch) == 1 and len(set(batch[0].split())) == 1 for batch in batches)
    assert len({batch[0] for batch in batches}) > 10


def test_a_task_in_flight_keeps_its_version_and_the_lead_learns_without_losing_its_cache(project, server):
    notices = []

    async def work(request):
        if request.turn:
            return request.system
        project.write("subagents/worker.yaml", definition("CHANGED"))
        project.write("subagents/fresh.yaml", "description: Brand new")
        project.configure(agent={"system_prompt": "LEAD AGAIN"}, limits={"concurrency": 3})
        while not any("cannot reload limits.concurrency" in text for text in notices):
            await after(0.01, None)
        return call("ls")

    server.brain = lead(call("task", description="x", subagent_type="worker"), tasks=work)
    project.team().run("go", watch=True, on_event=lambda event: notices.append(getattr(event, "text", "")))
    before, later = server.lead
    assert later.results == ["WORKER\n\nThe subagents have changed:\n- fresh: Brand new"]
    assert (later.system, later.body["tools"]) == (before.system, before.body["tools"])
