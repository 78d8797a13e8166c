import asyncio
import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from tests.project import REPOSITORY, SAFELY, edit, lead, steps, write
from tests.scripted import Reply, call, http_error, submit

LINES = "".join(f"line {n}\n" for n in range(10))
BOTH = "await Promise.all([work('a'), work('b')])"


def together(count):
    """Gives a maker of replies that wait until `count` of them are due, so that all those tasks have made their edits."""
    barrier = asyncio.Barrier(count)

    def after(seconds, reply="done"):
        async def wait(_):
            await barrier.wait()
            await asyncio.sleep(seconds)
            return reply

        return wait

    return after


def run(project, code, **options):
    project.save_workflow(code)
    return project.outcome("workflow", "job", **options)


def test_a_failed_task_leaves_nothing_and_its_siblings_never_saw_it(editors, server):
    editors.write("old.txt", "old")
    after = together(2)
    server.brain = steps(
        a=[write("half.txt", "half"), call("delete_file", file_path="old.txt"), after(0.1, Reply(stop="refused"))],
        b=[write("whole.txt", "whole"), after(0, call("glob", pattern="*.txt")), lambda request: request.last],
    )
    outcome = run(editors, BOTH)
    assert outcome.answer == ["! refused", "old.txt\nwhole.txt"]
    assert outcome.files == {"whole.txt": "whole"}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("first", "second"), [(1, 7), (3, 4), (8, 9)])
def test_edits_to_different_lines_merge_without_another_request(editors, server, ending, first, second):
    before = LINES.rstrip().replace("\n", ending)
    editors.write("f", before)
    after = together(2)
    server.brain = steps(a=[edit("f", f"line {first}", "A"), after(0)], b=[edit("f", f"line {second}", "B"), after(0)])
    assert run(editors, BOTH).files == {"f": before.replace(f"line {first}", "A").replace(f"line {second}", "B")}
    assert server.count == 4


@pytest.mark.parametrize(
    ("redo", "answers", "line"),
    [
        ([edit("f", "line 3 A", "line 3 A B")], ["done", "done"], "line 3 A B"),
        ([edit("f", "line 3 A", "line 3 A")], ["done", "done"], "line 3 A"),
        ([], ["done", "! conflict"], "line 3 A"),
    ],
)
def test_a_conflict_is_shown_and_fails_the_task_unless_it_is_redone(editors, server, redo, answers, line):
    editors.write("f", LINES)
    after = together(2)
    server.brain = steps(
        a=[edit("f", "line 3", "line 3 A"), after(0)],
        b=[edit("f", "line 3", "line 3 B"), write("other", "b"), after(0.1), *redo],
    )
    outcome = run(editors, BOTH)
    assert outcome.answer == answers
    assert outcome.files == {"f": LINES.replace("line 3", line)} | ({"other": "b"} if redo else {})
    assert (
        "<<<<<<< yours\nline 3 B\n||||||| before\nline 3\n=======\nline 3 A\n>>>>>>> now" in server.requests[-1].said[1]
    )


@pytest.mark.parametrize(
    ("first", "second", "why"),
    [
        (edit("f", "line 1", "A"), call("delete_file", file_path="f"), "you deleted it"),
        (call("delete_file", file_path="f"), edit("f", "line 1", "B"), "deleted or moved it"),
        (write("new", "A"), write("new", "B"), "created it too"),
        (write("new", "A"), write("new/below", "B"), "same name"),
        (write("new/below", "A"), write("new", "B"), "same name"),
        (edit("f", "line 1\n", "line 1\nA\n"), edit("f", "line 1\n", "line 1\nB\n"), "same lines"),
    ],
)
def test_changes_that_cannot_both_hold_conflict(editors, server, first, second, why):
    editors.write("f", LINES)
    after = together(2)
    server.brain = steps(a=[first, after(0)], b=[second, after(0.1)])
    outcome = run(editors, BOTH)
    assert outcome.answer == ["done", "! conflict"]
    assert why in server.requests[-1].last
    assert not any("B" in (content or "") for content in outcome.files.values())


@pytest.mark.parametrize("redo", [[], [edit("f", "line 3 A", "line 3 A B")]])
def test_a_conflict_costs_a_task_none_of_its_other_edits_in_that_file(editors, server, redo):
    editors.write("f", LINES)
    after = together(2)
    mine = [edit("f", "line 3", "line 3 B"), edit("f", "line 8", "line 8 B")]
    server.brain = steps(a=[edit("f", "line 3", "line 3 A"), after(0)], b=[*mine, after(0.1), *redo])
    both = LINES.replace("line 3", "line 3 A B").replace("line 8", "line 8 B")
    assert run(editors, BOTH).files == {"f": both if redo else LINES.replace("line 3", "line 3 A")}


def test_a_moved_file_takes_along_what_a_sibling_changed_meanwhile(editors, server):
    editors.write("f", LINES)
    after = together(2)
    server.brain = steps(
        a=[edit("f", "line 1", "A"), after(0)],
        b=[call("move_file", file_path="f", new_path="g"), edit("g", "line 8", "B"), after(0.1)],
    )
    assert run(editors, BOTH).files == {"f": None, "g": LINES.replace("line 1", "A").replace("line 8", "B")}


def test_many_typed_tasks_that_append_to_one_file_all_land_after_one_redo_each(editors, server):
    editors.write("log", "END\n")
    after = together(20)

    async def brain(request):
        if request.turn % 2 == 0:
            return edit("log", "END", f"{request.prompt}\nEND")
        return await after(0, submit(ok=True))(request) if request.turn == 1 else submit(ok=True)

    server.brain = brain
    each = "(n) => work(`${n}`, {responseSchema: {type: 'object'}})"
    outcome = run(editors, f"await Promise.all([...Array(20).keys()].map({each}))")
    assert outcome.answer == [{"ok": True}] * 20
    assert sorted(outcome.files["log"].split()) == sorted([*map(str, range(20)), "END"])
    assert max(Counter(request.prompt for request in server.requests).values()) == 4


@pytest.mark.parametrize("seed", range(3))
def test_any_edits_to_separate_lines_give_the_file_that_making_them_in_turn_gives(editors, server, seed):
    chance = random.Random(seed)
    lines = [f"<{n}>\n" for n in range(24)]
    editors.write("f", "".join(lines))
    after, plans = together(8), {}
    for n in chance.sample(range(0, 24, 2), 8):
        new = chance.choice(["", f"new {n}\n", f"<{n}>\nmore {n}\n", "=======\n<<<<<<< x\n"])
        plans[str(n)], lines[n] = [edit("f", lines[n], new), after(chance.random() / 50)], new
    server.brain = steps(**plans)
    assert run(editors, f"await Promise.all({[*plans]}.map((name) => work(name)))").files == {"f": "".join(lines)}


def test_a_task_that_is_tried_again_goes_on_with_its_own_edits(editors, server):
    server.brain = steps(a=[write("f", "kept"), lambda _: http_error(400)])
    assert run(editors, "await work('a')").files == {}
    server.brain = steps(a=[None, call("read_file", file_path="f"), lambda request: request.last])
    outcome = editors.outcome("resume")
    assert (outcome.answer, outcome.files, outcome.changed_files) == ("1\tkept", {"f": "kept"}, [])


def test_with_write_on_a_task_reaches_the_disk_only_when_it_succeeds(editors, server):
    editors.configure(workspace={"write": True})
    server.brain = steps(a=[write("a", "A")], b=[write("b", "B"), Reply(stop="refused")])
    assert run(editors, BOTH).files == {}
    assert ((editors.root / "a").read_text(), (editors.root / "b").exists()) == ("A", False)


def test_deleting_moving_and_replacing_show_in_every_way_of_looking(project):
    for path in ("src/a.py", "src/deep/b.py", "lone/c.py"):
        project.write(path, "old old\n")
    project.write("src/logo.png", b"\x89PNG\0\xff")
    (project.root / "link").symlink_to("lone/c.py")
    outcome = run(
        project,
        SAFELY
        + """[
        await safely(tools.deleteFile('link')),
        await safely(tools.deleteFile('lone')),
        await safely(tools.moveFile({filePath: 'src', newPath: 'src/in'})),
        await safely(tools.moveFile({filePath: 'src/a.py', newPath: 'lone/c.py'})),
        await safely(tools.moveFile({filePath: 'src/a.py', newPath: '.env'})),
        await safely(tools.deleteFile('agents.yaml')),
        await tools.deleteFile('lone/c.py'),
        await tools.writeFile({filePath: 'lone', content: 'now a file'}),
        await tools.moveFile({filePath: 'src', newPath: 'lib'}),
        await tools.editFile({filePath: 'lib/a.py', oldString: 'old', newString: '\\\\1', replaceAll: true}),
        await safely(tools.readFile('src/a.py')),
        (await tools.ls()).filter((path) => /^(l[io][bn]e?|src)\\/?$/.test(path)),
        (await tools.grep({pattern: 'old old', path: '**/*.py'})).map((match) => match.path),
    ]""",
    )
    refusals = ["is a link", "is a folder", "into itself", "exists already", "denied", "own config"]
    assert all(why in answer for why, answer in zip(refusals, outcome.answer, strict=False)), outcome.answer
    assert outcome.answer[9:] == [
        "Edited lib/a.py in 2 places.",
        "! no file src/a.py in the workspace",
        ["lib/", "lone"],
        ["lib/deep/b.py"],
    ]
    assert (outcome.files["lib/a.py"], outcome.files["lib/logo.png"]) == ("\\1 \\1\n", b"\x89PNG\0\xff")
    project.cli("apply")
    assert (project.root / "lone").read_text() == "now a file"
    assert ((project.root / "src").exists(), (project.root / "lib/logo.png").read_bytes()) == (False, b"\x89PNG\0\xff")


def test_approving_writes_covers_every_tool_that_can_change_a_file(editors):
    editors.write("f", "x")
    editors.configure(approve=["write_file"])
    for code in ("tools.deleteFile('f')", "tools.moveFile({filePath: 'f', newPath: 'g'})", "tools.execute('rm f')"):
        assert "needs approval" in run(editors, f"await {code}").reason


def test_a_users_tool_keeps_a_name_that_is_now_built_in_and_is_said_to_see_the_disk(project, server):
    project.write("mine.py", "def execute():\n    return 'all passed'")
    project.configure(tools={"execute": {"python": "mine:execute"}}, agent={"tools": ["default", "execute"]})
    server.brain = lead(call("execute"), write("f", "x"), call("execute"), call("eval", code="await tools.execute()"))
    project.outcome("run", "go")
    note = "Python and MCP tools see the disk, so they did not see the pending changes to f"
    assert server.requests[-1].results == ["all passed", "Wrote f.", f"all passed\n[{note}]", f"all passed\n{note}."]


def test_the_lead_is_told_who_can_write_and_what_its_tasks_changed(editors, server):
    editors.configure(models={"cheap": editors.config["models"]["main"] | {"model": "openai:cheap"}})
    script = (
        "await task({description: 'Rename x', model: 'cheap'}); await task({description: 'a', subagentType: 'worker'})"
    )
    server.brain = lead(
        call("eval", code=script), tasks=lambda request: write("f", "x") if request.last == "a" else "done"
    )
    told = editors.outcome("run", "go").answer
    assert told == "done\ngeneral-purpose cannot write, so its tasks changed no file.\nIts tasks changed 1 file: f"
    system = server.requests[0].system
    assert "- worker: (writes, runs commands) Works" in system
    assert "task({model}) takes: cheap, main" in system
    assert "Writes are virtual" in system
    assert [request.body["model"] for request in server.tasks] == ["cheap", "scripted", "scripted"]
    assert editors.js("(await subagents()).map((each) => [each.canWrite, each.canExecute])") == [
        [False] * 2,
        [True] * 2,
    ]


def stored_bytes(project):
    return sum(file.stat().st_size for file in (project.root / ".deepagent").glob("runs.db*"))


def test_forty_edits_of_a_large_file_are_stored_about_once_and_pruned_with_their_run(project):
    text = "".join(f"<{n}> {random.Random(n).randbytes(20).hex()}\n" for n in range(10_000))
    project.write("big", text)
    edits = "for (let n = 0; n < 40; n++) await tools.editFile({filePath: 'big', oldString: `<${n * 200}>`, newString: 'x'})"
    files = run(project, edits).files
    assert stored_bytes(project) < len(text)
    assert project.outcome("resume").files == files
    project.cli("runs", "--prune", "--all", "--keep", 0)
    assert stored_bytes(project) < 100_000


def test_a_damaged_blob_is_reported_and_never_applied(project):
    run(project, "await tools.writeFile({filePath: 'f', content: 'x'.repeat(1000)})")
    with closing(sqlite3.connect(project.root / ".deepagent/runs.db")) as database, database:
        database.execute("UPDATE blobs SET data = substr(data, 1, length(data) - 1) || x'00'")
    assert "damaged" in project.cli("apply", code=3).stderr
    assert not (project.root / "f").exists()


@pytest.mark.parametrize(
    ("number", "files"),
    [(1, {"note.txt": b"a note"}), (2, {"text.txt": b"new " * 100, "logo.bin": b"\0\xff" * 200, "gone.txt": None})],
)
def test_the_virtual_files_of_each_stored_format_can_be_applied_and_undone(project, number, files):
    (project.root / ".deepagent").mkdir()
    shutil.copy(REPOSITORY / f"tests/fixtures/store-format-{number}.db", project.root / ".deepagent/runs.db")
    project.write("gone.txt", "old")

    def on_disk():
        paths = {name: project.root / name for name in files}
        return {name: path.read_bytes() if path.exists() else None for name, path in paths.items()}

    before = on_disk()
    project.cli("apply", "--workspace", ".")
    assert on_disk() == files
    project.cli("apply", "--undo", "--workspace", ".")
    assert on_disk() == before
