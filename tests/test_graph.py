"""The lead as a LangGraph graph."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from deepagent_platform import Unfinished
from tests.project import lead
from tests.scripted import Reply, call

GO = {"messages": [("user", "go")]}
THREAD = {"configurable": {"thread_id": "1"}}
TODOS = [{"content": "write", "status": "completed"}]
WRITE = ("write_file", {"file_path": "a.txt", "content": "kept"})


def with_checkpoints(project, saver):
    return StateGraph(MessagesState).add_node("team", project.team().graph()).add_edge(START, "team").compile(saver)


def test_each_step_streams_its_update(project, server):
    server.brain = lead(Reply(calls=[("write_todos", {"todos": TODOS}), WRITE]), "written")
    updates = [next(iter(update.items())) for update in project.team().graph().stream(GO, stream_mode="updates")]
    assert [node for node, _ in updates] == ["start", "model", "tools", "model"]
    assert (updates[2][1]["todos"], updates[2][1]["files"]) == (TODOS, {"a.txt": "kept"})


def test_the_leads_words_stream_once_without_its_thoughts_or_its_tasks(project, server):
    server.brain = lead(
        call("task", description="x", subagent_type="worker"), "<think>a</think>the answer, in two pieces"
    )

    async def main():
        stream = project.team().graph().astream(GO, stream_mode="messages")
        return [message.text async for message, _ in stream if message.type != "tool" and message.text]

    assert asyncio.run(main()) == ["the ", "answer, in two pieces"]


def test_variables_live_from_one_node_to_the_next(project, server):
    server.brain = lead(call("eval", code="const n = 20"), call("eval", code="n + 1"))
    assert "21" in project.team().graph().invoke(GO)["messages"][-1].text


@pytest.mark.parametrize(("answer", "said"), [(True, "a.txt"), (False, "declined")])
def test_an_approval_is_an_interrupt_that_another_graph_can_answer(project, server, answer, said):
    project.configure(approve=["write_file"])
    server.brain, saver = lead(Reply(calls=[WRITE])), InMemorySaver()
    (interrupt,) = with_checkpoints(project, saver).invoke(GO, THREAD)["__interrupt__"]
    assert [(asked["tool"], asked["args"]) for asked in interrupt.value] == [WRITE]
    assert said in with_checkpoints(project, saver).invoke(Command(resume=answer), THREAD)["messages"][-1].text
    assert server.count == 2


def test_a_word_is_no_answer_to_an_approval(project, server):
    project.configure(approve=["write_file"])
    server.brain, graph = lead(Reply(calls=[WRITE])), with_checkpoints(project, InMemorySaver())
    graph.invoke(GO, THREAD)
    assert "__interrupt__" in graph.invoke(Command(resume="no"), THREAD)
    assert server.count == 1


def test_an_approval_inside_a_script_pays_for_no_task_twice(project, server):
    project.configure(approve=["write_file"])
    code = """const text = await task({description: "x", subagentType: "worker"});
        await tools.writeFile({file_path: "a.txt", content: text}); text"""
    server.brain, graph = lead(call("eval", code=code)), with_checkpoints(project, InMemorySaver())
    graph.invoke(GO, THREAD)
    assert "did x" in graph.invoke(Command(resume=True), THREAD)["messages"][-1].text
    assert len(server.tasks) == 1


def test_without_a_thread_an_approval_stops_the_run(project, server):
    project.configure(approve=["write_file"])
    server.brain = lead(Reply(calls=[WRITE]))
    with pytest.raises(Unfinished, match="needs approval"):
        project.team().graph().invoke(GO)
