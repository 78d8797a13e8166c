import base64
import os
import shutil
import signal
import threading
from collections import Counter

import pytest

from tests.project import Project, steps, wait_for, write
from tests.scripted import after, call
from tests.temporal import Temporal, free_port, start_worker

TASKS = int(os.environ.get("WORKER_TASKS", 60))
SUM = "(await Promise.all([...Array(%d).keys()].map((n) => task({description: `${n}`})))).reduce((a, b) => a + +b, 0)"


@pytest.fixture
def remote(project, temporal):
    temporal.serve(project)
    return project


def test_a_run_survives_a_killed_worker_and_a_restarted_server(project, server, temporal, tmp_path):
    server.brain = lambda request: after(0.2, request.prompt)
    project.save_workflow(SUM % TASKS)
    own = Temporal(tmp_path / "temporal.db")
    own.serve(project)
    with own:
        workers = [start_worker(project, "--concurrency", 4) for _ in range(3)]
        run = project.start("workflow", "job", "-q")
        wait_for(lambda: server.count > TASKS // 5, 100)
        workers[0].kill()
        wait_for(lambda: server.count > TASKS // 2, 100)
    with own:
        assert run.communicate(timeout=200)[0] == f"{sum(range(TASKS))}\n"
    assert server.count <= TASKS + 16


def test_a_killed_caller_picks_up_its_steps_and_sigterm_drains_a_worker(remote, server):
    server.brain = lambda request: after(1 + int(request.prompt) % 2 * 3, request.prompt)
    remote.save_workflow(SUM % 6)
    worker, run = start_worker(remote), remote.start("workflow", "job")
    wait_for(lambda: server.count == 6)
    run.kill()
    run.communicate()
    worker.terminate()
    start_worker(remote)
    assert remote.cli("resume").stdout == "15\n"
    assert (worker.wait(20), server.count) == (0, 6)


def test_without_a_worker_the_run_says_so_and_ctrl_c_cancels_remote_steps(remote, server):
    server.brain = lambda _: after(100, "0")
    remote.save_workflow(SUM % 3)
    run = remote.start("workflow", "job", "--quiet")
    assert "no worker" in run.stderr.readline()
    start_worker(remote)
    wait_for(lambda: server.in_flight == 3)
    run.send_signal(signal.SIGINT)
    assert run.wait(20) == 130
    wait_for(lambda: server.in_flight == 0, 15)
    server.brain = lambda request: request.prompt
    assert remote.cli("resume").stdout == "3\n"


def test_keys_and_tools_are_the_workers_own_and_its_files_must_match(remote, server, temporal, tmp_path):
    other = Project(tmp_path / "worker", server)
    other.configure(executor=remote.config["executor"], tools={"where": {"python": "own:where"}})
    other.configure_model(api_key_env="WORKER_KEY", price={"input": 1000, "output": 0})
    other.write("own.py", "def where():\n    return open('data.txt').read() + ' on the worker'")
    remote.configure(
        tools={"where": {"python": "absent:where"}}, approve=["where"], models={"private": {"model": "openai:x"}}
    )
    remote.write("subagents/worker.yaml", "description: d\ntools: [where]")
    remote.write("subagents/private.yaml", "description: d\nmodel: private")
    remote.write("data.txt", "new")
    other.write("data.txt", "old")
    server.brain = lambda request: request.last if request.turn else call("where")
    try:
        start_worker(other, env={"WORKER_KEY": "worker-secret"})
        remote.save_workflow("await task({description: 'x', subagentType: 'worker'})")
        assert "differ from the caller's" in remote.cli("workflow", "job", code=3).stderr
        other.write("data.txt", "new")
        assert "needs approval" in remote.cli("resume", code=3).stderr
        done = remote.cli("resume", "--allow", "where")
        assert done.stdout == "new on the worker\n"
        assert "$0.20" in done.stderr
        assert server.requests[0].headers["Authorization"] == "Bearer worker-secret"
        remote.save_workflow("await task({description: 'x', subagentType: 'private'})")
        assert 'names no model "private"' in remote.cli("workflow", "job", code=3).stderr
    finally:
        other.close()


def test_limits_and_the_cache_hold_and_oversized_payloads_are_refused(remote, server):
    noise = base64.b64encode(os.urandom(2_500_000)).decode()
    server.brain = lambda request: noise if request.prompt == "big" else request.prompt
    start_worker(remote)
    remote.save_workflow(SUM % 10)
    remote.cli("workflow", "job", "--max-tasks", 4, code=3)
    assert remote.cli("workflow", "job", "--cache").stdout == "45\n"
    assert set(Counter(request.prompt for request in server.requests).values()) == {1}
    remote.write("noise.txt", noise)
    messages = remote.js(
        "await Promise.all(['big', await tools.readFile('noise.txt')].map((description) => task({description}).catch((error) => error.message)))"
    )
    assert all("the limit through Temporal" in message for message in messages)


@pytest.mark.slow
def test_no_server_is_a_clear_error_and_without_the_key_temporal_is_not_imported(project):
    project.save_workflow(SUM % 1)
    project.server.brain = lambda _: "0"
    assert "temporalio" not in project.cli("workflow", "job", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    project.configure(executor={"temporal": {"address": f"127.0.0.1:{free_port()}"}})
    assert "cannot connect to Temporal" in project.cli("workflow", "job", code=3).stderr
    assert "cannot connect to Temporal" in project.cli("worker", code=3).stderr


@pytest.mark.parametrize("lost", ["caller", "worker"])
def test_a_remote_call_with_effects_runs_once_whoever_is_killed(remote, server, lost):
    remote.write(
        "effects.py",
        "import os, time\ndef send():\n    with open('sent', 'a') as file:\n        file.write('x')\n"
        "    while not os.path.exists('go'):\n        time.sleep(0.01)\n    return 'sent'\n",
    )
    remote.write(".gitignore", "sent\ngo\n")
    remote.configure(tools={"send": {"python": "effects:send"}})
    remote.write("subagents/worker.yaml", "description: d\ntools: [send]")
    remote.save_workflow("await task({description: 'x', subagentType: 'worker'})")
    server.brain = lambda request: request.last if request.turn else call("send")
    worker, run = start_worker(remote), remote.start("workflow", "job")
    wait_for((remote.root / "sent").exists)
    if lost == "caller":
        run.kill()
        run.communicate()
        remote.write("go", "")
        assert remote.cli("resume").stdout == "sent\n"
    else:
        wait_for((remote.root / "sent").read_text)
        worker.kill()
        start_worker(remote)
        assert "may or may not have happened" in run.communicate(timeout=100)[0]
    assert (remote.root / "sent").read_text() == "x"


def test_a_call_that_a_worker_refused_before_it_ran_starts_again_on_a_resume(remote, server, tmp_path):
    remote.write("own.py", "def now():\n    return 'ran'")
    remote.configure(tools={"now": {"python": "own:now"}})
    remote.write("subagents/worker.yaml", "description: d\ntools: [now]")
    remote.save_workflow("await task({description: 'x', subagentType: 'worker'})")
    remote.write("data.txt", "only here")
    (tmp_path / "stale").mkdir()
    swapped = threading.Event()

    async def brain(request):
        while not swapped.is_set():
            await after(0.01, None)
        return request.last if request.turn else call("now")

    server.brain = brain
    first, run = start_worker(remote), remote.start("workflow", "job")
    wait_for(lambda: server.requests)
    first.terminate()
    assert "finishing" in first.stderr.readline()
    stale = start_worker(remote, "--workspace", tmp_path / "stale")
    swapped.set()
    assert "differ from the caller's" in run.communicate(timeout=100)[1]
    stale.terminate()
    stale.wait(30)
    start_worker(remote)
    assert remote.cli("resume").stdout == "ran\n"


@pytest.mark.parametrize("writes", [False, True])
def test_commands_and_checks_run_on_a_workers_checkout_under_the_layer(editors, temporal, server, tmp_path, writes):
    temporal.serve(editors)
    editors.write("f", "disk\n")
    editors.configure(checks={"test": "grep -q worker f"}, sandbox={"env": ["WHERE"]}, workspace={"write": writes})
    editors.save_workflow("[await work('a', {check: 'test'}), (await tools.execute('cat f g')).output]")
    checkout = shutil.copytree(editors.root, tmp_path / "checkout")
    start_worker(editors, cwd=checkout, env={"WHERE": "worker"})
    server.brain = steps(a=[write("g", "layer\n"), "done", call("execute", command="echo $WHERE | cat - g >> f")])
    assert editors.json("workflow", "job") == ["done", "disk\nworker\nlayer\nlayer\n"]
    assert ((checkout / "f").read_text(), (checkout / "g").exists()) == ("disk\n", False)
    (checkout / "f").write_text("worker\n")
    assert "could pass on the wrong files" in editors.cli("workflow", "job", code=3).stderr
