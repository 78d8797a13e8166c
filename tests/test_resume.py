import json
import os
import random
import re
import signal
import time
from collections import Counter

import pytest

from tests.project import lead, wait_for
from tests.scripted import Reply, after, call, http_error

KILL_POINTS = int(os.environ.get("KILL_POINTS", 4))
FIRST = "const salt = Math.floor(Math.random() * 1e9) + '-' + Date.now(); await tools.writeFile({file_path: 'n.txt', content: '5'})"
# Descriptions depend on randomness, time, a virtual file and the order in which tasks settle.
SECOND = """const order = [];
await Promise.all([...Array(190).keys()].map((n) => task({description: `add ${n} ${salt}`}).then((text) => order.push(+text))));
const sums = await Promise.all([...Array(10).keys()].map((n) => task({description: `sum ${order.slice(n * 19, n * 19 + 19)} ${Date.now()}`})));
sums.reduce((a, b) => a + +b, 0)"""


@pytest.mark.timeout(200 + 5 * KILL_POINTS)
@pytest.mark.slow
def test_a_run_killed_at_random_points_ends_right_and_repeats_only_what_was_in_flight(project, server):
    chance, kills = random.Random(11), 0
    project.configure(limits={"concurrency": 8})

    def work(request):
        kind, numbers, _ = request.prompt.split()
        if request.turn == 0:
            return after(chance.random() / 100, call("read_file", file_path="n.txt"))
        total = sum(map(int, numbers.split(",")))
        return after(chance.random() / 100, str(total + int(request.last[2:]) * (kind == "add")))

    plan = call("write_todos", todos=[{"content": "add", "status": "completed"}])
    server.brain = lead(plan, call("eval", code=FIRST), call("eval", code=SECOND), tasks=work)
    while kills < KILL_POINTS:
        server.requests.clear()
        command, allowed = ["run", "go"], 0
        for point in sorted(chance.sample(range(1, 380), 4)):
            process = project.start(*command)
            wait_for(lambda: len(server.requests) >= point)  # noqa: B023
            time.sleep(chance.random() / 200)
            process.send_signal(chance.choice([signal.SIGKILL] * 3 + [signal.SIGINT]))
            process.communicate()
            command, allowed, kills = ["resume"], allowed + 8, kills + 1
        assert project.cli("resume").stdout == f"{sum(range(190)) + 190 * 5}\n"
        asked = Counter((request.prompt, request.turn) for request in server.requests)
        assert len(asked) == 404
        assert asked.total() - len(asked) <= allowed
        assert project.json("show", "--json")["todos"] == [{"content": "add", "status": "completed"}]


@pytest.mark.slow
def test_ctrl_c_exits_130_and_a_run_cannot_be_resumed_twice_at_once(project, server):
    server.brain = lambda _: after(60, "late")
    running = project.start("run", "go")
    wait_for(lambda: server.requests)
    assert "another process" in project.cli("resume", code=2).stderr
    assert project.json("runs", "--json")[0]["status"] == "running"
    running.send_signal(signal.SIGINT)
    assert "deepagent resume" in running.communicate()[1]
    assert running.returncode == 130
    server.brain = lambda _: "in time"
    assert project.cli("resume").stdout == project.cli("resume").stdout == "in time\n"
    assert server.count == 2


@pytest.mark.slow
def test_identical_calls_stay_separate_samples_across_a_resume(project, server):
    numbers = iter(range(100))
    server.brain = lambda _: str(next(numbers))
    project.save_workflow("const all = []; while (all.length < 5) all.push(await task({description: 'same'})); all")
    project.cli("workflow", "job", "--max-tasks", 3, code=3)
    assert project.json("resume", "--max-tasks", 5) == ["0", "1", "2", "3", "4"]


@pytest.mark.slow
def test_a_resume_retries_passing_failures_and_lasting_ones_only_on_request(project, server):
    project.save_workflow(
        "await Promise.all(['ok', 'flaky', 'refused'].map((description) => task({description}).catch((error) => error.code)))"
    )
    server.brain = lambda request: {"ok": "ok", "flaky": http_error(400), "refused": Reply(stop="refused")}[
        request.prompt
    ]
    assert project.json("workflow", "job", code=3) == ["ok", "provider", "refused"]
    server.brain = lambda _: "mended"
    again = project.cli("resume", code=3)
    assert json.loads(again.stdout) == ["ok", "mended", "refused"]
    assert "--retry-failed" in again.stderr
    assert project.json("resume", "--retry-failed") == ["ok", "mended", "mended"]
    assert server.count == 5


def test_a_lead_that_answered_from_a_partial_result_answers_again_after_a_resume(project, server):
    script = call(
        "eval",
        code="const all = await Promise.all(['a', 'b'].map((description) => task({description}).catch(() => 'lost'))); all",
    )
    server.brain = lead(script, tasks=lambda request: http_error(400) if request.prompt == "b" else "A")
    assert '["A","lost"]' in project.cli("run", "go", code=3).stdout
    server.brain = lead(tasks=lambda _: "B")
    assert '["A","B"]' in project.cli("resume").stdout
    assert len(server.tasks) == 3


@pytest.mark.slow
def test_a_fixed_workflow_and_an_edited_prompt_keep_the_finished_work(project, server):
    start = (
        "const all = await Promise.all(['a', 'b'].map((description) => task({description, subagentType: 'worker'})));\n"
    )
    project.save_workflow(start + "all.jion()")
    assert "job.js, line 3" in project.cli("workflow", "job", code=3).stderr
    project.save_workflow(start + "all.join()")
    project.write("subagents/worker.yaml", "description: Works\nsystem_prompt: NEW")
    done = project.cli("resume")
    assert (done.stdout, server.count) == ("did a,did b\n", 2)
    assert "changed subagent worker, workflow job" in done.stderr


@pytest.mark.slow
def test_a_call_with_effects_never_runs_twice_and_one_in_doubt_says_so(project):
    project.write(
        "effects.py",
        "import time\ndef send(what: str, wait: int = 0):\n    with open('sent', 'a') as file:\n        file.write(what)\n    time.sleep(wait)\n    return what\n",
    )
    project.configure(tools={"send": {"python": "effects:send"}}, agent={"tools": ["send"]})
    project.save_workflow(
        "[await tools.send('a'), await tools.send({what: 'b', wait: 60}).catch((error) => error.message)]"
    )
    running, sent = project.start("workflow", "job"), project.root / "sent"
    wait_for(lambda: sent.exists() and sent.read_text() == "ab")
    running.kill()
    running.communicate()
    finished, doubtful = project.json("resume")
    assert (finished, sent.read_text()) == ("a", "ab")
    assert "may or may not have happened" in doubtful


@pytest.mark.parametrize(("key", "limit"), [("max_tasks", 10), ("max_tokens", 1000), ("max_cost", 1)])
@pytest.mark.slow
def test_a_limit_cannot_be_caught_keeps_what_is_in_flight_and_names_the_way_on(project, server, key, limit):
    project.configure(limits={key: limit, "concurrency": 4})
    project.configure_model(price={"input": 1000, "output": 0})
    project.save_workflow(
        "(await Promise.all([...Array(18).keys()].map((n) => task({description: `${n}`}).catch(() => 'caught')))).join()"
    )
    stopped = project.cli("workflow", "job", code=3)
    assert f"limits.{key}" in stopped.stderr
    assert (spent := server.count) == (9 if key == "max_tokens" else 10)
    project.cli("resume", code=3)
    assert server.count == spent
    command = re.search(r"go on with: deepagent (.*)", stopped.stderr)[1].split()
    assert project.cli(*command).stdout.strip() == ",".join(f"did {n}" for n in range(18))
    assert server.count == 18


@pytest.mark.parametrize(("dollars_each", "limit"), [(0.1, 1), (0.1, 0.8), (0.7, 2.1)])
def test_spending_exactly_max_cost_stops_the_run(project, server, dollars_each, limit):
    project.configure(limits={"max_cost": limit, "concurrency": 1})
    project.configure_model(price={"input": dollars_each * 10_000, "output": 0})
    project.save_workflow("for (;;) await task({description: 'x'})")
    outcome = project.outcome("workflow", "job")
    assert (outcome.status, outcome.totals.cost, server.count) == ("stopped", limit, round(limit / dollars_each))


@pytest.mark.parametrize("route", ["lead", "script", "subagent"])
@pytest.mark.slow
def test_approval_is_asked_on_every_route_and_never_assumed(project, server, route):
    project.configure(approve=["write_file"], workspace={"write": True})
    project.write("subagents/worker.yaml", "description: d\ntools: [write_file]")
    write = call("write_file", file_path="a.txt", content="x")
    first = {
        "lead": write,
        "script": call("eval", code="await tools.writeFile({file_path: 'a.txt', content: 'x'}).catch(String)"),
        "subagent": call("task", description="x", subagent_type="worker"),
    }
    server.brain = lead(first[route], tasks=lambda request: request.last if request.turn else write)

    async def decline(request):
        assert (request.tool, request.args["file_path"]) == ("write_file", "a.txt")
        return False

    assert "declined" in project.team().run("go", approver=decline).answer
    assert "--allow write_file" in project.cli("run", "go", code=3, stdin="y\n").stderr
    assert not (project.root / "a.txt").exists()
    assert project.cli("resume", "--allow", "write_file").stdout == "Wrote a.txt.\n"


@pytest.mark.slow
def test_other_tasks_go_on_while_one_waits_for_approval(project, server):
    project.configure(approve=["ls"], limits={"task_seconds": 3})
    server.brain = lambda request: call("ls") if request.prompt == "asks" and not request.turn else "ok"

    async def approve_late(_):
        await after(3.2, None)
        while server.count < 3:
            await after(0.01, None)
        return True

    script = "await Promise.all([task({description: 'asks'}), task({description: 'a'}).then(() => task({description: 'b'}))])"
    assert project.js(script, approver=approve_late) == ["ok", "ok"]
    assert "agents.yaml" in server.requests[-1].last
