"""A limit is a limit, and all that a provider may bill is counted."""

import asyncio
import random
import re
import shlex
import signal

import pytest
from aiohttp import web

from tests.project import lead, model_entry, wait_for
from tests.scripted import Reply, Server, after, call, event_stream, http_error
from tests.temporal import start_worker

PRICE = {"input": 5, "output": 25}
CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def fan_out(number, text="''"):
    return f"(await Promise.all([...Array({number}).keys()].map((n) => task({{description: n + {text}}})))).length"


def cap_of(request):
    return next((request.body[key] for key in CAPS if key in request.body), None)


def way_on(done):
    return shlex.split(re.search(r"go on with: deepagent (.*)", done.stderr)[1])


class Biller:
    """Bills a token for every four bytes, and writes as much as it is told to, within the request's cap."""

    def __init__(self, output):
        self.output, self.bills = output, []

    def __call__(self, request):
        wanted = self.output()
        written = min(wanted, cap_of(request) or wanted)
        self.bills.append((request.size // 4 + written, (request.size // 4 * 5 + written * 25) / 1e6))
        return after(
            0.01, Reply("ok", usage=(request.size // 4, written, 0), stop="done" if written == wanted else "truncated")
        )


@pytest.mark.slow
def test_large_tasks_stop_at_the_limit_and_the_printed_command_finishes_them(project, server):
    project.configure_model(price=PRICE, context_tokens=200_000)
    project.save_workflow(fan_out(20, "'word '.repeat(112000)"))
    server.brain = biller = Biller(lambda: 3000)
    stopped = project.cli("workflow", "job", "--max-cost", 0.5, code=3)
    assert biller.bills == []
    assert "the next request takes about $0.7" in stopped.stderr
    assert project.cli(*way_on(stopped)).stdout == "20\n"


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize(("key", "limit"), [("max_cost", 3), ("max_tokens", 150_000)])
def test_a_run_ends_at_most_one_reply_past_its_limit(project, server, key, limit):
    chance = random.Random(3)
    project.configure(limits={key: limit})
    project.configure_model(price=PRICE, context_tokens=200_000)
    project.save_workflow(fan_out(200, "'x'.repeat(n * 7919 % 30000)"))
    server.brain = biller = Biller(lambda: chance.choice([10, 5000, 15_000]))
    outcome = project.outcome("workflow", "job")
    bills = [bill[key == "max_cost"] for bill in biller.bills]
    assert outcome.status == "stopped"
    assert limit * 0.9 < sum(bills) < limit + bills[-1]
    assert sum(bills) == pytest.approx(outcome.totals.cost if key == "max_cost" else outcome.totals.tokens)
    assert server.most_in_flight > 1


@pytest.mark.parametrize(
    ("protocol", "model"),
    [("anthropic", "anthropic:claude-sonnet-5-6"), ("responses", "openai:gpt-5.4"), ("chat", "openai:gpt-5.4")],
)
def test_the_default_budget_runs_32_short_tasks_at_once(project, server, model):
    project.configure_model(model=model)

    async def brain(_):
        async with asyncio.timeout(10):
            while server.count < 32:
                await asyncio.sleep(0.005)
        return "ok"

    server.brain = brain
    assert project.js(fan_out(32)) == 32
    assert {cap_of(request) for request in server.requests} == {16_000}


@pytest.mark.slow
def test_gemini_is_capped_too_and_its_thinking_is_counted(project):
    bodies = []

    async def gemini(request):
        bodies.append(await request.json())
        async with asyncio.timeout(20):
            while len(bodies) < 32:
                await asyncio.sleep(0.005)
        usage = {
            "promptTokenCount": 100,
            "candidatesTokenCount": 10,
            "thoughtsTokenCount": 890,
            "totalTokenCount": 1000,
        }
        candidate = {"content": {"role": "model", "parts": [{"text": "hi"}]}, "finishReason": "STOP"}
        return web.json_response({"candidates": [candidate], "usageMetadata": usage})

    async def main():
        app = web.Application()
        app.router.add_post("/{path:.*}", gemini)
        await (runner := web.AppRunner(app)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        address = f"http://127.0.0.1:{runner.addresses[0][1]}"
        project.configure(models={"main": {"model": "google_genai:gemini-flash-latest", "base_url": address}})
        project.save_workflow(fan_out(32))
        try:
            return await project.team().aworkflow("job")
        finally:
            await runner.cleanup()

    totals = asyncio.run(main()).totals
    assert (totals.tokens, totals.unpriced_tokens) == (32_000, 0)
    assert {body["generationConfig"]["maxOutputTokens"] for body in bodies} == {16_000}


def test_a_small_budget_serves_a_small_job(project, server):
    project.configure(limits={"max_cost": 0.02})
    project.configure_model(price=PRICE)
    assert project.js(fan_out(5)) == 5
    assert server.most_in_flight == 1


def test_a_free_server_and_the_lead_get_no_cap(project, server):
    project.js(fan_out(1))
    project.configure_model(price=PRICE)
    project.team().run("hi")
    assert [cap_of(request) for request in server.requests] == [None, None]


def test_a_reply_longer_than_our_cap_still_comes_whole(project, server):
    project.configure_model(price=PRICE, context_tokens=200_000)
    server.brain = biller = Biller(lambda: 20_000)
    project.save_workflow("[await task({description: 'a'}), await task({description: 'b'})]")
    outcome = project.outcome("workflow", "job")
    assert (outcome.answer, [cap_of(request) for request in server.requests]) == (
        ["ok", "ok"],
        [16_000, 64_000, 64_000],
    )
    assert outcome.totals.cost == pytest.approx(sum(cost for _, cost in biller.bills))


def test_a_server_that_refuses_our_cap_is_asked_without_it(project, server):
    project.configure_model(price=PRICE)
    server.brain = lambda request: http_error(400, "max_tokens is too large: at most 4096") if cap_of(request) else "ok"
    assert project.js(fan_out(3)) == 3


def test_a_model_that_bills_more_than_it_was_sent_slows_the_rest_down(project, server):
    project.configure(limits={"max_cost": 5})
    project.configure_model(price=PRICE, params={"max_tokens": 100})
    server.brain = lambda _: after(0.01, Reply("ok", usage=(100_000, 0, 0)))
    project.save_workflow("await task({description: 'first'});" + fan_out(50))
    assert project.outcome("workflow", "job").totals.cost <= 5.5


@pytest.mark.parametrize(
    ("model", "dollars"),
    [
        ("openai:gpt-5.4", 0.25),
        ("openai:openai/gpt-5.4", 0.25),
        ("openai:claude-opus-4-6", 0.5),
        ("anthropic:eu.anthropic.claude-sonnet-5-6", 0.22),
        ("openai:bedrock/global.anthropic.claude-sonnet-5-6", 0.2),
    ],
)
def test_a_listed_model_is_priced_by_name_at_any_address_and_says_so(project, server, model, dollars):
    project.configure(
        models={"main": model_entry(server.url, "anthropic" if model[0] == "a" else "chat") | {"model": model}}
    )
    server.brain = lambda _: Reply("ok", usage=(100_000, 0, 0))
    project.save_workflow(
        "import { room } from 'deepagent';\nawait task({description: 'x'}); (await room({subagent: 'worker'})).bytes"
    )
    said = []
    outcome = project.outcome("workflow", "job", on_event=lambda event: said.append(getattr(event, "text", "")))
    assert (outcome.totals.cost, outcome.answer) == (pytest.approx(dollars), 120_000)
    assert any("is priced as" in text for text in said)


def test_max_cost_with_an_unpriced_model_is_refused_before_anything_is_spent(project, server):
    project.configure(models={"spare": model_entry(server.url) | {"model": "openai:spare"}})
    project.configure_model(price=PRICE, fallback=["spare"])
    refused = project.cli("run", "hi", "--max-cost", 1, code=2).stderr
    assert "no price is known for openai:spare" in refused
    assert "price: {input: 0, output: 0}" in refused
    assert server.count == 0
    project.configure(models={"spare": model_entry(server.url) | {"price": {"input": 0, "output": 0}}})
    assert project.cli("run", "hi", "--max-cost", 1).stdout == "hi\n"


def test_the_printed_command_goes_on_beside_an_unpriced_model_and_keeps_what_was_allowed(project, server):
    project.configure(
        models={"free": model_entry(server.url)}, approve=["task"], limits={"max_cost": 0.5, "max_tasks": 8}
    )
    project.write("subagents/worker.yaml", "description: d\nmodel: free")
    project.configure_model(price=PRICE)
    server.brain = lambda _: Reply("ok", usage=(100, 8000, 0))
    project.save_workflow(fan_out(12))
    stopped = project.cli("workflow", "job", "--allow", "task", code=3)
    assert "openai:scripted has no known price" not in stopped.stderr
    assert project.cli(*way_on(stopped)).stdout == "12\n"


def chat_body(usage, finish="stop", **more):
    return web.json_response(
        {"choices": [{"message": {"content": "ok"}, "finish_reason": finish}], "usage": usage, **more}
    )


@pytest.mark.parametrize(
    ("params", "reply", "dollars"),
    [
        ({}, {"service_tier": "priority"}, 0.5),
        ({"service_tier": "flex"}, {}, 0.125),
        ({"service_tier": "priority"}, {"service_tier": "default"}, 0.25),
        ({}, {"usage": {"prompt_tokens": 100_000, "completion_tokens": 0, "total_tokens": 110_000}}, 0.4),
    ],
)
def test_tiers_and_hidden_thinking_are_priced_as_billed(project, server, params, reply, dollars):
    project.configure_model(model="openai:gpt-5.4", params=params)
    server.brain = lambda _: chat_body(**{"usage": {"prompt_tokens": 100_000, "completion_tokens": 0}} | reply)
    assert project.team().run("hi").totals.cost == pytest.approx(dollars)


@pytest.mark.parametrize("protocol", ["anthropic"])
def test_cache_writes_and_searches_cost_their_price(project, server):
    usage = {
        "input_tokens": 0,
        "output_tokens": 0,
        "cache_creation_input_tokens": 100_000,
        "cache_creation": {"ephemeral_1h_input_tokens": 50_000},
        "server_tool_use": {"web_search_requests": 3},
    }
    server.brain = lambda _: web.json_response(
        {"content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn", "usage": usage}
    )
    project.configure_model(model="anthropic:claude-sonnet-5-6")
    assert project.team().run("hi").totals.cost == pytest.approx(0.125 + 0.2 + 0.03)
    project.configure_model(price=PRICE)
    assert project.team().run("hi").totals.cost == pytest.approx(0.625)


def test_a_failed_reply_that_reports_usage_counts(project, server):
    project.configure(limits={"max_cost": 2, "retries": 0})
    project.configure_model(price=PRICE)
    server.brain = lambda _: chat_body({"prompt_tokens": 0, "completion_tokens": 12_000}, "error")
    project.save_workflow(fan_out(100))
    totals = project.outcome("workflow", "job").totals
    assert 2 <= server.count * 0.3 <= 2.3
    assert totals.cost == pytest.approx(server.count * 0.3, abs=0.02)


@pytest.mark.parametrize("limit", ["task_seconds", "request_seconds"])
@pytest.mark.slow
def test_a_request_that_is_given_up_on_counts_at_its_estimate(project, server, limit):
    project.configure(limits={"max_cost": 2, limit: 0.3, "retries": 0})
    project.configure_model(price=PRICE)
    project.js("await task({description: 'loads the client'}).catch(() => {})")
    server.requests.clear()
    server.brain = lambda _: after(60, "late")
    project.save_workflow(fan_out(100))
    totals = project.outcome("workflow", "job").totals
    assert len(server.requests) * 0.4 <= 2.4
    assert totals.estimated_cost >= len(server.requests) * 0.4


def test_a_broken_stream_counts_and_a_refusal_does_not(project, server):
    project.configure(limits={"retries": 2})
    project.configure_model(price=PRICE)
    replies = iter([http_error(500), event_stream([{"choices": [{"delta": {"content": "half"}}]}]), "ok"])
    server.brain = lambda _: next(replies)
    events = []
    project.team().run("hi", stream_text=True, on_event=events.append)
    assert [event.estimated for event in events if type(event).__name__ == "Replied"] == [True, False]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_requests_in_flight_at_a_stop_count_once(project, server, how):
    project.configure_model(price=PRICE)
    server.brain = lambda _: after(60, "late")
    project.save_workflow(fan_out(10))
    running = project.start("workflow", "job")
    wait_for(lambda: server.count == 10)
    running.send_signal(how)
    running.communicate()
    server.brain = lead()
    for _ in range(2):
        assert project.team().resume().totals.estimated_cost == pytest.approx(10 * 0.026, rel=0.05)


def test_tasks_that_fail_before_they_start_count_towards_max_tasks(project):
    project.configure(limits={"max_tasks": 50})
    project.save_workflow("for (;;) try { await task({subagentType: 'no' + 'body', description: 'x'}) } catch {}")
    outcome = project.outcome("workflow", "job")
    assert (outcome.status, outcome.totals.failed) == ("stopped", 50)
    assert "limits.max_tasks" in outcome.reason


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
def test_a_thousand_calls_in_one_reply_are_capped_in_number_and_size(project, server):
    project.configure_model(context_tokens=200_000)
    project.write("a.txt", "a line of text\n" * 2000)
    server.brain = lead(Reply(calls=[("read_file", {"file_path": "a.txt"})] * 1000, thinks=True), "end")
    assert project.team().run("go").answer == "end"
    _, second = server.requests
    assert len(second.results) == 100
    assert second.size < 300_000
    assert "make fewer calls at once" in second.results[-1]
    assert "at most 100 tool calls. Your other 900 were not run" in str(second.turns[-1])


def test_a_summary_that_was_stopped_goes_on_from_its_last_piece(project, server):
    project.configure_model(context_tokens=8000)
    project.write("a.txt", "".join(f"word{n} " for n in range(700)))
    reads = iter([Reply(calls=call("read_file", file_path="a.txt", limit=n + 1).calls) for n in range(5)])
    pieces = []

    def brain(request):
        if request.is_lead:
            reply = next(reads, Reply("end"))
            reply.usage = (100 if reply.text or len(server.lead) < 5 else 7000, 10, 0)
            return reply
        pieces.append(request.prompt)
        return http_error(401) if len(pieces) == 3 else f"summary {len(pieces)}"

    server.brain = brain
    assert project.outcome("run", "go").status == "stopped"
    assert project.team().resume().answer == "end"
    assert pieces[2] == pieces[3]
    assert len(pieces) == len(set(pieces)) + 1


def test_a_prompt_that_a_limit_refused_is_not_sent_with_the_next(project, server):
    project.configure_model(price=PRICE)
    server.brain = lambda request: Reply(request.last, usage=(100, 40_000, 0))
    refused = project.cli("chat", "--max-cost", 1, stdin="one\ntwo\n", code=3)
    assert "leave the chat, and go on with: deepagent resume" in refused.stderr
    project.cli("chat", "--continue", "--max-cost", 5, stdin="three\n")
    assert server.requests[-1].said == ["one", "three"]


def test_a_bare_resume_says_when_it_passes_over_a_newer_run(project, server):
    server.brain = lambda _: http_error(401)
    older = project.outcome("run", "the older one")
    server.brain = lead()
    project.team().run("the newer one")
    assert f'resuming {older.id} ("the older one"); 1 newer run passed over' in project.cli("resume", "-q").stderr


def test_a_fallback_of_the_same_name_is_not_cached(project, server):
    with Server(lambda _: "from the spare") as spare:
        project.configure(models={"spare": model_entry(spare.url)})
        project.configure_model(fallback=["spare"])
        server.brain = lambda _: http_error(401)
        assert project.js("await task({description: 'a'})") == "from the spare"
        server.brain = lambda _: "from the first"
        assert project.js("await task({description: 'a'})", cache=True) == "from the first"


def test_the_cache_tells_addresses_from_the_environment_apart(project, server, monkeypatch):
    project.configure(model="openai:scripted")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    with Server(lambda _: "from the other") as other:
        for address, answer in ((server.url, "did a"), (other.url, "from the other")):
            monkeypatch.setenv("OPENAI_BASE_URL", f"{address}/v1")
            assert project.js("await task({description: 'a'})", cache=True) == answer


def test_the_limit_holds_on_workers_through_billed_failures_and_a_dearer_fallback(project, server, temporal):
    temporal.serve(project)
    project.configure(
        limits={"max_cost": 3, "concurrency": 4},
        models={"dear": model_entry(server.url) | {"model": "openai:dear", "price": {"input": 0, "output": 50}}},
    )
    project.configure_model(price={"input": 0, "output": 10}, fallback=["dear"])
    bills = []

    def brain(request):
        is_dear = request.body["model"] == "dear"
        bills.append(0.4 if is_dear else 0.08)
        return chat_body({"prompt_tokens": 1, "completion_tokens": 8000}, "stop" if is_dear else "error")

    server.brain, server.probe_brain = brain, lambda _: Reply("ok", usage=(1, 0, 0))
    start_worker(project)
    project.save_workflow(fan_out(40))
    outcome = project.outcome("workflow", "job")
    assert outcome.status == "stopped"
    assert 0.4 in bills
    assert 3 <= sum(bills) <= 3.4
    assert outcome.totals.cost == pytest.approx(sum(bills))
