"""`--batch`, through the real SDKs."""

import asyncio
import random
import signal
import subprocess
from collections import Counter
from contextlib import suppress

import pytest
from aiohttp import web

from tests.project import lead, wait_for
from tests.scripted import Reply, call, http_error

pytestmark = pytest.mark.parametrize("protocol", ["anthropic", "chat"])
JOB = (
    "await Promise.all([...Array(%d).keys()].map((n) => task({description: `item ${n}`}).catch((error) => error.code)))"
)
CREATING = ("POST /v1/messages/batches", "POST /v1/batches")


def two_turns(request):
    return f"did {request.prompt}" if request.turn else call("ls")


def sent(server):
    """How often each request was submitted."""
    return Counter(str(body) for batch in server.batches.all.values() for _, _, body in batch.lines)


def done(count):
    return [f"did item {n}" for n in range(count)]


@pytest.mark.slow
def test_tasks_of_two_turns_take_two_batches_at_half_price_with_no_slot_or_clock(project, server):
    project.configure_model(price={"input": 1, "output": 1})
    project.configure(limits={"concurrency": 2, "task_seconds": 0.3})
    server.brain = lead(call("eval", code=JOB % 50), tasks=two_turns)
    outcome = project.outcome("run", "go", batch=True)
    assert (outcome.answer.count("did item"), server.batches.sizes, server.batches.files) == (50, [50, 50], {})
    assert outcome.totals.cost == pytest.approx((2 + 100 / 2) * 110 / 1e6)
    assert [request.is_batched for request in server.lead] == [False, False]


@pytest.mark.slow
def test_the_responses_protocol_goes_through_a_batch_too(project, server, protocol):
    project.configure_model(**({"api": "responses"} if protocol == "chat" else {}))
    server.brain = lambda request: (
        Reply(calls=[("ls", {})], thinks=True) if not request.turn else f"did {request.prompt}"
    )
    assert project.js(JOB % 3, batch=True) == done(3)
    assert all("sealed" in str(each.body) or "signature" in str(each.body) for each in server.requests[3:])


@pytest.mark.slow
def test_ctrl_c_leaves_it_running_and_a_resume_collects_it(project, server):
    project.save_workflow(JOB % 5)
    server.batches.is_held = True
    process = project.start("workflow", "job", "--batch")
    wait_for(lambda: "0 of 5 done" in process.stderr.readline())
    process.send_signal(signal.SIGINT)
    assert "go on at the provider: 1" in process.communicate()[1]
    server.batches.is_held = False
    assert (project.json("resume"), server.batches.sizes) == (done(5), [5])


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", range(1, 8))
def test_a_kill_at_any_call_submits_nothing_twice(project, server, when, step):
    project.save_workflow(JOB % 4)
    server.brain, calls = two_turns, []
    # Somebody else's, which looks just like ours.
    body = {
        "model": "scripted",
        "max_tokens": 1,
        "messages": [{"role": "user", "content": [{"type": "text", "text": "other"}]}],
    }
    server.batches.add("msgbatch", [(f"other{n}", "/v1/messages", body | {"max_tokens": n + 1}) for n in range(4)])

    async def kill(route):
        calls.append(route)
        if len(calls) == step:
            process.kill()
            await asyncio.sleep(60)

    setattr(server.batches, when, kill)
    process = project.start("workflow", "job", "--batch")
    process.communicate()
    assert project.json("resume") == done(4)
    assert (set(sent(server).values()), len(sent(server)), server.batches.files) == ({1}, 12, {})
    assert project.json("runs", "--json")[0]["totals"]["tokens"] == 8 * 110


@pytest.mark.slow
def test_kills_at_random_times_submit_nothing_twice(project, server):
    project.save_workflow(JOB % 30)
    server.brain, chance = (
        lambda request: f"did {request.prompt}" if request.turn > 2 else call("glob", pattern=f"{request.turn}"),
        random.Random(1),
    )
    process = project.start("workflow", "job", "--batch")
    wait_for(lambda: server.batches.all)
    for _ in range(6):
        process.kill()
        process.communicate()
        process = project.start("resume")
        with suppress(subprocess.TimeoutExpired):
            process.wait(chance.uniform(0.8, 2))
    process.kill()
    process.communicate()
    assert project.json("resume") == done(30)
    assert (set(sent(server).values()), len(sent(server))) == ({1}, 120)


@pytest.mark.slow
def test_an_answer_that_is_lost_on_its_way_is_found_again(project, server):
    server.batches.after = lambda route: route in CREATING and http_error(502)
    assert (project.js(JOB % 3, batch=True), server.batches.sizes) == (done(3), [3])


@pytest.mark.slow
def test_where_it_cannot_be_known_the_run_stops_and_says_so(project, server):
    project.configure_model(api_key_env="KEY")
    project.save_workflow(JOB % 3)
    server.batches.after = lambda route: route in CREATING and process.kill()
    process = project.start("workflow", "job", "--batch", env={"KEY": "one"})
    process.communicate()
    server.batches.after = lambda _: None
    assert "cannot be known" in project.cli("resume", env={"KEY": "another"}, code=3).stderr
    assert server.batches.sizes == [3]
    assert project.json("resume", "--retry-failed", env={"KEY": "another"}) == done(3)


@pytest.mark.slow
def test_expired_and_failed_lines_go_again_and_a_refused_one_fails_alone(project, server):
    def first_time(text):
        return len(server.batches.all) == 1 and text

    server.batches.fate = lambda _, body: "item 0" in str(body) and first_time("expired")
    errors = {"item 1": lambda: first_time(500), "item 2": lambda: 400}
    server.brain = lambda request: (
        http_error(status) if (status := errors.get(request.prompt, bool)()) else f"did {request.prompt}"
    )
    assert project.js(JOB % 4, batch=True) == ["did item 0", "did item 1", "provider", "did item 3"]
    assert server.batches.sizes == [4, 2]


@pytest.mark.slow
def test_a_batch_that_somebody_cancelled_stops_the_run_until_a_resume(project, server):
    project.save_workflow(JOB % 3)
    server.batches.fate = lambda _, body: "item 0" in str(body) and "canceled"
    assert "was cancelled" in project.outcome("workflow", "job", batch=True).reason
    server.batches.fate = lambda *_: None
    assert (project.outcome("resume").answer, server.batches.sizes) == (done(3), [3, 1])


@pytest.mark.slow
def test_a_batch_that_is_too_large_is_split(project, server):
    server.batches.most_requests = 4
    assert project.js(JOB % 12, batch=True) == done(12)
    assert ([size for size in server.batches.sizes if size], server.batches.files) == ([3] * 4, {})


@pytest.mark.slow
def test_the_budget_covers_each_batch_before_it_goes_and_our_cap_fails_no_task(project, server):
    project.configure_model(price={"input": 0, "output": 100})
    project.configure(limits={"max_cost": 1})
    project.save_workflow(JOB % 30)

    def brain(request):
        cap = request.body.get("max_tokens")
        is_long = request.prompt == "item 0" and cap < 3000
        return (
            Reply("", stop="truncated", usage=(10, cap, 0))
            if is_long
            else Reply(f"did {request.prompt}", usage=(10, 1000, 0))
        )

    server.brain = brain
    outcome = project.outcome("workflow", "job", batch=True)
    assert (outcome.status, server.batches.sizes[0]) == ("stopped", 10)
    assert outcome.totals.cost <= 1.05
    assert project.json("resume", "--max-cost", 10) == done(30)
    assert server.count == 31


@pytest.mark.slow
@pytest.mark.parametrize("command", [["run", "go"], ["workflow", "job"]])
def test_a_model_with_no_batch_api_is_refused_before_anything_is_spent(project, server, command):
    project.save_workflow(JOB % 2)
    server.batches.before = lambda _: web.Response(status=404)
    assert "has no batch API" in project.cli(*command, "--batch", code=2).stderr
    assert "has no batch API" in project.cli(*command, "--batch", "--model", "local:any", code=2).stderr
    assert server.count == 0
