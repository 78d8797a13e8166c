import json
import os
import random
import subprocess

import pytest

from tests.project import lead, wait_for
from tests.scripted import after, call


@pytest.fixture
def evals(project, server):
    def run(*scripts):
        project.configure(limits={"max_turns": 500})
        server.brain = lead(*(call("eval", code=script) for script in scripts))
        project.outcome("run", "go")
        return server.lead[-1].results

    return run


def test_scripts_give_their_last_value_and_keep_their_variables(evals):
    cases = {
        "const a = 1, {b, c: [d = 4]} = {b: 2, c: []}; let e\nawait 0; a + b + d": "7",
        "const a = 10; class K { v = a }\nfunction f() { return new K().v }": "undefined",
        "f() + b // a comment": "12",
        "if (a > 5) { 'big' } else { 'small' }": "big",
        "try { var inner = 3; null.x } catch (error) { error.name }": "TypeError",
        "return inner": "3",
        "console.log('one', {two: 2}); ({m: new Map([['k', new Set([1n])]]), n: NaN})": 'one {"two":2}\n{"m":{"k":["1"]},"n":"NaN"}',
        "{total: a}": '{"total":10}',
        "const loop = {}; loop.self = loop; loop": '{"self":"[circular]"}',
        "const task = 'mine'; task": "mine",
        "typeof task": "function",
        "const tools = [], n = 1": "undefined",
        "n": "1",
        "let turns = 0; while (turns < 250000) turns = await (turns + 1); turns": "250000",
        "[typeof fetch, typeof require, typeof process, typeof std, typeof os].join()": ",".join(["undefined"] * 5),
        "'😀'.slice(0, 1) + '\\\\ud83d'": "\ufffd\\ud83d",
    }
    assert dict(zip(cases, evals(*cases), strict=True)) == cases


@pytest.mark.slow
def test_declarations_mean_the_same_as_in_plain_javascript(evals):
    """Seeded programs run once as evals, which are rewritten, and once inside a function, which is not."""
    chance = random.Random(7)
    forms = [
        "const {n} = {v}", "let {n} = {v}, {n}2 = [{v}]", "var {n} = {v}", "let {n}", "const {{k: {n} = {v}}} = {{}}",
        "const [, {n}, ...{n}r] = [0, {v}, 1]", "function {n}() {{ return {v} }}", "class {n} {{ static s = {v} }}",
        "const {n} = `é${{{v}}}\n`", "const {n} = (() => {{ const local = {v}; return local }})()", "/* 한 */ let {n} = await {v}",
    ]  # fmt: skip
    scripts = []
    for program in range(60):
        names = [f"v{program}_{index}" for index in range(5)]
        lines = [
            chance.choice(forms).format(n=name, v=chance.choice(["1", "'s;'", "(2, 3)", "[4]", "null"]))
            for name in names
        ]
        code = "".join(line + chance.choice([";", "\n", ";\n", " // c\n"]) for line in lines)
        probe = f"[{', '.join(names)}].map(String)"
        scripts += [f"await (async () => {{ {code}\n; return {probe} }})()", code, probe]
    results = evals(*scripts)
    assert not [result for result in results if result.startswith("Error")]
    assert results[0::3] == results[2::3]


def test_errors_are_plain_and_name_their_line(evals):
    syntax, thrown, never, value, tool = evals(
        "1;\nconst = 2", "1;\n\nnull.x", "await new Promise(() => {})", "throw 5", "await tools.raedFile('a')"
    )
    assert "SyntaxError" in syntax
    assert "line 2" in syntax
    assert "TypeError: cannot read property 'x' of null (line 3)" in thrown
    assert "can never settle" in never
    assert "Uncaught 5" in value
    assert 'did you mean "readFile"' in tool


def test_an_oversized_result_is_cut_and_stays_whole_in_a_variable(evals):
    cut, length = evals("'x'.repeat(100000)", "result_s1.length")
    assert len(cut) < 20_000
    assert "result_s1" in cut
    assert length == "100000"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("while (true) {}", "cpu_seconds"),
        ("for (;;) try { 'x'.repeat(1e7) } catch {}", "cpu_seconds"),
        ("for (;;) await 0", "cpu_seconds"),
        ("/(a+)+$/.test('a'.repeat(60) + 'b')", "cpu_seconds"),
        ("const hog = []; for (;;) hog.push('x'.repeat(1e6) + hog.length)", "memory_mb"),
        ("const hog = []; for (;;) hog.push(new Array(1e5).fill(0))", "memory_mb"),
        ("function down() { down() } down()", "stack"),
    ],
)
@pytest.mark.slow
def test_a_runaway_script_is_stopped_and_earlier_variables_survive(project, server, evals, script, cause):
    project.configure(interpreter={"cpu_seconds": 1, "memory_mb": 32})
    first, stopped, again = evals(
        "const kept = [Math.random(), Date.now(), await task({description: 'x'})]; kept", script, "kept"
    )
    assert cause in stopped
    assert "variables were lost" in stopped
    assert again == first
    assert len(server.tasks) == 1


def test_waiting_for_tasks_is_not_cpu_time(project, server):
    project.configure(interpreter={"cpu_seconds": 0.3})
    server.brain = lambda _: after(1, "slow")
    assert project.js("await task({description: 'x'})") == "slow"


def test_the_child_gets_no_keys_and_does_not_outlive_a_killed_parent(project, server):
    project.save_workflow("await task({description: 'x'}); for (;;) {}")
    parent = project.start("workflow", "job", env={"SOME_API_KEY": "hush"})
    wait_for(lambda: server.requests)
    (child,) = subprocess.run(["pgrep", "-P", str(parent.pid)], capture_output=True, text=True).stdout.split()
    if os.path.exists(environ := f"/proc/{child}/environ"):
        with open(environ, "rb") as file:
            assert b"hush" not in file.read()
    parent.kill()
    state = lambda: subprocess.run(["ps", "-o", "stat=", "-p", child], capture_output=True, text=True).stdout.strip()  # noqa: E731
    assert wait_for(lambda: state()[:1] in ("", "Z"), 3)


def test_values_cross_into_scripts_as_data(project, server):
    value = {"__proto__": {"admin": True}, "text": '"); throw 1; ("\u2028'}
    server.brain = lambda _: json.dumps(value)
    assert project.js(
        "const v = await task({description: 'x', responseSchema: {type: 'object'}}); [v, v.admin ?? null]"
    ) == [value, None]


def test_half_of_a_surrogate_pair_does_no_harm(project):
    assert project.js("const half = '😀'[0]; [half, await task({description: half})]") == ["\ufffd", "did \ufffd"]
