import re

import pytest

from tests.project import lead
from tests.scripted import Reply, call, submit


def todos(*statuses):
    return call("write_todos", todos=[{"content": f"step {n}", "status": status} for n, status in enumerate(statuses)])


@pytest.mark.slow
def test_a_lead_fans_out_a_thousand_typed_tasks_and_merges_them(project, server):
    for n in range(1000):
        project.write(f"data/{n}.txt", str(n))
    script = """const files = await tools.glob({pattern: "data/*.txt"});
        const results = await Promise.all(files.map((file) => task({description: file, subagentType: "worker",
          responseSchema: {type: "object", properties: {n: {type: "integer"}}, required: ["n"]}})));
        results.reduce((sum, {n}) => sum + n, 0)"""
    server.brain = lead(
        call("eval", code=script),
        tasks=lambda request: (
            submit(n=int(request.last.split("\t")[1])) if request.turn else call("read_file", file_path=request.prompt)
        ),
    )
    done = project.cli("run", "add them up")
    assert done.stdout == "499500\n"
    assert "1,000 tasks, 0 failed, 220,220 tokens, unpriced" in done.stderr


@pytest.mark.parametrize(
    ("config", "gone", "words"),
    [
        ({"subagents": False}, {"task", "run_workflow"}, r"subagent|task\(|workflow"),
        ({"interpreter": False}, {"eval", "run_workflow"}, "eval|javascript|workflow"),
        ({"interpreter": {"subagents": False}}, {"run_workflow"}, r"task\(|workflow"),
        ({"agent": {"todos": False}}, {"write_todos", "read_todos"}, "todo"),
    ],
)
def test_a_capability_that_is_off_leaves_no_tool_and_no_text(project, server, config, gone, words):
    project.team().run("hi")
    project.configure(**config)
    project.team().run("hi")
    on, off = server.requests
    assert set(on.tools) - set(off.tools) == gone
    assert re.search(words, on.system, re.IGNORECASE)
    assert not re.search(words, off.system, re.IGNORECASE)


def test_without_interpreter_subagents_scripts_cannot_delegate_but_a_person_can(project, server):
    project.configure(interpreter={"subagents": False})
    server.brain = lead(
        call("eval", code="[typeof task, typeof workflow]"), call("task", description="x", subagent_type="worker")
    )
    project.team().run("go")
    assert server.lead[-1].results == ['["undefined","undefined"]', "did x"]
    assert project.js('await task({description: "y", subagentType: "worker"})') == "did y"


def test_the_script_that_the_prompt_shows_runs(project, server):
    project.write("src/a.py", "x = 1")

    def brain(request):
        if not request.is_lead:
            return submit(risks=["none"])
        (script,) = re.findall(r"```js\n(.*?)```", request.system, re.DOTALL)
        return request.last if request.turn else call("eval", code=script)

    server.brain = brain
    assert project.team().run("a workflow, please").answer == '[["src/a.py",["none"]]]'


def test_swallowed_failures_are_told_to_the_lead_and_exit_3(project, server):
    script = 'await task({description: "x", subagentType: "nobody"}).catch(() => {}); "all good"'
    server.brain = lead(call("eval", code=script), call("eval", code="1"), "the answer")
    done = project.cli("run", "go", code=3)
    assert "1 of 1 task failed: 1 unknown_subagent" in server.lead[-1].results[0]
    assert done.stdout == "the answer\n"


def test_a_failure_that_the_script_retries_away_is_not_left_failed(project, server):
    replies = iter([Reply(stop="refused"), "second time"])
    script = 'const go = () => task({description: "x", subagentType: "worker"}); await go().catch(go)'
    server.brain = lead(call("eval", code=script), tasks=lambda _: next(replies))
    assert project.cli("run", "go").stdout == "second time\n"


def test_a_corrected_script_does_not_pay_again_for_what_the_broken_one_finished(project, server):
    fan_out = 'const all = await Promise.all(["a", "b", "b"].map((description) => task({description, subagentType: "worker"})));'
    server.brain = lead(
        call("eval", code=f"{fan_out} all.nope()"),
        call("eval", code=f"{fan_out} all.length"),
        call("eval", code=fan_out),
    )
    project.team().run("go")
    assert "TypeError" in server.lead[-1].results[0]
    assert server.lead[-1].results[1] == "3"
    assert len(server.tasks) == 6, "three for the broken script, none for its correction, three for a new request"


def test_open_todos_are_recited_and_a_lead_that_stops_is_reminded_once(project, server):
    server.brain = lead(todos("completed", "in_progress"), call("ls"), "early", "final")
    outcome = project.team().run("go")
    assert server.lead[2].last.endswith("\n\nOpen todos:\n- [in_progress] step 1")
    assert "You stopped with open todos" in server.lead[3].last
    assert (outcome.answer, len(server.lead), [todo.status for todo in outcome.todos]) == (
        "final",
        4,
        ["completed", "in_progress"],
    )


def test_two_todo_lists_and_two_evals_in_one_turn_land_in_order(project, server):
    both = [
        *todos("pending").calls,
        *todos("completed").calls,
        ("eval", {"code": "await tools.ls(); var x = 1"}),
        ("eval", {"code": "x + 1"}),
    ]
    server.brain = lead(Reply(calls=both), call("read_todos"))
    project.team().run("go")
    assert server.lead[-1].results[3:] == ["2", '[{"content":"step 0","status":"completed"}]']


def test_a_long_conversation_is_summarized_whole_and_keeps_its_request_and_todos(project, server):
    project.configure_model(context_tokens=8000)
    for n in range(12):
        project.write(f"{n}.txt", f"MARK{n}. " + "word " * 600)
    script = iter(
        [
            todos("in_progress"),
            *(call("read_file", file_path=f"{n}.txt") for n in range(12)),
            todos("completed"),
            Reply("end"),
        ]
    )

    def brain(request):
        reply = (
            next(script)
            if request.is_lead
            else Reply("SUMMARY " + " ".join(sorted(set(re.findall(r"MARK\d+\.", request.prompt)))))
        )
        reply.usage = (request.size // 3, 10, 0)
        return reply

    server.brain = brain
    assert project.team().run("read them all").answer == "end"
    assert max(request.size for request in server.requests) < 8000 * 3
    late = server.lead[-2]
    assert "SUMMARY" in late.prompt
    assert "read them all" in late.prompt
    assert "step 0" in late.last
    assert len(set(re.findall(r"MARK\d+\.", str(late.turns)))) == 12


@pytest.mark.parametrize("reply", [Reply("half an ans", stop="truncated"), Reply(""), call("ls")])
def test_a_lead_without_a_whole_answer_does_not_pass(project, server, reply):
    project.configure(limits={"max_turns": 5})
    server.brain = lambda _: reply
    assert project.cli("run", "go", code=3).stdout == ""


def test_with_400_subagents_the_prompt_stays_small_and_each_can_be_found(project, server):
    def size_with(number):
        for n in range(number):
            project.write(f"subagents/s{n}.yaml", f"description: Reviews topic{n}x for faults of its own kind")
        server.brain = lead(call("find_subagents", query="topic399x"))
        return project.team().run("go").answer, server.lead[-2].size

    (_, few), (found, many) = size_with(10), size_with(400)
    assert found == "- s399: Reviews topic399x for faults of its own kind"
    assert many < 2 * few


def test_the_lead_runs_saved_workflows_and_hears_of_wrong_arguments(project, server):
    project.write(
        "workflows/double.js",
        'export const meta = {description: "Doubles", args: {n: {type: "integer", required: true}}};\nargs.n * 2',
    )
    server.brain = lead(
        call("run_workflow", name="double", args={"n": 4}),
        call("eval", code='await workflow("double", {n: 5}) + 1'),
        call("run_workflow", name="duble"),
        call("run_workflow", name="double", args={"m": 1}),
    )
    project.team().run("go")
    four, five, unknown, wrong = server.lead[-1].results
    assert (four, five) == ("8", "11")
    assert 'did you mean "double"' in unknown
    assert 'no argument "m"' in wrong


def test_any_model_can_be_given_the_help_of_a_small_one(project, server):
    project.configure_model(small=True)
    project.write("a.txt", "the text")
    server.brain = lambda request: request.prompt
    assert "the text" in project.js("await task({description: 'Read a.txt'})")
    assert server.requests[0].tools == {}
