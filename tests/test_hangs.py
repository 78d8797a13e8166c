"""Nothing that a tool or a server does can poison a run or hold it for ever."""

import asyncio
import json
import os
import re
import signal
import sys
import time

import pytest
from aiohttp import web

from tests.project import lead, wait_for
from tests.scripted import Reply, after, call
from tests.temporal import start_worker
from tests.test_tools import MCP_SERVER

MISBEHAVING = """
import asyncio, sys, time
from deepagent_platform import UsageError

def deep():
    value = []
    for _ in range(500):
        value = [value]
    return value

def act(how: str):
    errors = {"stop": StopIteration(), "interrupt": KeyboardInterrupt(), "ours": UsageError("x"), "half": ValueError("\\ud83d")}
    if how in errors:
        raise errors[how]
    return {"exit": lambda: sys.exit(3), "text": lambda: "\\ud83d", "deep": deep, "hang": lambda: time.sleep(60)}[how]()

async def wait(how: str):
    if how == "exit":
        sys.exit(3)
    if how == "cancel":
        raise asyncio.CancelledError
    if how == "block":
        open("blocking", "w").close()
        time.sleep(60)
    await asyncio.sleep(60)
"""


@pytest.fixture
def misbehaving(project):
    project.write("bad.py", MISBEHAVING)
    project.configure(
        tools={name: {"python": f"bad:{name}"} for name in ("act", "wait")}, agent={"tools": ["act", "wait"]}
    )


def test_whatever_a_tool_raises_is_that_calls_error(project, server, misbehaving):
    project.configure(limits={"tool_seconds": 0.5})
    calls = [("act", {"how": how}) for how in ("stop", "interrupt", "ours", "half", "exit", "text", "deep", "hang")]
    calls += [("wait", {"how": how}) for how in ("exit", "cancel", "hang")]
    server.brain = lead(Reply(calls=calls), "end")
    assert project.cli("run", "go").stdout == "end\n"
    results = server.lead[-1].results
    assert [result[:7] for result in results] == ["Error: "] * len(calls)
    assert ["tool_seconds" in result for result in results] == [args["how"] == "hang" for _, args in calls]


def test_absurd_arguments_do_not_break_a_run(project, server):
    project.write("a.txt", "one\ntwo\n")
    calls = [
        ("read_file", {"file_path": "a.txt", key: value})
        for key in ("limit", "offset", "column")
        for value in (2**63 - 1, 10**40, 1e300)
    ]
    calls += [
        ("read_file", '{"file_path": ' + "[" * 900 + "]" * 900 + "}"),
        ("read_file", {"file_path": "x" * 4000}),
        ("write_file", {"file_path": "x" * 4000, "content": ""}),
        ("glob", {"pattern": "{1..999999999}"}),
        ("grep", {"pattern": "a{99999999999999999999}"}),
        ("ls", {"path": "a.txt/b"}),
    ]
    server.brain = lead(Reply(calls=calls), "end")
    assert project.team().run("go").answer == "end"
    results = server.lead[-1].results
    assert results[:3] == ["1\tone\n2\ttwo"] * 3
    assert [result[:7] for result in results[9:]] == ["Error: "] * 6


@pytest.mark.slow
def test_an_mcp_tool_that_never_answers_runs_into_tool_seconds(project, server):
    project.configure(
        tools={"fix": {"mcp": {"command": MCP_SERVER}}}, agent={"tools": ["fix"]}, limits={"tool_seconds": 1}
    )
    server.brain = lead(call("fix_hang"), call("fix_add", a=1, b=2))
    events = []
    assert project.team().run("go", on_event=events.append).answer == "3"
    assert "limits.tool_seconds (1 s), so it may or may not have happened" in server.lead[-1].results[0]
    assert [event.model for event in events if type(event).__name__ == "Waiting"] == ["fix_hang"]


@pytest.mark.parametrize("streams", [False, True])
def test_a_reply_that_trickles_runs_into_request_seconds(project, server, streams):
    project.configure(limits={"request_seconds": 0.5, "retries": 0})

    async def trickle():
        for _ in range(600):
            yield b": keep-alive\n\n" if streams else b" "
            await asyncio.sleep(0.05)

    server.brain = lambda _: web.Response(
        body=trickle(), content_type="text/event-stream" if streams else "application/json"
    )
    assert "limits.request_seconds (0.5 s)" in project.outcome("run", "go", stream_text=streams).reason


@pytest.mark.slow
def test_a_server_that_never_starts_says_so_and_ctrl_c_ends_the_wait(project):
    mute = [sys.executable, "-c", "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(100)"]
    project.configure(tools={"mute": {"mcp": {"command": mute}}}, agent={"tools": ["mute"]})
    running = project.start("run", "go", "--quiet")
    assert 'waiting up to 120 s for the MCP server "mute" to start' in running.stderr.readline()
    running.send_signal(signal.SIGINT)
    assert running.wait(20) == 130
    with pytest.raises(ProcessLookupError):
        os.kill(int((project.root / "pid").read_text()), 0)


@pytest.mark.slow
def test_ctrl_c_ends_a_slow_search(project, server):
    for n in range(150):
        project.write(f"min/{n}.js", "password=x;" * 250)
    server.brain = lead(call("grep", pattern=r".*password.*=.*\d"))
    running = project.start("run", "go")
    wait_for(lambda: server.requests)
    time.sleep(0.5)
    running.send_signal(signal.SIGINT)
    assert running.wait(4) == 130
    assert server.count == 1


@pytest.mark.slow
def test_ctrl_c_ends_a_run_whose_tool_blocks_the_event_loop(project, server, misbehaving):
    server.brain = lead(call("wait", how="block"))
    running = project.start("run", "go")
    wait_for((project.root / "blocking").exists)
    running.send_signal(signal.SIGINT)
    assert running.wait(20) == 130
    assert "may or may not have happened" in project.team().resume().answer


def test_a_run_gives_up_on_a_queue_without_workers_and_a_worker_times_its_tools(project, server, temporal, misbehaving):
    temporal.serve(project)
    project.configure(limits={"request_seconds": 2, "tool_seconds": 0.5})
    project.write("subagents/worker.yaml", "description: d\ntools: [wait]")
    project.save_workflow("await task({description: 'x', subagentType: 'worker'})")
    server.brain = lambda request: request.last if request.turn else call("wait", how="hang")
    assert "no worker came" in project.outcome("workflow", "job").reason
    project.configure(limits={"request_seconds": 60})
    start_worker(project)
    assert "limits.tool_seconds" in project.team().resume().answer


def test_a_match_far_into_a_long_line_is_shown_and_can_be_read(project, server):
    project.write("min.js", "short\n" + "a" * 200_000 + "NEEDLE" + "b" * 100_000 + "END\n")

    def brain(request):
        if not request.turn:
            return call("grep", pattern=".*NEEDLE", path="min.js")
        if hint := re.search(r"offset=(\d+), column=(\d+)", request.last):
            return call("read_file", file_path="min.js", offset=int(hint[1]), column=int(hint[2]))
        return "read"

    server.brain = brain
    project.team().run("go")
    found, first, *_, last = server.lead[-1].results
    assert "aNEEDLEb" in found
    assert (first[:3], "aNEEDLEb" in first, last[-4:]) == ("2\ta", True, "bEND")


@pytest.mark.slow
def test_a_table_of_100_mb_runs(project):
    filler = "lorem ipsum dolor " * 29
    project.write("a.csv", "id,text\n" + "".join(f'{n},"{filler}"\n' for n in range(190_000)))
    project.save_workflow("import { readItems } from 'deepagent';\n(await readItems({source: 'a.csv'})).items.at(-1)")
    last = project.json("workflow", "job")
    assert (last["id"], json.loads(last["text"])["id"]) == ("a.csv:190001", "189999")


@pytest.mark.parametrize("path", ["subagents/worker.yaml", "prompts/worker.j2", "agents.yaml"])
@pytest.mark.parametrize("how", ["emptied", "moved away"])
@pytest.mark.slow
def test_no_task_is_lost_while_an_editor_is_in_the_middle_of_a_save(project, server, path, how):
    project.write("prompts/worker.j2", "WORKER")
    project.write("subagents/worker.yaml", "description: d\nprompt_file: worker.j2")
    file = project.root / path

    async def brain(request):
        if request.prompt == "5":
            text = file.read_text()
            file.write_text("") if how == "emptied" else file.rename(f"{file}~")
            asyncio.get_running_loop().call_later(0.3, file.write_text, text)
        return await after(0.02, request.system)

    server.brain = brain
    script = "const all = []; while (all.length < 25) all.push(await task({description: `${all.length}`, subagentType: 'wor' + 'ker'})); all"
    assert project.js(script, watch=True) == ["WORKER"] * 25
