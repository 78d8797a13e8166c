import time

import pytest
from aiohttp import web

from tests.project import lead, model_entry
from tests.scripted import Reply, Server, after, call, event_stream, http_error
from tests.temporal import free_port

ALL = pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
FAN_OUT = "(await Promise.all([...Array(%d).keys()].map((n) => task({description: `${n}`})))).length"


@ALL
def test_a_config_address_gets_only_the_key_that_the_config_names(project, server):
    secrets = ["OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"]
    env = dict.fromkeys(secrets, "usual-secret") | dict.fromkeys(
        ["OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"], "X-Gateway: usual-secret"
    )
    project.cli("run", "hi", env=env)
    project.configure_model(api_key_env="MY_KEY")
    project.write(".env", "MY_KEY=named-secret\n")
    project.cli("run", "hi", env=env)
    keyless, keyed = (str(dict(request.headers)) for request in server.requests)
    assert "secret" not in keyless
    assert "named-secret" in keyed
    assert "usual-secret" not in keyed


@pytest.mark.parametrize(("provider", "path"), [("OPENAI", "/v1"), ("ANTHROPIC", "")])
def test_auto_takes_the_provider_whose_key_is_set_and_says_so(project, server, provider, path):
    project.configure(model="auto")
    done = project.cli("run", "hi", env={f"{provider}_API_KEY": "k", f"{provider}_BASE_URL": server.url + path})
    assert f"model: {provider.lower()}:" in done.stderr
    assert "unpriced" not in done.stderr


def test_a_missing_key_or_a_dead_server_is_one_clear_error(project):
    assert "export OPENAI_API_KEY" in project.cli("run", "hi", "--model", "openai:gpt-5.4", code=3).stderr
    project.configure_model(base_url=f"http://127.0.0.1:{free_port()}/v1")
    assert "seems to be down" in project.cli("run", "hi", code=3).stderr


@pytest.mark.parametrize(
    "error",
    [
        lambda: http_error(401, "bad key sk-hush-1234"),
        lambda: http_error(429, type="insufficient_quota"),
        lambda: http_error(500),
        lambda: http_error(400, "the key sk-hush-1234 is not valid"),
        lambda: http_error(403),
    ],
)
@pytest.mark.slow
def test_what_would_fail_every_task_stops_the_run_once_and_it_resumes(project, server, error):
    project.configure_model(api_key_env="MY_KEY")
    project.write(".env", "MY_KEY=sk-hush-1234")
    project.configure(limits={"concurrency": 8})
    project.save_workflow(FAN_OUT % 200)
    server.brain = server.probe_brain = lambda _: error()
    stopped = project.cli("workflow", "job", code=3)
    assert "0 failed" in stopped.stderr
    assert server.count + len(server.probes) < 30
    assert "sk-hush" not in stopped.stderr
    server.brain = lead()
    assert project.cli("resume").stdout == "200\n"
    assert not any(b"sk-hush" in path.read_bytes() for path in (project.root / ".deepagent").glob("runs.db*"))


@pytest.mark.parametrize("status", [400, 403, 500])
def test_one_request_that_a_provider_or_its_firewall_refuses_fails_alone(project, server, status):
    project.configure(limits={"concurrency": 1, "retries": 0})
    server.brain = lambda request: http_error(status) if "DROP" in request.prompt else "ok"
    script = (
        "await Promise.all(['DROP TABLE', 'b'].map((description) => task({description}).catch((error) => error.code)))"
    )
    assert project.js(script) == ["provider", "ok"]
    assert len(server.probes) == 1


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.slow
def test_a_model_that_never_answers_stops_the_run_though_its_neighbour_works(project, server, status):
    project.configure(models={"other": model_entry(server.url) | {"model": "openai:other"}})
    project.write("subagents/worker.yaml", "description: d\nmodel: other")
    server.brain = server.probe_brain = lambda request: (
        after(0.05, http_error(status)) if request.body["model"] == "other" else "ok"
    )
    project.save_workflow("""await Promise.all([...Array(200).keys()].map((n) =>
        task({description: `${n}`, subagentType: n % 2 ? "worker" : "general-purpose"})))""")
    outcome = project.outcome("workflow", "job")
    assert (outcome.status, outcome.totals.failed) == ("stopped", 0)
    assert "openai:other" in outcome.reason


def test_a_model_that_takes_no_tools_stops_the_run_once(project, server):
    server.brain = server.probe_brain = lambda request: http_error(400, "no tool support") if request.tools else "ok"
    project.save_workflow(FAN_OUT % 200)
    outcome = project.outcome("workflow", "job")
    assert (outcome.status, outcome.totals.failed) == ("stopped", 0)
    assert "no tool support" in outcome.reason


@pytest.mark.slow
def test_a_provider_that_admits_few_at_a_time_loses_no_task(project, server):
    project.configure(limits={"retries": 0, "task_seconds": 3})
    admitted = []

    async def brain(_):
        if len(admitted) >= 4:
            return http_error(429, headers={"retry-after": "3"})
        admitted.append(1)
        reply = await after(0.03, "ok")
        admitted.pop()
        return reply

    server.brain = brain
    assert project.js(FAN_OUT % 200) == 200
    assert server.count < 300


def test_when_a_spent_allowance_is_back_requests_go_in_parallel_again_at_once(project, server):
    project.configure(limits={"concurrency": 8, "task_seconds": 20})

    async def brain(_):
        if 8 < server.count <= 16:
            return http_error(429, headers={"retry-after-ms": "200"})
        if server.count > 17:
            while server.count < 24:
                await after(0.01, None)
        return "ok"

    server.brain = brain
    assert project.js(f"{FAN_OUT % 8}; {FAN_OUT % 8}") == 8
    assert server.count == 24


def test_retry_after_is_honoured_and_the_sdk_adds_no_retries(project, server):
    times = []
    server.brain = lambda _: (
        times.append(time.monotonic())
        or (http_error(429, headers={"retry-after-ms": "900"}) if len(times) == 1 else "ok")
    )
    project.team().run("hi")
    assert len(times) == 2
    assert times[1] - times[0] >= 0.9


@pytest.mark.slow
def test_a_fallback_takes_over_and_its_answers_are_not_cached_as_the_first_models(project, server):
    with Server(lambda _: "from the spare") as spare:
        project.configure(models={"spare": model_entry(spare.url, "anthropic")})
        project.configure_model(fallback=["spare"])
        server.brain = lambda _: http_error(401)
        assert project.js("[await task({description: 'a'}), await task({description: 'b'})]") == ["from the spare"] * 2
        assert server.count == 1
        server.brain = lambda _: "from the first"
        assert project.js("await task({description: 'a'})", cache=True) == "from the first"


@ALL
def test_streamed_replies_come_whole_with_their_calls_and_usage(project, server):
    server.brain = lead(Reply("Looking.", [("eval", {"code": "1"}), ("eval", {"code": "2"})]), "All done.")
    events = []
    outcome = project.team().run("hi", stream_text=True, on_event=events.append)
    assert [event.text for event in events if type(event).__name__ == "TextStreamed"] == [
        "Look",
        "ing.",
        "All ",
        "done.",
    ]
    assert (server.lead[-1].results, outcome.totals.tokens) == (["1", "2"], 220)


@pytest.mark.parametrize("protocol", ["anthropic"])
def test_an_error_or_a_break_in_mid_stream_is_retried_not_taken_for_an_answer(project, server):
    project.configure(limits={"retries": 3})
    begun = [{"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "half"}}]
    replies = iter(
        [event_stream([*begun, {"type": "error", "error": {"type": "overloaded_error"}}]), event_stream(begun), "whole"]
    )
    server.brain = lambda _: next(replies)
    assert project.team().run("hi", stream_text=True).answer == "whole"


def test_the_quirks_of_local_servers_are_evened_out(project, server):
    as_object = {"id": "", "function": {"name": "eval", "arguments": {"code": "3"}}}
    server.brain = lead(
        Reply(calls=[("eval", {"code": "1"}, "same"), ("eval", {"code": "2"}, "same")], usage=None),
        web.json_response({"choices": [{"message": {"tool_calls": [as_object]}, "finish_reason": "stop"}]}),
        Reply(calls=[("eval", '{"code": ', "same"), ("evl", {}, "")], usage=None),
        Reply("end", usage=None),
    )
    outcome = project.team().run("hi")
    one, two, three, broken, unknown = server.lead[-1].results
    assert (one, two, three) == ("1", "2", "3")
    assert "not a JSON object" in broken
    assert 'did you mean "eval"' in unknown
    assert outcome.totals.tokens > 1000, "usage is estimated, so that budgets still hold"


@pytest.mark.parametrize("protocol", ["responses"])
def test_a_reply_that_used_its_whole_token_limit_is_cut_off_whatever_its_status(project, server):
    project.configure_model(params={"max_output_tokens": 50})
    server.brain = lambda request: Reply("text", usage=(100, int(request.prompt), 0))
    script = "await Promise.all(['49', '50'].map((description) => task({description}).catch((error) => error.code)))"
    assert project.js(script) == ["text", "truncated"]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("word", ["word ", "हिंदी ", "한국어 "])
def test_an_answer_to_a_prompt_that_ollama_cut_in_silence_does_not_pass(project, server, word, streams):
    server.brain = lambda request: Reply(
        "ok", usage=(min(4096, len(request.prompt.split())), 1, 0), fingerprint="fp_ollama"
    )
    project.configure(subagents=False, interpreter=False, agent={"todos": False})
    assert project.outcome("run", word * 4000, stream_text=streams).answer == "ok"
    cut = project.outcome("run", word * 5000, stream_text=streams)
    assert (cut.status, cut.answer) == ("stopped", None)
    assert "OLLAMA_CONTEXT_LENGTH" in cut.reason


@ALL
def test_signed_reasoning_goes_back_with_calls_whose_ids_were_replaced(project, server, protocol):
    first = Reply(calls=[("eval", {"code": code}, "functions.eval:0") for code in "12"], thinks=True)
    server.brain = lead(first, "end")
    assert project.team().run("hi").answer == "end"
    assert server.lead[-1].results == ["1", "2"]
    assert "sealed" in str(server.lead[-1].body)


@ALL
def test_requests_only_grow_at_the_end_and_cached_tokens_cost_their_price(project, server, protocol):
    project.configure_model(price={"input": 10, "output": 100, "cached_input": 1})
    server.brain = lead(Reply(calls=call("ls").calls, usage=(1000, 10, 0)), Reply("ok", usage=(1000, 10, 900)))
    assert project.team().run("hi").totals.cost == pytest.approx(0.011 + 0.0029)
    first, second = server.requests
    assert (second.turns[: len(first.turns)], second.body["tools"]) == (first.turns, first.body["tools"])
    if protocol == "anthropic":
        assert "cache_control" in second.body["system"][-1]
        assert "cache_control" in second.body["messages"][-1]["content"][-1]
