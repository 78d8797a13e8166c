import asyncio
import json
import random
import re
import subprocess

import pytest

from tests.project import edit, lead, steps, wait_for, write
from tests.scripted import Reply, call, http_error, submit

GOOD, BAD = write("f", "good"), write("f", "bad")


@pytest.fixture
def checked(editors):
    editors.write("f", "start")
    editors.configure(checks={"test": "touch litter; grep -q good f || { echo not good: $(cat f); exit 7; }"})
    return editors


def checks_of(project):
    return [check["exit_code"] for check in project.json("show", "--json")["checks"]]


@pytest.mark.parametrize("is_typed", [False, True])
def test_a_failed_check_goes_back_to_the_agent_and_only_a_pass_counts(checked, server, is_typed):
    answer = submit(said="it passes") if is_typed else "it passes"
    server.brain = steps(a=[BAD, answer, GOOD, answer])
    schema = json.dumps({"type": "object"} if is_typed else None)
    checked.save_workflow(f"await work('a', {{check: 'test', responseSchema: {schema}}})")
    outcome = checked.outcome("workflow", "job")
    assert (outcome.status, outcome.files, checks_of(checked)) == ("done", {"f": "good"}, [7, 0])
    assert "exit code 7:\n\nnot good: bad" in server.requests[2].last


@pytest.mark.parametrize(
    ("replies", "runs"), [([BAD], 1), ([each for n in range(9) for each in (write("f", f"bad {n}"), "done")], 4)]
)
@pytest.mark.slow
def test_a_task_that_gives_up_or_keeps_failing_leaves_nothing_until_it_is_retried(checked, server, replies, runs):
    checked.write("subagents/worker.yaml", "description: Works\ntools: [write_file]\ncheck: test")
    server.brain = steps(a=replies)
    assert checked.js("await work('a')") == "! check_failed"
    assert (checks_of(checked), checked.outcome("resume").files) == ([7] * runs, {})
    server.brain = lambda request: GOOD if "was not accepted" in request.last else "done"
    assert checked.outcome("resume", retry_failed=True).files == {"f": "good"}


def test_a_script_tries_several_drafts_and_keeps_the_one_that_passes(checked, server):
    server.brain = steps(
        a=[BAD], b=[GOOD], c=[call("read_file", file_path="f"), write("g", "G"), lambda r: r.results[0]]
    )
    checked.save_workflow("""
        const [a, b] = await Promise.all(['a', 'b'].map((name) => draft(request(name))));
        const seen = [await tools.readFile('f'), await check('test'), (await check('test', a)).ok, (await check('test', b)).ok];
        const c = await draft(request('c', {from: b}));
        const code = (call) => call.catch((error) => error.code);
        [...seen, c.value, c.files, await code(check('test', [a, b])), await merge(c), await code(merge(a)),
         await code(merge('t99')), await code(draft({description: 'x'})), await code(check('tset'))]""")
    outcome = checked.outcome("workflow", "job")
    assert outcome.answer == [
        *("start", {"ok": False, "exitCode": 7, "output": "not good: start\n"}, False, True, "1\tgood", ["f", "g"]),
        *("conflict", ["f", "g"], "conflict", "invalid_arguments", "invalid_arguments", "tool"),
    ]
    assert outcome.files == {"f": "good", "g": "G"}


def test_a_resume_checks_again_only_where_a_retried_task_changed_the_files(checked, server):
    server.brain = steps(a=[GOOD], b=[lambda _: http_error(400)])
    assert (
        checked.js(
            "await work('a'); const first = await check('test'); await work('b'); [first.ok, (await check('test')).ok]"
        )
        == [True] * 2
    )
    server.brain = steps(b=[call("read_file", file_path="f"), BAD])
    assert (checked.outcome("resume").answer, checks_of(checked)) == ([True, False], [0, 0, 7])


def test_tasks_that_ran_a_command_or_a_check_are_not_cached(checked, server):
    checked.write("f", "good")
    server.brain = steps(a=[call("execute", command="true")], b=[])
    for _ in range(2):
        checked.js("[await work('a'), await work('b', {check: 'test'})]", cache=True)
    assert server.count == 6


def test_a_leads_variables_may_have_the_names_of_the_helpers(checked, server):
    scripts = ["const check = 5; function merge(x) { return x + 1 }", "merge(check)", "(await check('test')).exitCode"]
    server.brain = lead(*(call("eval", code=code) for code in scripts))
    checked.outcome("run", "go")
    assert server.requests[-1].results[1:] == ["6", "7"]
    assert "Checks: test (touch litter;" in server.requests[0].system


def test_run_and_apply_exit_1_and_write_nothing_unless_the_check_passes(checked, server):
    server.brain = lead(BAD, "all tests pass")
    assert "not good: bad" in checked.cli("run", "go", "--check", "test", code=1).stderr
    for flags in ([], ["--check", "test"]):
        assert "wrote nothing" in checked.cli("apply", *flags, code=1).stderr
    assert ("+bad" in checked.cli("apply", "--dry-run", "--no-check").stdout, server.count) == (True, 2)
    assert checked.outcome("run", "go", checks=["test"]).code == "check_failed"
    assert 'did you mean "test"' in checked.cli("run", "go", "--check", "tset", code=2).stderr
    server.brain = lead(GOOD, write("g", "G"), "ok")
    checked.cli("run", "go", "--check", "test")
    checked.cli("apply", "--only", "g", code=1)
    checked.write("g", "the user's")
    assert "wrote nothing" in checked.cli("apply", code=3).stderr
    assert (checked.root / "f").read_text() == "start"
    assert 'the check "test" passed' in checked.cli("apply", "--only", "f").stderr
    assert ((checked.root / "f").read_text(), (checked.root / "litter").exists()) == ("good", False)


def test_validate_names_an_unknown_check(checked):
    checked.write("subagents/worker.yaml", "description: Works\ncheck: tests")
    assert 'worker.yaml:2:8: unknown check "tests"; did you mean "test"?' in checked.cli("validate", code=1).stdout


def snapshot(project):
    files = (path for path in (project.root / "src").rglob("*") if path.is_file())
    return {str(path): (path.read_bytes(), path.stat().st_mode) for path in files}


CHANGES = """
    await tools.editFile({filePath: 'src/a', oldString: 'one', newString: 'two'});
    await tools.editFile({filePath: 'src/a', oldString: 'two', newString: 'three'});
    await tools.execute('cd src; rm deep/b; mkdir -p new/er; mv tool new/er/tool; chmod +x a; echo c > c; : > empty')"""


@pytest.fixture
def tree(editors):
    for name in ("a", "deep/b", "tool"):
        editors.write(f"src/{name}", f"one {name}\n")
    (editors.root / "src/tool").chmod(0o755)
    return editors


@pytest.mark.parametrize("writes", [False, True])
def test_undo_takes_back_what_reached_the_disk_and_it_can_be_applied_again(tree, writes):
    tree.configure(workspace={"write": writes})
    before = snapshot(tree)
    tree.js(CHANGES)
    tree.cli("apply")
    after = snapshot(tree)
    assert "would restore 6 files" in tree.cli("apply", "--undo", "--dry-run").stderr
    assert snapshot(tree) == after != before
    tree.cli("apply", "--undo")
    assert (snapshot(tree), (tree.root / "src/new").exists()) == (before, False)
    assert "nothing on the disk to undo" in tree.cli("apply", "--undo", code=2).stderr
    tree.cli("apply")
    assert snapshot(tree) == after
    tree.write("src/a", "the user's")
    assert "refused src/a: it changed on disk since the run wrote it" in tree.cli("apply", "--undo", code=3).stderr
    assert snapshot(tree).keys() == after.keys()
    tree.cli("apply", "--undo", "--only", "src/c")
    assert ((tree.root / "src/a").read_text(), (tree.root / "src/c").exists()) == ("the user's", False)


def test_git_makes_the_same_of_the_patch_and_only_takes_a_move_whole(tree):
    tree.js(CHANGES)
    patch = tree.cli("apply", "--dry-run").stdout
    assert "moved   src/tool -> src/new/er/tool" in tree.cli("apply", "--only", "src/new").stderr
    assert ((tree.root / "src/tool").exists(), (tree.root / "src/c").exists()) == (False, False)
    assert "matches none" in tree.cli("apply", "--only", "*.py", code=2).stderr
    tree.cli("apply")
    applied = snapshot(tree)
    tree.cli("apply", "--undo")
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=tree.root, check=True)
    assert snapshot(tree) == applied


def renamer(wrong=(), repairs=True, independent=False):
    """Editors that rename `old` to `new`, except in the `wrong` files."""

    def brain(request):
        report = submit(done=True, summary="Did it")
        if "Plan this change" in request.prompt:
            files = [f"lib/{n}.sh" for n in range(4)]
            return submit(files=files, notes="call it new", pattern="old", independent=independent)
        if "the check (" in request.prompt:
            return edit("lib/2.sh", "nwe", "new") if repairs and not request.turn else report
        path = request.prompt.partition("lies in ")[2].partition(",")[0]
        return report if request.turn else edit(path, "old", "nwe" if path in wrong else "new")

    return brain


@pytest.fixture
def library(starter):
    for n in range(4):
        starter.write(f"lib/{n}.sh", "old\n" if n else "old() { true; }\n")
    starter.configure(checks={"test": "set -e; for f in lib/*.sh; do . $f; done"})
    return starter


def change(project, **args):
    return project.outcome("workflow", "change", {"task": "Rename old to new", "format": "json"} | args)


@pytest.mark.parametrize("args", [{}, {"pattern": r"\bold\b", "input": "lib"}, {"input": "lib/*.sh"}])
def test_change_repairs_a_wrong_edit_before_anything_lands(library, server, args):
    server.brain = renamer(wrong=["lib/2.sh"])
    outcome = change(library, **args)
    assert (outcome.status, outcome.answer["repair"], checks_of(library)) == ("done", "Did it", [0, 127, 0])
    assert outcome.files == {f"lib/{n}.sh": "new\n" if n else "new() { true; }\n" for n in range(4)}


def test_change_shows_editors_their_lines_and_is_applied_whole_or_not_at_all(library, server):
    library.write("lib/1.sh", "# far\n" + "#\n" * 9 + "old\n")
    server.brain = renamer(wrong=["lib/2.sh"])
    told = library.cli("workflow", "change", "-a", "task=Rename old to new").stderr
    assert re.findall(r'(\w+): the check "test" ([a-z ]+),', told) == [
        ("passed", "before any change"),
        ("failed", "on the changes"),
    ]
    prompt = next(request.prompt for request in server.requests if "lies in lib/1.sh" in request.prompt)
    assert ("10\t#\n11\told" in prompt, "far" in prompt) == (True, False)
    library.write("lib/3.sh", "old # mine\n")
    assert "the files go together" in library.cli("apply", code=3).stderr
    assert (library.root / "lib/0.sh").read_text() == "old() { true; }\n"
    assert "wrote 3 files" in library.cli("apply", "--no-check", code=3).stderr


@pytest.mark.slow
def test_a_chat_applies_a_checked_change_whole_or_not_at_all(library, server):
    server.brain = lead(call("run_workflow", name="change", args={"task": "Rename"}), tasks=renamer())
    library.cli("chat", stdin="go\n")
    library.write("lib/3.sh", "old # mine\n")
    assert "nothing was written" in library.cli("chat", "--continue", stdin="/apply\n").stdout
    assert (library.root / "lib/0.sh").read_text() == "old() { true; }\n"


def test_change_that_cannot_pass_says_so_and_leaves_nothing(library, server):
    server.brain = renamer(wrong=["lib/2.sh"], repairs=False)
    outcome = change(library)
    assert (outcome.status, outcome.answer["ok"], outcome.files) == ("incomplete", False, {})
    assert "nwe: command not found" in outcome.answer["missing"][0]["reason"]
    assert len(change(library, keep=True).files) == 4


def test_change_checks_each_edit_that_should_stand_alone(library, server):
    library.write("lib/0.sh", "old() { true; }; new() { true; }\n")
    server.brain = renamer(wrong=["lib/2.sh"])
    outcome = change(library, input="lib/[123].sh", check_each="test")
    assert ([gap["id"] for gap in outcome.answer["missing"]], outcome.files) == (["lib/2.sh"], {})


def test_change_makes_in_turn_the_edits_that_strayed_into_the_same_lines(library, server):
    library.write("news", "END\n")

    def brain(request):
        path = request.prompt.partition("lies in ")[2].partition(",")[0]
        return edit("news", "END", f"{path}\nEND") if request.turn == 1 else renamer()(request)

    server.brain = brain
    assert change(library, input="lib").files["news"].split() == [*(f"lib/{n}.sh" for n in range(4)), "END"]


@pytest.mark.parametrize(
    ("checks", "argument", "words"),
    [
        ({"test": "pytset"}, "keep=false", "fails before any change (exit code 127)"),
        ({}, "check=lint", 'no check "lint"; the config has test'),
        ({}, "editor=judge", "judge cannot change files"),
    ],
)
def test_change_spends_nothing_on_a_job_that_cannot_succeed(library, server, checks, argument, words):
    library.configure(checks=checks)
    assert words in library.cli("workflow", "change", "-a", "task=x", "-a", argument, code=2).stderr
    assert server.count == 0


@pytest.mark.slow
@pytest.mark.parametrize("writes", [False, True])
def test_editing_tasks_that_are_killed_at_random_end_with_the_same_files(editors, server, writes):
    chance, tasks = random.Random(writes), 200
    editors.write("shared", "".join(f"<{n}>\n" for n in range(tasks)))
    for n in range(tasks):
        editors.write(f"in/{n}", f"{n}\n")
    editors.configure(checks={"test": "test -e shared"}, workspace={"write": writes})
    each = "(n) => work(`${n}`, n % 10 ? {} : {check: 'test'})"
    editors.save_workflow(f"(await Promise.all([...Array({tasks}).keys()].map({each}))).length")

    async def brain(request):
        await asyncio.sleep(chance.random() / 100)
        n = request.prompt
        plan = [
            edit("shared", f"<{n}>", f"[{n}]"),
            call("move_file", file_path=f"in/{n}", new_path=f"out/{n}"),
            call("execute", command=f"echo once >> out/{n}"),
            Reply(stop="refused") if int(n) % 50 == 7 else "done",
        ]
        return plan[request.turn]

    server.brain, command, kills = brain, ["workflow", "job"], sorted(chance.sample(range(20, 760), 6))
    for moment in kills:
        process = editors.start(*command)
        wait_for(lambda moment=moment: server.count >= moment, seconds=120)
        process.kill()
        process.communicate()
        command = ["resume"]
    editors.cli("resume", code=3)
    editors.cli("apply")
    landed = [n for n in range(tasks) if n % 50 != 7]
    assert {path.name: path.read_text() for path in editors.root.glob("out/*")} == {
        str(n): f"{n}\nonce\n" for n in landed
    }
    assert (editors.root / "shared").read_text().split() == [
        f"[{n}]" if n in landed else f"<{n}>" for n in range(tasks)
    ]
    assert server.count <= tasks * 4 + len(kills) * 32
    editors.cli("apply", "--undo")
    assert (len(list(editors.root.glob("in/*"))), (editors.root / "out").exists()) == (tasks, False)
    assert "[" not in (editors.root / "shared").read_text()


def test_an_agent_that_gives_up_is_quoted_and_hears_of_a_check_that_was_fixed(checked, server):
    checked.configure(checks={"test": "grpe good f"})
    server.brain = steps(a=[GOOD, "done", "The check has a typo", lambda request: request.last])
    checked.save_workflow("await task(request('a', {check: 'test'}))")
    assert 'It said: "The check has a typo"' in checked.cli("workflow", "job", code=3).stderr
    checked.configure(checks={"test": "grep good f"})
    assert "changed to: grep good f\nIt passes" in checked.cli("resume").stdout


def test_a_part_of_what_passed_a_check_is_applied_only_if_it_passes_too(checked):
    checked.js("""await tools.writeFile({file_path: 'f', content: 'good'});
        await tools.writeFile({file_path: 'g', content: ''}); await check('test')""")
    checked.cli("apply", "--only", "g", code=1)
    checked.cli("apply", "--only", "f")
    assert ((checked.root / "f").read_text(), (checked.root / "g").exists()) == ("good", False)


@pytest.mark.parametrize(
    ("keys", "fault"),
    [({"checks": {"test": " "}}, '"checks.test" is empty'), ({"sandbox": {"env": ["CI=1"]}}, "only names")],
)
def test_an_empty_check_or_a_variable_with_its_value_is_a_fault(project, keys, fault):
    project.configure(**keys)
    assert fault in project.cli("validate", code=1).stdout
