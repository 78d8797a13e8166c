import asyncio
import json
import os
import signal
import subprocess
import sys
from typing import Annotated, TypedDict

import pytest
from aiohttp import web
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph, add_messages

from deepagent_platform import Unfinished, UsageError, events
from deepagent_platform.errors import require
from tests.project import Project, lead, wait_for
from tests.scripted import Reply, Server, after, call, http_error


class Shouter(BaseChatModel):
    """A LangChain model that is none of ours."""

    _llm_type = "shouter"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        last = messages[-1]
        calls = [{"name": "shout", "args": {"text": last.content}, "id": "1"}] * (last.type == "human")
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage("" if calls else last.content, tool_calls=calls))]
        )


def test_any_langchain_model_and_any_function_plug_in(project):
    def shout(text: str) -> str:
        """Shouts."""
        return text.upper()

    outcome = project.team(model=Shouter(), tools=[shout]).run("hello", stream_text=True)
    assert outcome.answer == "HELLO"
    assert [message.type for message in outcome.messages] == ["human", "ai", "tool", "ai"]


@pytest.mark.parametrize("protocol", ["gemini"])
def test_other_providers_come_through_langchain_without_their_usual_key(project, server, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "usual-secret")
    assert project.team().run("hi").answer == "hi"
    assert server.requests[0].headers["x-goog-api-key"] != "usual-secret"


def test_a_run_that_is_not_done_raises_and_can_be_resumed(project, server):
    server.brain = lambda _: http_error(401)
    with pytest.raises(Unfinished) as raised:
        project.team().run("hello")
    server.brain = lead()
    assert project.team().resume(raised.value.outcome.id).answer == "hello"


def test_the_sync_calls_work_inside_a_running_loop_as_in_a_notebook(project):
    async def cell():
        team = project.team()
        return team.run("one").answer, team.graph().invoke({"messages": [("user", "two")]})["messages"][-1].content

    assert asyncio.run(cell()) == ("one", "two")


@pytest.mark.slow
def test_interrupting_a_sync_call_in_a_notebook_stops_its_run(project, server):
    server.brain = lambda _: after(60, "late")
    cell = "async def cell():\n    deepagent_platform.load().run('go')"
    code = f"import asyncio, deepagent_platform\n{cell}\nasyncio.new_event_loop().run_until_complete(cell())"
    project.processes.append(
        notebook := subprocess.Popen([sys.executable, "-c", code], cwd=project.root, stderr=subprocess.PIPE, text=True)
    )
    wait_for(lambda: server.requests)
    notebook.send_signal(signal.SIGINT)
    assert notebook.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")
    assert project.json("show", "--json")["reason"] == "interrupted"


def test_events_stream_as_they_happen(project, server):
    server.brain = lead(call("task", description="x", subagent_type="worker"))
    heard = []

    async def collect():
        return [event async for event in project.team().stream("go", on_event=heard.append)]

    assert (streamed := asyncio.run(collect())) == heard
    assert [event.value for event in streamed if isinstance(event, events.TaskFinished)] == ["did x"]
    assert (type(streamed[0]), streamed[-1].answer) == (events.RunStarted, "did x")


def test_the_lead_is_a_node_in_a_users_graph(project, server):
    class State(TypedDict):
        messages: Annotated[list, add_messages]
        todos: list
        files: dict

    todos = [{"content": "write", "status": "completed"}]
    work = Reply(calls=[("write_todos", {"todos": todos}), ("write_file", {"file_path": "a.txt", "content": "kept"})])
    server.brain = lead(work, "written", call("read_file", file_path="a.txt"))
    graph = StateGraph(State).add_node("team", project.team().graph()).add_edge(START, "team").compile(InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    first = graph.invoke({"messages": [("user", "write")], "todos": []}, thread)
    assert (first["messages"][-1].content, first["todos"], first["files"]) == ("written", todos, {"a.txt": "kept"})
    second = asyncio.run(graph.ainvoke({"messages": [("user", "read")]}, thread))
    assert (second["messages"][-1].content, len(second["messages"]), second["todos"]) == ("1\tkept", 9, todos)


def test_two_configs_in_one_process_share_no_state(tmp_path):
    with Server(lead(call("whoami"))) as server:
        projects = [Project(tmp_path / name, server) for name in ("one", "two")]
        for each in projects:
            each.write("my_tools.py", f"def whoami():\n    return '{each.root.name}'")
            each.write(".env", f"SOME_KEY=key-{each.root.name}")
            each.configure(tools={"whoami": {"python": "my_tools:whoami"}}, agent={"tools": ["whoami"]})
            each.configure_model(api_key_env="SOME_KEY")

        async def both():
            return await asyncio.gather(*(each.team().arun(each.root.name) for each in projects))

        assert [outcome.answer for outcome in asyncio.run(both())] == ["one", "two"]
        assert all(request.headers["Authorization"] == f"Bearer key-{request.prompt}" for request in server.requests)
        assert "SOME_KEY" not in os.environ


def test_callbacks_see_subagents_nested_under_their_eval(project, server):
    spans = {}

    class Recorder(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, *, run_id, parent_run_id=None, name=None, **_):
            spans[run_id] = (name, parent_run_id)

    server.brain = lead(call("eval", code="await task({description: 'x', subagentType: 'worker'})"))
    project.team().graph().invoke({"messages": [("user", "go")]}, {"callbacks": [Recorder()]})
    (parent,) = (parent for name, parent in spans.values() if name == "worker")
    assert spans[parent][0] == "eval"


@pytest.mark.slow
def test_langsmith_gets_traces_only_when_its_variables_are_set(project, server):
    received = []

    async def ingest(request):
        received.append(await request.read())
        return web.json_response({})

    async def main():
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", ingest)
        await (runner := web.AppRunner(app)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        env = {
            "LANGSMITH_ENDPOINT": f"http://127.0.0.1:{runner.addresses[0][1]}",
            "LANGSMITH_API_KEY": "k",
            "MY_KEY": "model-secret",
        }
        await asyncio.to_thread(project.cli, "run", "go", env=env)
        assert received == []
        await asyncio.to_thread(project.cli, "run", "go", env=env | {"LANGSMITH_TRACING": "true"})
        await runner.cleanup()

    project.configure_model(api_key_env="MY_KEY")
    server.brain = lead(call("eval", code="await task({description: 'x', subagentType: 'worker'})"))
    asyncio.run(main())
    traces = b"".join(received).decode(errors="replace")
    assert all(json.dumps(name) in traces for name in ("lead", "eval", "worker"))
    assert "model-secret" not in traces


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "temporalio", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[temporal\]'"):
        require("temporalio", "temporal")
