import os
import resource
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.project import REPOSITORY, lead
from tests.scripted import Reply, call

EACH_FILE = (
    "await Promise.all((await tools.glob('data/*')).map((description) => task({description, subagentType: 'worker'})))"
)


def reader(request):
    return request.last if request.turn else call("read_file", file_path=request.prompt)


def paid(project, server, code, **options):
    before = len(server.requests)
    project.js(code, cache=True, **options)
    return sorted({request.prompt for request in server.requests[before:]})


@pytest.mark.slow
def test_the_cache_pays_only_for_tasks_whose_inputs_changed(project, server):
    for n in range(5):
        project.write(f"data/{n}", str(n))
    server.brain = reader
    project.js(EACH_FILE)
    project.write("data/3", "changed")
    assert paid(project, server, EACH_FILE) == ["data/3"]
    done = project.cli("workflow", "job", "--cache")
    assert "changed" in done.stdout
    assert "5 cached, which saved 1,100 tokens" in done.stderr
    assert paid(project, server, "await tools.writeFile({file_path: 'data/1', content: 'virtual'});" + EACH_FILE) == [
        "data/1"
    ]
    project.write("subagents/worker.yaml", "description: Works\nsystem_prompt: OTHER")
    assert len(paid(project, server, EACH_FILE)) == 5
    project.configure_model(params={"temperature": 1})
    assert len(paid(project, server, EACH_FILE)) == 5


@pytest.mark.slow
def test_listings_searches_and_missing_files_are_inputs_too(project, server):
    project.write("data/a", "hay")
    looks = {
        "ls": call("ls", path="data"),
        "glob": call("glob", pattern="data/*"),
        "grep": call("grep", pattern="needle", path="data"),
        "absent": call("read_file", file_path="data/b"),
    }
    server.brain = lambda request: "seen" if request.turn else looks[request.prompt]
    script = f"await Promise.all({[*looks]}.map((description) => task({{description}})))"
    project.js(script)
    assert paid(project, server, script) == []
    project.write("data/b", "more hay")
    assert paid(project, server, script) == ["absent", "glob", "ls"]
    project.write("data/a", "needle")
    assert paid(project, server, script) == ["grep"]


@pytest.mark.slow
def test_writers_opaque_tools_failures_and_further_samples_are_not_cached(project, server):
    project.write("clock.py", "def now():\n    return 1")
    project.configure(tools={"now": {"python": "clock:now"}})
    project.write("subagents/worker.yaml", "description: d\ntools: [write_file, now]")
    first = {
        "writes": call("write_file", file_path="a", content="x"),
        "opaque": call("now"),
        "fails": Reply(stop="refused"),
        "pure": "ok",
    }
    server.brain = lambda request: "ok" if request.turn else first[request.prompt]
    script = "await Promise.allSettled(%s.map((description) => task({description, subagentType: 'worker'})))"
    project.js(script % [*first])
    assert paid(project, server, script % [*first]) == ["fails", "opaque", "writes"]
    assert paid(project, server, script % ["pure", "pure"]) == ["pure"]


@pytest.mark.slow
def test_runs_share_a_private_store_and_can_be_listed_shown_and_pruned(project, server):
    project.git("init", "-q")
    project.save_workflow(
        "phase('Work'); (await Promise.all([...Array(50).keys()].map((n) => task({description: `${n}`})))).length"
    )
    for process in [project.start("workflow", "job") for _ in range(4)]:
        assert process.communicate()[0] == "50\n"
    project.cli("workflow", "job", "--max-tasks", 1, code=3)
    project.js("await tools.writeFile({file_path: 'a', content: 'x'})")
    project.js("1")
    assert (project.root / ".deepagent").stat().st_mode & 0o077 == 0
    assert ".deepagent" not in project.git("status", "--porcelain")
    runs = project.json("runs", "--json")
    assert "Work: 50 done" in project.cli("show", runs[-1]["id"][-6:]).stdout
    project.cli("runs", "--prune", "--keep", 1)
    assert [line.split()[3] for line in project.cli("runs").stdout.splitlines()[1:]] == ["done", "done", "stopped"]
    assert 'no run "nope"' in project.cli("show", "nope", code=2).stderr


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        ("PRAGMA user_version = 99", "newer"),
        ("UPDATE log SET events = CAST(replace(events, 'hello', 'jello') AS BLOB)", "damaged"),
        (None, "damaged"),
    ],
)
def test_a_damaged_or_newer_store_is_reported_and_left_alone(project, harm, words):
    project.cli("run", "hello")
    path = project.root / ".deepagent/runs.db"
    if harm:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(harm)
    else:
        path.write_bytes(b"garbage" * 100 + path.read_bytes()[700:])
    before = path.read_bytes()
    assert words in project.cli("show", code=3).stderr
    assert words in project.cli("resume", code=3).stderr
    assert path.read_bytes() == before


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_what_was_stored_resumes(project, server):
    project.configure(limits={"concurrency": 4})
    project.save_workflow("(await Promise.all([...Array(100).keys()].map((n) => task({description: `${n}`})))).length")
    server.brain = lambda _: "x" * 5000
    full = project.cli(
        "workflow", "job", code=3, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
    )
    assert "free some disk space" in full.stderr
    assert 4 < server.count < 100
    assert project.cli("resume").stdout == "100\n"
    assert server.count <= 104


def test_a_store_that_cannot_be_made_is_reported_before_anything_is_spent(project, server):
    os.symlink(project.root / "agents.yaml", project.root / ".deepagent")
    assert "make the folder writable" in project.cli("run", "hi", code=3).stderr
    assert server.count == 0


def test_a_store_of_format_1_opens_and_its_killed_run_resumes(project, server):
    """The fixture's lead set a variable, a todo and a file, then was killed with two of three tasks done."""
    (project.root / ".deepagent").mkdir()
    shutil.copy(REPOSITORY / "tests/fixtures/store-format-1.db", project.root / ".deepagent/runs.db")
    shown = project.json("show", "--json")
    assert [task["status"] for task in shown["tasks"]] == ["done", "done", "unfinished"]
    assert (shown["run"]["status"], shown["files"], len(shown["todos"])) == ("interrupted", ["note.txt"], 1)
    server.brain = lead(tasks=lambda _: "new")
    done = project.cli("resume", "--workspace", ".")
    assert done.stdout == '["kept","old","old","new","a note"]\n'
    assert "not as it was" not in done.stderr
    assert len(server.tasks) == 1
