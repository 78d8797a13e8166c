"""What the runs of one team share, and what each keeps to itself."""

import asyncio
import json
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from deepagent_platform import events
from deepagent_platform.store.database import Store
from tests.project import lead, wait_for
from tests.scripted import after, call
from tests.test_tools import MCP_SERVER

TASKS = """await Promise.all([...Array(args.count).keys()].map((n) =>
    task({description: `${args.name} ${n}`, subagentType: "worker"})))"""


@pytest.fixture
def fan_out(project):
    args = '{count: {type: "integer"}, name: {type: "string"}}'
    project.write("workflows/job.js", f'export const meta = {{description: "d", args: {args}}};\n{TASKS}')
    return project


def test_prompts_given_at_once_each_get_their_own_answer(project, server):
    server.brain = lambda request: after(0.05, request.said[-1])

    async def main():
        async with project.team().session() as chat:
            return await asyncio.gather(chat.ask("one"), chat.ask("two"))

    assert [outcome.answer for outcome in asyncio.run(main())] == ["one", "two"]


def test_each_workflow_of_a_session_gets_its_own_answer(fan_out):
    async def main():
        async with fan_out.team().session() as chat:
            return [(await chat.workflow("job", {"count": 1, "name": name})).answer for name in "ab"]

    assert asyncio.run(main()) == [["did a 0"], ["did b 0"]]


def test_a_watching_run_starts_from_the_prompt_as_it_is_now(project, server):
    team = project.team()
    team.run("one", watch=True)
    project.configure(agent={"system_prompt": "LEAD, edited"})
    team.run("two", watch=True)
    assert ["edited" in request.system for request in server.requests] == [False, True]


def test_python_tools_are_imported_once_for_all_runs(project, server):
    log = project.root / "imports.txt"
    project.write("mine.py", f"with open({str(log)!r}, 'a') as log:\n    log.write('x')\ndef hello():\n    return 'hi'")
    project.configure(tools={"hello": {"python": "mine:hello"}}, agent={"tools": ["hello"]})
    server.brain, team = lead(call("hello")), project.team()
    assert {team.run("go").answer for _ in range(5)} == {"hi"}
    assert log.read_text() == "x"


def test_concurrency_holds_across_runs_on_one_loop(fan_out, server):
    fan_out.configure(limits={"concurrency": 3})
    server.brain, team = lambda _: after(0.03, "ok"), fan_out.team()

    async def main():
        await asyncio.gather(*(team.aworkflow("job", {"count": 6, "name": name}) for name in "abc"))

    asyncio.run(main())
    assert (server.count, server.most_in_flight) == (18, 3)


def test_concurrency_holds_across_runs_on_several_threads(fan_out, server):
    fan_out.configure(limits={"concurrency": 3})
    server.brain, team = lambda _: after(0.03, "ok"), fan_out.team()
    with ThreadPoolExecutor(3) as threads:
        answers = [*threads.map(lambda name: team.workflow("job", {"count": 6, "name": name}).answer, "abc")]
    assert (answers, server.most_in_flight) == ([["ok"] * 6] * 3, 3)


def test_tasks_in_flight_go_on_while_another_process_locks_the_store(fan_out, server):
    replies, release = [], []

    async def brain(_):
        while not release:
            await asyncio.sleep(0.01)
        return "ok"

    def note(event):
        if isinstance(event, events.Replied):
            replies.append(event)

    server.brain = brain
    with ThreadPoolExecutor(1) as threads:
        run = threads.submit(fan_out.team().workflow, "job", {"count": 4, "name": "a"}, on_event=note)
        wait_for(lambda: server.in_flight == 4)
        other = sqlite3.connect(fan_out.root / ".deepagent/runs.db", isolation_level=None)
        other.execute("BEGIN IMMEDIATE")
        release.append(True)
        wait_for(lambda: len(replies) == 4)
        assert not run.done()
        other.close()
        assert run.result().answer == ["ok"] * 4


def test_a_run_id_that_is_taken_is_not_used_again(project, monkeypatch):
    ids = iter(["0101-0000-a", "0101-0000-a", "0101-0000-b"])
    monkeypatch.setattr(Store, "new_id", staticmethod(lambda: next(ids)))
    team = project.team()
    assert [team.run(prompt).id for prompt in ("one", "two")] == ["0101-0000-a", "0101-0000-b"]


@pytest.mark.slow
def test_an_edited_mcp_entry_ends_the_server_that_it_replaces(project, server):
    server.brain = lambda request: request.last if request.turns[-1][0] == "tool" else call("fix_about")

    def edit(number):
        entry = {"mcp": {"command": MCP_SERVER, "env": {"EDIT": str(number)}}}
        project.configure(tools={"fix": entry}, agent={"tools": ["fix"]})

    def is_alive(pid):
        return os.path.exists(f"/proc/{pid}")

    async def main():
        edit(0)
        heard, pids = [], []
        async with project.team().session(watch=True, on_event=heard.append) as chat:
            for number in (1, 2, 3):
                pids.append(json.loads((await chat.ask("go")).answer)["pid"])
                if number < 3:
                    heard.clear()
                    edit(number)
                    await asyncio.to_thread(wait_for, lambda: any("reloaded" in str(event) for event in heard))
            await asyncio.to_thread(wait_for, lambda: [*map(is_alive, pids)] == [False, False, True])
        return pids

    assert len(set(asyncio.run(main()))) == 3


def test_a_wrapper_stands_in_front_of_the_lead_and_the_tasks(project, server):
    asked = []

    class Counting:
        def __init__(self, inner):
            self.inner, self.profile = inner, inner.profile

        async def ask(self, request, scope):
            asked.append((request.agent == "lead", request.entries[0].text))
            return await self.inner.ask(request, scope)

    server.brain = lead(call("task", description="x", subagent_type="worker"))
    assert project.team(wrap_models=Counting).run("go").answer == "did x"
    assert asked == [(True, "go"), (False, "x"), (True, "go")]


def test_always_approves_a_tool_for_the_rest_of_the_run(project, server):
    project.configure(approve=["write_file"])
    server.brain = lead(*(call("write_file", file_path=name, content="x") for name in "ab"))
    asked = []

    async def approver(approval):
        asked.append(approval.args["file_path"])
        return "always"

    assert (project.team().run("go", approver=approver).files, asked) == ({"a": "x", "b": "x"}, ["a"])
