"""The contract of task(), on every wire protocol and both executors."""

import pytest

from tests.project import lead
from tests.scripted import Reply, after, call, http_error, submit
from tests.temporal import start_worker

HELPERS = """
const count = {type: "object", properties: {n: {type: "integer"}}, required: ["n"]};
const attempt = (description, more) => task({description, subagentType: "worker", ...more})
  .catch((error) => ({code: error.code, message: error.message, isError: error instanceof Error}));
"""


@pytest.fixture(params=["chat", "responses", "anthropic", "temporal"])
def route(request):
    return request.param


@pytest.fixture
def protocol(route):
    return "chat" if route == "temporal" else route


@pytest.fixture
def js(project, route, request):
    def run(code):
        if route == "temporal":
            request.getfixturevalue("temporal").serve(project)
            start_worker(project)
        return project.js(HELPERS + code)

    return run


def test_results_are_text_or_values_that_fit_the_schema(project, server, js):
    project.write("subagents/typed.yaml", "description: d\nresponse_schema: {type: array, items: {type: integer}}")
    project.write("a.txt", "seven")
    replies = {
        "text": [Reply("plain words")],
        "last text": [Reply("the finding", [("ls", {})]), Reply("")],
        "tool": [call("read_file", file_path="a.txt"), submit(n=7)],
        "json text": [Reply('Here:\n```json\n{"n": 2}\n```')],
        "wrapped": [submit(value=[{"n": 1}])],
        "default schema": [submit(value=[1, 2])],
        "repaired": [submit(n="x"), Reply("not json"), submit(n=3)],
        "beside a call": [Reply(calls=[("ls", {}), ("submit_result", {"n": 4})])],
    }
    server.brain = lambda request: replies[request.prompt][request.turn]
    assert js("""await Promise.all([
        attempt("text"), attempt("last text"), attempt("tool", {responseSchema: count}),
        attempt("json text", {responseSchema: count}),
        attempt("wrapped", {responseSchema: {type: "array", items: {$ref: "#/$defs/c"}, $defs: {c: count}}}),
        attempt("default schema", {subagentType: "typed"}),
        attempt("repaired", {responseSchema: count}), attempt("beside a call", {responseSchema: count})])
    """) == ["plain words", "the finding", {"n": 7}, {"n": 2}, [{"n": 1}], [1, 2], {"n": 3}, {"n": 4}]
    seen = {request.prompt: request for request in server.requests}
    assert seen["tool"].results == ["1\tseven"]
    assert seen["tool"].tools["submit_result"]["required"] == ["n"]
    assert seen["wrapped"].tools["submit_result"]["properties"]["value"]["items"] == {
        "$ref": "#/properties/value/$defs/c"
    }
    assert '"x" is not of type "integer"' in seen["repaired"].results[0]


def test_every_failure_rejects_with_its_code_and_spares_its_siblings(project, server, js):
    project.configure(limits={"max_turns": 4, "task_seconds": 3})
    project.write("subagents/worker.yaml", "description: d\ntools: [ls, write_file]")
    replies = {
        "fine": lambda: "fine",
        "wrong": lambda: submit(n="x"),
        "empty": lambda: Reply(""),
        "cut": lambda: Reply("half", [("write_file", {"file_path": "cut.txt", "content": "x"})], "truncated"),
        "refuse": lambda: Reply("no", stop="refused"),
        "loop": lambda: call("ls"),
        "slow": lambda: after(60, "late"),
        "bad request": lambda: http_error(400, "that is malformed"),
        "breaks the server": lambda: http_error(500, "kaput"),
    }
    server.brain = lambda request: replies.get(request.prompt, lambda: "ok")()
    fine, written, *failures = js("""const results = await Promise.all([
        attempt("x", {subagentType: "wro" + "ker"}), attempt(""), attempt("x", {subagent_type: "worker"}),
        attempt("x", {responseSchema: {type: "strng"}}), attempt("x", {responseSchema: {$ref: "other.json"}}),
        attempt("wrong", {responseSchema: count}), attempt("empty"), attempt("cut"), attempt("refuse"), attempt("loop"),
        attempt("slow"), attempt("bad request"), attempt("breaks the server"), attempt("fine")]);
        [results.pop(), await tools.glob("cut.txt"), ...results]""")
    assert (fine, written) == ("fine", [])
    assert [failure["code"] for failure in failures] == [
        *("unknown_subagent", "invalid_arguments", "invalid_arguments", "invalid_arguments", "invalid_arguments"),
        *("invalid_result", "invalid_result", "truncated", "refused", "max_turns", "timeout", "provider", "provider"),
    ]
    assert all(failure["isError"] for failure in failures)
    assert 'did you mean "worker"' in failures[0]["message"]
    assert "that is malformed" in failures[-2]["message"]
    prompts = [request.prompt for request in server.requests]
    assert (prompts.count("wrong"), prompts.count("loop"), prompts.count("bad request")) == (3, 4, 1)


@pytest.mark.slow
def test_tasks_run_in_parallel_up_to_the_limit_and_queueing_is_not_their_time(project, server, js):
    project.configure(limits={"concurrency": 4, "task_seconds": 3})
    server.brain = lambda request: after(0.5, request.prompt)
    assert js("await Promise.all([...Array(28).keys()].map((n) => attempt(`${n}`)))") == [str(n) for n in range(28)]
    assert server.most_in_flight == 4


def test_a_subagent_sees_only_its_prompt_and_the_description_as_text(project, server, js):
    server.brain = lead()
    assert js('await attempt("{{ 7 * 7 }} {% raw %} ${x} 한국어")') == "did {{ 7 * 7 }} {% raw %} ${x} 한국어"
    (request,) = server.requests
    assert (request.system, len(request.turns)) == ("WORKER", 2)
    assert list(request.tools) == ["ls", "read_file", "glob", "grep"]


def test_virtual_files_pass_between_script_and_tasks(project, server, js):
    project.write("subagents/worker.yaml", "description: d\ntools: read_file, write_file")
    steps = [
        lambda _: call("read_file", file_path="in.txt"),
        lambda request: call("write_file", file_path="out.txt", content=request.last),
        lambda _: "ok",
    ]
    server.brain = lambda request: steps[request.turn](request)
    assert (
        js(
            'await tools.writeFile({filePath: "in.txt", content: "hi"}); await attempt("copy"); await tools.readFile("out.txt")'
        )
        == "1\thi"
    )
    assert not (project.root / "out.txt").exists()
