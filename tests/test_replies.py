"""What counts as an answer, and what is taken as plainly meant."""

import json
import random

import pytest
from aiohttp import web

from deepagent_platform.agents.written_calls import is_a_written_call
from deepagent_platform.config.result_schema import as_meant, validator
from tests.project import lead
from tests.scripted import Reply, call, event_stream, http_error, submit

FINDINGS = {
    "type": "object",
    "properties": {
        "findings": {"type": "array", "items": {"type": "object", "properties": {"line": {"type": "integer"}}}},
        "note": {"type": "string"},
    },
    "required": ["findings"],
}
WRITTEN_CALLS = [
    "<function=read_file>\n<parameter=file_path>\na.txt\n</parameter>\n</function>",
    'Let me look.\n<tool_call>\n{"name": "read_file", "arguments": {"file_path": "a.txt"}}\n</tool_call>',
    "<tool_call>read_file\n<arg_key>file_path</arg_key><arg_value>a.txt</arg_value></tool_call>",
    '<function_calls>\n<invoke name="read_file">',
    '[TOOL_CALLS]read_file[ARGS]{"file_path": "a.txt"}',
    '<|python_tag|>{"name": "read_file", "parameters": {}}',
    "<\uff5ctool\u2581calls\u2581begin\uff5c>read_file",
    '<|channel|>commentary to=functions.read_file {"file_path": "a.txt"}',
    '{"name": "read_file", "arguments": {"file_path": "a.txt"}}',
    '```json\n{"name": "read_file", "parameters": {"file_path": "a.txt"}}\n```',
    'I will read it.\n{"name": "read_file", "arguments": {"file_path": "a.txt"}}',
    'I will read it.\n```json\n{"name": "read_file", "arguments": {"file_path": "a.txt"}}\n```',
    "I will read it.\n```\n<function=read_file><parameter=file_path>a.txt</parameter></function>\n```",
    'Thought: I need it.\nAction: read_file\nAction Input: {"file_path": "a.txt"}',
    '```js\nawait tools.readFile({file_path: "a.txt"})\n```',
    '[read_file(file_path="a.txt")]',
    '```tool_code\nprint(default_api.read_file(file_path="a.txt"))\n```',
]
ANSWERS = [
    "Qwen writes `<function=read_file><parameter=x>` for a call.",
    'The format is:\n```\n<tool_call>{"name": "read_file", "arguments": {}}</tool_call>\n```\nThe server parses it.',
    "Here is your script:\n```js\nawait task({description: 'x'})\n```",
    '{"name": "Ada", "arguments": ["first"]}',
    '{"quote": "<function=read_file><parameter=x>"}',
    "The parser looks for a <tool_call> tag.",
    "read_file(path) returns the text.",
]


def typed_task(project, server, schema, *replies):
    server.brain = lambda request: replies[min(request.turn, len(replies) - 1)]
    options = json.dumps({"description": "x", "subagentType": "worker", "responseSchema": schema})
    return project.js(f"await task({options}).catch((error) => error.code)")


@pytest.mark.parametrize("thought", ["<think>{}</think>", "{}\n</think>\n", "[THINK]{}[/THINK]"])
def test_a_draft_in_the_thoughts_is_not_the_result(project, server, thought):
    text = thought.format('Perhaps\n```json\n{"findings": [{"line": 1}]}\n```') + '{"findings": []}'
    assert typed_task(project, server, FINDINGS, text) == {"findings": []}


def test_thoughts_alone_are_no_answer(project, server):
    server.brain = lambda _: "<think>The answer may be 7"
    assert project.outcome("run", "go").status == "stopped"


@pytest.mark.parametrize("text", WRITTEN_CALLS)
def test_a_call_written_as_text_is_told(text):
    assert is_a_written_call(text, {"read_file", "eval"})


@pytest.mark.parametrize("text", ANSWERS)
def test_an_answer_about_calls_is_no_call(text):
    assert not is_a_written_call(text, {"read_file", "eval"})


def test_a_call_written_as_text_is_repaired(project, server):
    project.write("a.txt", "content")
    server.brain = lead(WRITTEN_CALLS[0], call("read_file", file_path="a.txt"))
    assert "content" in project.team().run("go").answer
    assert "written as text" in server.requests[1].last


@pytest.mark.parametrize("schema", [None, {"type": "string"}, {"type": "object"}])
@pytest.mark.parametrize("then", [WRITTEN_CALLS[8], ""])
def test_a_call_written_as_text_never_becomes_a_result(project, server, schema, then):
    assert typed_task(project, server, schema, WRITTEN_CALLS[8], then) == "invalid_result"


def test_json_and_numbers_in_quotes_are_decoded_where_the_schema_takes_no_text(project, server):
    reply = submit(findings='[{"line": "12"}]', note="[1]")
    assert typed_task(project, server, FINDINGS, reply) == {"findings": [{"line": 12}], "note": "[1]"}
    assert server.count == 1


@pytest.mark.parametrize("findings", ['[{"line": "twelve"}]', "none", '{"line": 1}', "[" * 5000 + "]" * 5000])
def test_a_text_that_does_not_fit_when_decoded_still_fails(project, server, findings):
    assert typed_task(project, server, FINDINGS, submit(findings=findings)) == "invalid_result"


def test_a_tools_arguments_in_quotes_are_decoded(project, server):
    project.write("a.txt", "one\ntwo\n")
    server.brain = lead(call("read_file", file_path="a.txt", limit="1"))
    assert project.team().run("go").answer.startswith("1\tone\n[")


def test_any_value_comes_back_from_any_quoting():
    def build(chance, depth):
        """A schema, a value that fits it, and that value with some parts in quotes."""
        kind = chance.choice(["string", "integer", "boolean", "enum", *["array", "object", "optional"] * depth])
        if kind == "string":
            return {"type": "string"}, *[chance.choice(["12", "[]", "true", "é"])] * 2
        if kind in ("integer", "boolean", "enum"):
            value = chance.random() < 0.5 if kind == "boolean" else chance.randrange(3)
            schema, given = {"enum": [0, 1, 2]} if kind == "enum" else {"type": kind}, value
        else:
            inner, value, given = build(chance, depth - 1)
            if kind == "optional":
                return {"anyOf": [{"type": "null"}, inner]}, value, given
            if kind == "array":
                schema, value, given = {"type": "array", "items": inner}, [value], [given]
            else:
                schema, value, given = {"type": "object", "properties": {"0": inner}}, {"0": value}, {"0": given}
        return schema, value, json.dumps(given) if chance.random() < 0.5 else given

    for seed in range(500):
        schema, value, given = build(random.Random(seed), 2)
        assert as_meant(validator(schema), given) == value, (schema, given)


def test_an_agent_that_repeats_a_call_is_told_so(project, server):
    server.brain = lambda request: "Stopped." if "3 times" in request.last else call("ls")
    assert (project.team().run("go").answer, server.count) == ("Stopped.", 4)


def test_a_call_whose_result_changes_is_no_repeat(project, server):
    writes = [Reply(calls=[("write_file", {"file_path": f"{n}.txt", "content": "x"})]) for n in range(4)]
    server.brain = lead(*(reply for write in writes for reply in (write, call("ls"))))
    project.team().run("go")
    assert not any("same result" in request.last for request in server.requests)


@pytest.mark.parametrize(
    ("protocol", "stop", "said"),
    [
        ("anthropic", "pause_turn", "pause_turn"),
        ("anthropic", "model_context_window_exceeded", "cut off"),
        ("chat", "model_length", "cut off"),
        ("chat", "something_new", "something_new"),
        ("responses", "something_new", "something_new"),
        ("gemini", "OTHER", "other"),
        ("gemini", "RECITATION", "recitation"),
    ],
)
def test_only_a_known_good_stop_is_an_answer(project, server, stop, said):
    server.brain = lambda _: Reply("Half an ans", stop=stop)
    outcome = project.outcome("run", "go")
    assert (outcome.status, outcome.answer, said in outcome.reason) == ("stopped", None, True)


@pytest.mark.parametrize("protocol", ["anthropic"])
def test_a_refusal_shows_the_providers_cause(project, server):
    details = {"type": "refusal", "category": "cyber", "explanation": "It looks like an exploit."}
    server.brain = lambda _: web.json_response({"content": [], "stop_reason": "refusal", "stop_details": details})
    assert "cyber: It looks like an exploit." in project.outcome("run", "go").reason


@pytest.mark.parametrize(
    ("protocol", "failure"),
    [
        ("chat", lambda: http_error(400, "Failed to call a function.", code="tool_use_failed")),
        ("gemini", lambda: Reply(stop="MALFORMED_FUNCTION_CALL")),
    ],
)
def test_a_call_that_the_server_could_not_read_is_repaired(project, server, failure):
    server.brain = lambda request: "Done." if "could not be read" in request.last else failure()
    assert project.team().run("go").answer == "Done."


def test_streamed_content_may_be_a_list_of_parts(project, server):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    deltas = [{"content": [thinking]}, {"content": [{"type": "text", "text": "An "}]}, {"content": "answer."}]
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas] + [{"choices": [{"finish_reason": "stop"}]}]
    server.brain = lambda _: event_stream(chunks)
    assert project.cli("chat", stdin="go\n").stdout == "An answer.\n"
