import json
import os
import socket
import subprocess
import sys

import pytest

from tests.conftest import needs
from tests.project import REPOSITORY, lead, wait_for
from tests.researchers import researcher
from tests.scripted import Reply, call
from tests.temporal import free_port

MCP_SERVER = [sys.executable, str(REPOSITORY / "tests/fixtures/mcp_server.py")]
GIT_SERVER = REPOSITORY / ".cache/mcp-git/bin/mcp-server-git"
TOOLS = '''
import threading
from langchain_core.tools import tool

everyone = threading.Barrier(40)

def meet() -> str:
    """Blocks until forty calls are in it at once."""
    everyone.wait(20)
    return "met"

async def double(n: int) -> dict:
    """Doubles a number."""
    return {"n": n * 2}

@tool
def fail(reason: str) -> str:
    """Raises."""
    print("noise")
    raise ValueError(reason)
'''


def test_python_tools_work_in_subagents_and_scripts(project, server):
    project.write("my_tools.py", TOOLS)
    project.configure(
        tools={name: {"python": f"my_tools:{name}"} for name in ("meet", "double", "fail")},
        agent={"tools": ["meet", "double"]},
    )
    project.write("subagents/worker.yaml", "description: d\ntools: double, fail")
    calls = [("double", {"n": 2}), ("fail", {"reason": "boom"}), ("double", {"n": "x"})]
    server.brain = lambda request: json.dumps(request.results) if request.turn else Reply(calls=calls)
    project.save_workflow("""[new Set(await Promise.all([...Array(40)].map(() => tools.meet()))), await tools.double({n: 4}),
        ...JSON.parse(await task({description: "x", subagentType: "worker"}))]""")
    met, doubled, by_task, raised, wrong = project.json("workflow", "job")
    assert (met, doubled, by_task, raised) == (["met"], {"n": 8}, '{"n":4}', "Error: ValueError: boom")
    assert "wrong arguments" in wrong
    assert server.requests[0].tools["double"]["properties"] == {"n": {"type": "integer"}}


def test_a_tool_that_cannot_be_imported_is_a_fault_before_any_model_call(project, server):
    project.configure(tools={"gone": {"python": "no_such_module:f"}})
    project.write("subagents/worker.yaml", "description: d\ntools: [gone]")
    assert 'cannot load the tool "gone"' in project.cli("run", "hi", code=1).stderr
    assert server.count == 0


@pytest.mark.slow
def test_an_mcp_server_is_shared_gets_only_its_environment_recovers_and_ends(project, server):
    servers = {
        "fix": {"mcp": {"command": MCP_SERVER, "env": {"TOKEN": "${MY_TOKEN}"}}},
        "unused": {"mcp": {"command": ["no-such-program"]}},
    }
    project.configure(tools=servers, agent={"tools": ["fix"]})
    project.write("subagents/worker.yaml", "description: d\ntools: [fix.about]")
    server.brain = lambda request: request.last if request.turn else call("fix_about")
    project.save_workflow("""const seen = await Promise.all([1, 2, 3].map(() => task({description: "x", subagentType: "worker"})));
        [seen.map((text) => JSON.parse(text).pid), await tools.fixCrash().catch((error) => error.message), await tools.fixAbout()]""")
    pids, crashed, again = project.json("workflow", "job", env={"MY_TOKEN": "t", "OTHER_SECRET": "s"})
    assert len(set(pids)) == 1
    assert "may or may not have happened" in crashed
    assert again["pid"] not in pids
    assert {"TOKEN", "MY_TOKEN", "OTHER_SECRET"} & set(again["env"]) == {"TOKEN"}
    assert [*server.requests[0].tools] == ["fix_about"]
    with pytest.raises(ProcessLookupError):
        os.kill(again["pid"], 0)


@pytest.mark.slow
def test_an_http_server_works_under_approve(project, server):
    port = free_port()
    project.processes.append(
        subprocess.Popen([*MCP_SERVER, str(port)], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    )
    with socket.socket() as probe:
        wait_for(lambda: probe.connect_ex(("127.0.0.1", port)) == 0)
    project.configure(
        tools={"web": {"mcp": {"url": f"http://127.0.0.1:{port}/mcp"}}}, agent={"tools": ["web"]}, approve=["web.add"]
    )
    server.brain = lead(call("web_add", a=1, b=2))
    assert "--allow web.add" in project.cli("run", "go", code=3).stderr
    assert project.cli("resume", "--allow", "web.add").stdout == "3\n"
    project.configure(approve=["web.ad"])
    assert 'did you mean "add"' in project.cli("run", "go", code=3).stderr


@pytest.mark.slow
def test_a_server_that_cannot_start_stops_the_run_with_its_cause(project):
    project.configure(
        tools={"bad": {"mcp": {"command": [sys.executable, "-c", "raise SystemExit('no token' + ' given')"]}}},
        agent={"tools": ["bad"]},
    )
    assert "no token given" in project.cli("run", "go", code=3).stderr


@pytest.mark.slow
def test_the_public_git_server_works(project, server):
    needs(GIT_SERVER.exists(), "mcp-server-git")
    project.git("init", "-q")
    project.git("commit", "--allow-empty", "-qm", "the first commit")
    project.configure(tools={"git": {"mcp": {"command": [str(GIT_SERVER)]}}}, agent={"tools": ["git.git_log"]})
    server.brain = lead(call("git_git_log", repo_path=str(project.root)))
    assert "the first commit" in project.cli("run", "go").stdout


@pytest.mark.slow
def test_the_research_example_really_searches(project, server, tmp_path):
    start = call("run_workflow", name="research", args={"question": "q", "search": "search"})
    reading = researcher({"backups.md": ["Backups are kept for 35 days."]}, ["Five weeks."])
    server.brain = lambda it: reading(it) if "submit_result" in it.tools else it.last if it.turn else start
    subprocess.run(["cp", "-r", REPOSITORY / "examples/research", tmp_path], check=True)
    env = {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": f"{server.url}/v1"}
    answer = project.cli("run", "go", "--config", tmp_path / "research", env=env).stdout
    assert 'backups.md: "Backups are kept for 35 days."' in answer
