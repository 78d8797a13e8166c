import asyncio
import os

import acp
import pytest
from acp import schema

from tests.project import DEEPAGENT, lead
from tests.scripted import Reply, after, call
from tests.test_tools import MCP_SERVER


class Editor:
    def __init__(self):
        self.updates, self.asked = [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call.raw_input)
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=options[0].option_id)
        )

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))


def edit(project, work):
    async def main():
        editor = Editor()
        async with acp.spawn_agent_process(editor, DEEPAGENT, "acp", env=dict(os.environ), cwd="/") as (agent, _):
            assert (await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)).agent_capabilities.load_session
            return editor, await work(agent, editor)

    return asyncio.run(main())


def say(agent, session, text):
    return agent.prompt(session_id=session, prompt=[schema.TextContentBlock(type="text", text=text)])


@pytest.mark.slow
def test_an_editor_sees_the_plan_tasks_diffs_and_answer_and_can_load_the_session(project, server):
    project.write("a.txt", "old")
    project.write("noisy.py", "import os\ndef noisy():\n    os.write(1, b'not protocol\\n')\n    return 'quiet'")
    project.configure(
        approve=["edit_file"], tools={"noisy": {"python": "noisy:noisy"}}, agent={"tools": ["edit_file", "noisy"]}
    )
    calls = [
        ("write_todos", {"todos": [{"content": "Do it", "status": "completed"}]}),
        ("eval", {"code": "const kept = await task({description: 'x', subagentType: 'worker'})"}),
        ("edit_file", {"file_path": "a.txt", "old_string": "old", "new_string": "new"}),
        ("from_editor_add", {"a": 1, "b": 2}),
        ("noisy", {}),
    ]
    server.brain = lead(Reply(calls=calls), "All done.", call("eval", code="kept"))
    servers = [
        schema.McpServerStdio(
            name="from editor",
            command=MCP_SERVER[0],
            args=MCP_SERVER[1:],
            env=[schema.EnvVariable(name="T", value="editor-secret")],
        )
    ]

    async def first(agent, editor):
        session = (await agent.new_session(cwd=str(project.root), mcp_servers=servers)).session_id
        assert (await say(agent, session, "go")).stop_reason == "end_turn"
        assert (project.root / "a.txt").read_text() == "old"
        await say(agent, session, "/apply")
        return session

    editor, session = edit(project, first)
    assert editor.text() == f"All done.changed a.txt (+1 -1)\nwrote 1 file in {project.root}"
    assert [entry.content for entry in editor.of("plan")[0].entries] == ["Do it"]
    assert "worker: x" in [update.title for update in editor.of("tool_call")]
    assert [(part.old_text, part.new_text) for update in editor.of("tool_call") for part in update.content or ()] == [
        ("old", "new")
    ]
    assert (len(editor.asked), (project.root / "a.txt").read_text(), server.lead[1].results[3].splitlines()[0]) == (
        1,
        "new",
        "3",
    )
    assert not any(b"editor-secret" in path.read_bytes() for path in (project.root / ".deepagent").glob("runs.db*"))

    async def second(agent, editor):
        await agent.load_session(cwd=str(project.root), session_id=session, mcp_servers=[])
        await say(agent, session, "again")

    editor, _ = edit(project, second)
    assert (editor.text("user_message_chunk"), editor.text()) == ("go", "All done.did x")


@pytest.mark.slow
def test_an_editor_can_cancel_sees_reloads_and_hears_of_a_broken_config(project, server):
    server.brain = lambda request: after(60, "late") if request.last == "slow" else request.last

    async def work(agent, editor):
        session = (await agent.new_session(cwd=str(project.root), mcp_servers=[])).session_id
        slow = asyncio.create_task(say(agent, session, "slow"))
        while not server.requests:
            await asyncio.sleep(0.01)
        await agent.cancel(session_id=session)
        assert (await slow).stop_reason == "cancelled"
        project.write("subagents/fresh.yaml", "description: Brand new")
        while "reloaded" not in editor.text("agent_thought_chunk"):
            await asyncio.sleep(0.01)
        await say(agent, session, "quick")
        project.write("agents.yaml", "modle: x")
        with pytest.raises(acp.RequestError, match="did you mean"):
            await agent.new_session(cwd=str(project.root), mcp_servers=[])

    assert edit(project, work)[0].text() == "quick"
    assert "fresh: Brand new" in server.lead[-1].said[-2]


@pytest.mark.slow
def test_a_cut_or_refused_reply_is_a_stop_reason_and_a_broken_server_is_left_out(project, server):
    server.brain = lambda request: Reply("Words.", stop=request.last.split()[-1])
    servers = [
        schema.McpServerStdio(name="broken", command="no-such-program", args=[], env=[]),
        schema.McpServerStdio(name="task", command="", args=[], env=[]),
        schema.SseMcpServer(type="sse", name="old", url="http://127.0.0.1:1", headers=[]),
    ]

    async def work(agent, editor):
        session = (await agent.new_session(cwd=str(project.root), mcp_servers=servers)).session_id
        return [(await say(agent, session, stop)).stop_reason for stop in ("truncated", "refused", "done")]

    editor, reasons = edit(project, work)
    assert reasons == ["max_tokens", "refusal", "end_turn"]
    assert [editor.text("agent_thought_chunk").count(f'"{name}"') for name in ("broken", "old")] == [1, 1]


@pytest.mark.slow
def test_python_tools_see_the_projects_env_file(project, server):
    project.write(".env", "GREETING=hello")
    project.write("mine.py", "import os\ndef greet():\n    return os.environ['GREETING']")
    project.configure(tools={"greet": {"python": "mine:greet"}}, agent={"tools": ["greet"]})
    server.brain = lead(call("greet"))

    async def work(agent, editor):
        await say(agent, (await agent.new_session(cwd=str(project.root), mcp_servers=[])).session_id, "go")

    assert edit(project, work)[0].text() == "hello"
