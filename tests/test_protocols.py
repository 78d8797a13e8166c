"""What each provider must be sent, and what its errors mean."""

import json
import sys

import pytest
from aiohttp import web
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from tests.project import REPOSITORY, lead
from tests.scripted import Reply, call, event_stream, http_error, submit

EVERY_PROTOCOL = pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic", "gemini"])
LS = {"id": "call1", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
THOUGHTFUL_CALL = Reply(calls=[("ls", {})], thinks=True)


def sent_back(server):
    return server.requests[1].body["messages"][2]


def thinking_in(request):
    return json.dumps(request.body).count("signature")


@pytest.mark.parametrize("protocol", ["anthropic"])
def test_claude_gets_its_thinking_back_until_the_prompt_changes(project, server):
    server.brain = lambda request: http_error(401) if request.turn else THOUGHTFUL_CALL
    stopped = project.outcome("run", "go")
    project.configure(agent={"system_prompt": "LEAD, edited"})
    server.brain = lambda _: "Done."
    assert project.team().resume(stopped.id).answer == "Done."
    assert [*map(thinking_in, server.requests)] == [0, 1, 0]


@pytest.mark.parametrize("protocol", ["anthropic"])
def test_thinking_that_the_provider_no_longer_takes_is_left_out_from_then_on(project, server):
    def brain(request):
        if thinking_in(request):
            return http_error(400, "Invalid `signature` in `thinking` block")
        return [THOUGHTFUL_CALL, call("glob", pattern="*"), "Done."][request.turn]

    server.brain = brain
    assert project.team().run("go").answer == "Done."
    assert [*map(thinking_in, server.requests)] == [0, 1, 0, 0]


@EVERY_PROTOCOL
def test_a_reply_of_only_thinking_does_not_spoil_the_conversation(project, server):
    server.brain = lead(Reply(thinks=True), THOUGHTFUL_CALL, "Done.")
    assert project.team().run("go").answer == "Done."


def test_open_todos_ride_on_a_tools_result(project, server):
    todos = call("write_todos", todos=[{"content": "the open one", "status": "pending"}])
    server.brain = lead(todos, *(call("glob", pattern=str(n)) for n in range(8)), "Done.", "Done.")
    project.team().run("go")
    assert any("Open todos" in result for result in server.requests[-1].results)


def test_empty_reasoning_goes_back(project, server):
    message = {"content": "", "reasoning_content": "", "tool_calls": [LS]}
    server.brain = lead(web.json_response({"choices": [{"message": message, "finish_reason": "tool_calls"}]}))
    project.team().run("go")
    assert sent_back(server)["reasoning_content"] == ""


def test_streamed_reasoning_details_go_back_whole(project, server):
    pieces = [{"text": "Let me "}, {"text": "see."}, {"signature": "signed"}]
    deltas = [{"reasoning_details": [{"type": "reasoning.text", "index": 0} | piece]} for piece in pieces]
    chunks = [{"choices": [{"delta": delta}]} for delta in (*deltas, {"tool_calls": [LS]})]
    server.brain = lead(event_stream([*chunks, {"choices": [{"finish_reason": "tool_calls"}]}]))
    project.team().run("go", stream_text=True)
    whole = {"type": "reasoning.text", "index": 0, "text": "Let me see.", "signature": "signed"}
    assert sent_back(server)["reasoning_details"] == [whole]


@pytest.mark.parametrize("protocol", ["responses"])
def test_a_messages_phase_goes_back(project, server):
    content = [{"type": "output_text", "text": "Looking."}]
    message = {"type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary", "content": content}
    ls = {"type": "function_call", "call_id": "call1", "name": "ls", "arguments": "{}"}
    server.brain = lead(web.json_response({"status": "completed", "output": [message, ls]}))
    project.team().run("go")
    assert server.requests[1].body["input"][2]["phase"] == "commentary"


@pytest.mark.parametrize("protocol", ["gemini"])
def test_gemini_gets_schemas_as_they_are_and_no_temperature(project, server):
    schema = {"type": "object", "properties": {"stars": {"type": "integer", "enum": [1, 2]}}}
    project.save_workflow(f"await task({{description: 'x', responseSchema: {json.dumps(schema)}}})")
    server.brain = lead(call("run_workflow", name="job", args={}), tasks=lambda _: submit(stars=2))
    assert "stars" in project.team().run("go").answer
    assert server.lead[0].tools["run_workflow"]["properties"]["args"] == {"type": "object"}
    assert server.tasks[0].tools["submit_result"] == schema
    assert "temperature" not in server.lead[0].body.get("generationConfig", {})


def test_auto_takes_geminis_other_key(project):
    project.configure(model="auto")
    assert "google_genai:" in project.cli("render", "lead", env={"GEMINI_API_KEY": "k"}).stdout


def google_error(code, status, message, **detail):
    return web.json_response(
        {"error": {"code": code, "status": status, "message": message, "details": [detail]}}, status=code
    )


@pytest.mark.parametrize("protocol", ["gemini"])
def test_geminis_rate_limit_is_waited_for(project, server):
    quota = "You exceeded your current quota, please check your plan and billing details."
    server.brain = lambda _: (
        google_error(429, "RESOURCE_EXHAUSTED", quota, retryDelay="0s") if server.count < 4 else "ok"
    )
    assert (project.team().run("go").answer, server.count) == ("ok", 4)


@pytest.mark.parametrize("protocol", ["gemini"])
def test_geminis_bad_key_stops_the_run_at_once(project, server):
    server.brain = lambda _: google_error(400, "INVALID_ARGUMENT", "API key not valid.", reason="API_KEY_INVALID")
    assert "check the key" in project.outcome("run", "go").reason
    assert (server.count, server.probes) == (1, [])


@pytest.mark.parametrize("protocol", ["gemini"])
def test_geminis_overflow_leads_to_a_summary(project, server):
    overflow = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."

    def brain(request):
        if not request.is_lead or "Summary" in request.prompt:
            return "Short."
        return google_error(400, "INVALID_ARGUMENT", overflow) if request.turn > 2 else call("read_file", file_path="a")

    project.write("a", "a line\n" * 1500)
    server.brain = brain
    assert project.team().run("go").answer == "Short."


def test_bedrocks_too_many_tokens_is_a_rate_limit(project):
    class ClientError(Exception):
        def __init__(self):
            error = {"Code": "ThrottlingException", "Message": "Too many tokens, please wait before trying again."}
            self.response = {"Error": error, "ResponseMetadata": {"HTTPStatusCode": 429}}

    errors = [ClientError()]

    class Bedrock(BaseChatModel):
        _llm_type = "bedrock"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            if errors:
                raise ValueError("the call failed") from errors.pop()
            return ChatResult(generations=[ChatGeneration(message=AIMessage(messages[-1].text))])

    assert project.team(model=Bedrock()).run("go").answer == "go"


ODD_SCHEMAS = [
    {"anyOf": [{"type": "object", "properties": {"a": {"type": "integer"}}}, {"required": ["b"]}]},
    {"$ref": "#/$defs/A", "$defs": {"A": {"type": "object", "properties": {"a": {"type": "integer"}}}}},
    {"type": "object", "properties": {"a": {}, "이름": {}, "list": {"type": "array"}}},
    {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "type": "object",
        "properties": {"a": {"minimum": 0, "exclusiveMinimum": True}, "pair": {"type": "array", "items": [{}, {}]}},
    },
]


@EVERY_PROTOCOL
def test_any_result_schema_goes_out_in_a_form_that_providers_take(project, server):
    server.brain = lambda request: (
        submit(value={"a": 1}) if "value" in request.tools["submit_result"]["properties"] else submit(a=1)
    )
    code = f"await Promise.all({json.dumps(ODD_SCHEMAS)}.map((schema) => task({{description: 'x', responseSchema: schema}})))"
    assert project.js(code) == [{"a": 1}] * len(ODD_SCHEMAS)


@pytest.fixture
def odd_server(project):
    command = [sys.executable, str(REPOSITORY / "tests/fixtures/odd_mcp_server.py")]
    project.configure(tools={"odd": {"mcp": {"command": command}}}, agent={"tools": ["odd"]})


@pytest.mark.parametrize("protocol", ["chat", "anthropic"])
def test_an_mcp_schema_with_alternatives_and_odd_keys_works(project, server, odd_server):
    def brain(request):
        if request.turn:
            return request.last
        return call("odd_echo", **{key: "7" for key in request.tools["odd_echo"]["properties"] if "filter" in key})

    server.brain = brain
    assert json.loads(project.team().run("go").answer) == {"filter[id]": 7}


def test_all_that_an_mcp_tool_returned_reaches_the_model(project, server, odd_server):
    server.brain = lead(call("odd_everything"))
    answer = project.team().run("go").answer
    for part in (
        "a summary",
        "the file's text",
        "a blob's text",
        "file:///linked.txt",
        "an image that is not shown",
        "4711",
    ):
        assert part in answer


def test_a_proxy_without_a_scheme_is_used(project, server):
    project.configure_model(base_url="http://model.invalid/v1")
    env = {"http_proxy": server.url.removeprefix("http://"), "no_proxy": "", "NO_PROXY": ""}
    assert project.cli("run", "hello", env=env).stdout == "hello\n"


@pytest.mark.parametrize(
    ("written", "used", "warns"),
    [
        ("claude-opus-4-8", "anthropic:claude-opus-4-8", False),
        ("claude-haiku-4-5", "gateway", False),
        ("opus", "main", False),
        ("inherit", "main", False),
        ("gpt-5", "main", True),
    ],
)
def test_a_claude_code_agent_gets_the_model_that_it_names(project, written, used, warns):
    project.configure(models={"gateway": {"model": "anthropic:claude-haiku-4-5", "base_url": "http://127.0.0.1:1"}})
    project.write("subagents/theirs.md", f"---\nname: theirs\ndescription: d\nmodel: {written}\n---\nWork.")
    registry = project.team().registry
    assert (registry.subagents["theirs"].model, bool(registry.warnings)) == (used, warns)
