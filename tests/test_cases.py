"""`deepagent test`: case files, what they can expect, and the reports."""

import json
import re
from xml.etree import ElementTree

import pytest
import yaml

from tests.project import REPOSITORY, lead, wait_for, write
from tests.reviewers import finding
from tests.scripted import call, http_error, submit


def cases(project, *listed, file="a", **target):
    listed = [{"name": f"case {number}", "input": "go", **case} for number, case in enumerate(listed)]
    project.write(f"evals/{file}.yaml", yaml.safe_dump({**target, "cases": listed}, sort_keys=False))


def results(project, *flags, code=None):
    return project.json("test", "--format", "json", *flags, code=code)["variants"][-1]["cases"]


def statuses(project, *flags, code=None):
    return [case["status"] for case in results(project, *flags, code=code)]


TYPED = {"label": "Bug", "sure": True, "count": 3, "items": [{"text": 'say "hi"'}], "none": None}
EXPECTATIONS = [
    ({"contains": "Bug"}, {"contains": "bug"}),
    ({"contains": 'say "hi"'}, {"not_contains": 'say "hi"'}),
    ({"at": "label", "equals": " Bug"}, {"at": "label", "equals": "Bu"}),
    ({"at": "sure", "equals": "TRUE"}, {"at": "sure", "equals": 1}),
    ({"at": "count", "equals": "3"}, {"at": "count", "equals": 4}),
    ({"at": "items.0.text", "matches": "^say"}, {"at": "items.1.text", "not_contains": "x"}),
    ({"at": "items[-1]", "equals": {"text": 'say "hi"'}}, {"at": "nothing", "contains": "x"}),
    ({"called": "write_file"}, {"called": "grep"}),
    ({"not_called": "grep"}, {"not_called": "write_file"}),
    ({"max_cost": 0.001}, {"max_cost": 0.0001}),
    ({"file": "out.txt", "equals": "new"}, {"file": "other.txt", "not_contains": "x"}),
    ({"check": "made"}, {"check": "other"}),
    ({"judge": "It is kind"}, {"judge": "It is Bogus"}),
]


@pytest.mark.slow
def test_each_expectation_passes_what_it_should_and_fails_what_it_should_not(editors, server):
    editors.configure_model(price={"input": 1, "output": 1})
    editors.configure(checks={"made": "grep new out.txt && grep given in.txt", "other": "test -e other.txt"})

    def brain(request):
        if "rubric" in request.prompt:
            return submit(reason="I read it", meets_rubric="Bogus" not in request.prompt)
        return submit(**TYPED) if request.turn else write("out.txt", "new")

    server.brain = brain
    shared = {"response_schema": {"type": "object"}, "files": {"in.txt": "given"}}
    cases(editors, *({"expect": [each], **shared} for pair in EXPECTATIONS for each in pair), subagent="worker")
    wanted = ["passed", "failed"] * len(EXPECTATIONS)
    assert statuses(editors, "--record", code=1) == wanted
    assert server.count == 4
    assert statuses(editors, code=1) == wanted
    assert server.count == 4
    assert not (editors.root / "out.txt").exists()


def test_a_failure_shows_what_was_expected_what_came_and_a_run_that_opens(project, server):
    server.brain = lambda _: "All is well\n::error::forged \x1b[2J"
    cases(project, {"expect": [{"contains": "injection"}]}, {"expect": [{"contains": "well"}]}, subagent="worker")
    project.cli("run", "Something of mine")
    report = project.cli("test", "--record", code=1).stdout
    assert (
        "FAILED evals/a.yaml:3: case 0\n  expected contains: injection; came:\n  | All is well\n  | ::error" in report
    )
    assert "2 cases: 1 passed, 1 failed" in report
    command = re.search(r"open with: deepagent (.*)", report)[1].split()
    assert project.json(*command, "--json")["tasks"][0]["result"].startswith("All is well")
    assert project.json("show", "--json")["run"]["title"] == "Something of mine"
    assert "was a test" in project.cli("resume", command[1], code=2).stderr

    suite = ElementTree.fromstring(project.cli("test", "--format", "junit", code=1).stdout)[0]
    assert (suite.get("failures"), [len(case) for case in suite]) == ("1", [1, 0])
    annotations = project.cli("test", "--format", "github", code=1).stdout.splitlines()
    assert [line.partition("::")[2][:30] for line in annotations] == [
        "error::2 cases: 1 passed, 1 fa",
        "error file=evals/a.yaml,line=3",
    ]


def test_the_lead_and_a_review_of_a_change_run_in_workspaces_of_their_own(starter, server):
    for shipped in (starter.root / "evals").iterdir():
        shipped.unlink()
    starter.write("evals/site/src/a.txt", "from the folder")
    starter.write("evals/site/config.yaml", "not: a case file")
    cases(
        starter,
        {"workspace": "site", "files": {"b.txt": ""}, "expect": [{"equals": '["b.txt","config.yaml","src/a.txt"]'}]},
    )
    change = {"before": {"old.py": "x = 1\n", "use.py": "import old\n"}, "files": {"use.py": "import old\n"}}
    expect = [{"finding": {"file": "use.py", "line": 1}}, {"called": "impact"}, {"not_called": "security"}]
    cases(starter, {"input": {"base": "main"}, **change, "expect": expect}, file="b", workflow="review")

    def review(request):
        return (
            submit(reason="", confirmed=True) if "Claim" in request.prompt else submit(findings=[finding("import old")])
        )

    server.brain = lead(call("eval", code="await tools.glob('**')"), tasks=review)
    assert statuses(starter, "--record") == statuses(starter) == ["passed"] * 2


def test_findings_give_precision_and_recall(project, server):
    server.brain = lambda _: submit(
        findings=[{"file": "a.py", "line": line, "explanation": "SQL", "severity": "high"} for line in (10, 50)]
    )
    two = [{"finding": {"file": "a.py", "line": 11}}, {"finding": {"file": "a.py", "line": [9, 30], "contains": "sql"}}]
    cases(project, {"expect": two}, {"expect": [{"no_findings": True}]}, subagent="worker")
    report = project.cli("test", "--live", code=1).stdout
    assert "precision 25% (1 of 4 reported), recall 50% (1 of 2 expected)" in report


def test_a_dataset_gives_accuracy_with_an_interval_and_its_commonest_confusions(project, server):
    rows = [f"{{{{ text {n} }}}};{'bug' if n < 17 else 'billing'};{n % 2}" for n in range(20)]
    project.write("evals/rows.csv", "\n".join(["the text;label;odd", *rows]))
    server.brain = lambda _: "bug"
    case = {"dataset": "rows.csv", "input": "{{ row['the text'] }}", "expect": [{"equals": "{{ label }}"}]}
    cases(
        project,
        case | {"pass_rate": 0.85},
        case | {"pass_rate": 0.9},
        case | {"where": {"odd": 1}, "sample": 4},
        subagent="worker",
    )
    report = project.cli("test", "--record", code=1).stdout
    assert "passed evals/a.yaml:3: case 0: 17 of 20 (85%, 95% interval 64% to 95%; needs 85%)" in report
    assert "expected billing, came bug: 3 times" in report
    assert "rows.csv:19: expected equals: billing" in report
    assert ([case["total"] for case in results(project)], server.count) == ([20, 20, 4], 20)
    assert server.requests[0].prompt.startswith("{{ text")


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        ("expect: []", 'has nothing to "expect"'),
        ("expect: [{at: a}]", "this expects nothing"),
        ("expect: [{contains: ''}]", '"contains" is empty'),
        ("expect: [{contain: x}]", 'unknown key "contain"; did you mean "contains"?'),
        ("expect: [injection]", "should be a mapping"),
        ("expect: [{matches: '('}]", "missing )"),
        ("expect: [{not_called: raed_file}]", 'did you mean "read_file"?'),
        ("expect: [{check: test}]", 'unknown check "test"'),
        ("expect: [{equals: a}]\n    files: {../x: y}", "inside the workspace"),
        ("expect: [{equals: a}]\n    workspace: /", "outside the project"),
        ("expect: [{equals: a}]\n    dataset: none.csv", "no file evals/none.csv"),
        (
            "dataset: rows.csv\n    expect: [{equals: '{{ lable }}'}]",
            'undefined variable "lable"; did you mean "label"?',
        ),
        ("expect: [{equals: a}]\n  - {name: One, input: x, expect: [{equals: a}]}", "another case"),
    ],
)
def test_validate_reports_a_faulty_case_at_its_line(project, case, fault):
    project.write("evals/rows.csv", "text,label\na,b\n")
    project.write("evals/a.yaml", f"subagent: worker\ncases:\n  - name: one\n    input: go\n    {case}\n")
    (found,) = project.json("validate", "--format", "json", code=1)["faults"]
    assert fault in found["message"]
    assert (found["file"], found["line"]) == ("evals/a.yaml", 3 if "[]" in case else 5 + case.count("\n"))
    assert fault in project.cli("test", code=1).stderr


def test_other_tools_files_in_the_folder_are_left_alone(project):
    project.write("evals/promptfooconfig.yaml", "prompts: [a]\ntests: []\n")
    project.cli("validate", "--strict")
    assert "no cases" in project.cli("test", code=2).stderr


def test_a_provider_that_fails_gives_no_result_rather_than_a_failed_case(project, server):
    cases(project, {"expect": [{"not_contains": "x"}]}, subagent="worker")
    for status in (400, 401):
        server.brain = lambda _, status=status: http_error(status)
        assert statuses(project, "--record", code=3) == ["error"]
    assert not (project.root / "evals/recordings").exists()


def test_all_cases_share_one_budget_and_what_was_paid_is_not_paid_again(project, server):
    project.configure_model(price={"input": 1000, "output": 0})
    project.configure(limits={"concurrency": 1})
    cases(project, *({"input": f"go {n}", "expect": [{"contains": "go"}]} for n in range(10)), subagent="worker")
    done = project.cli("test", "--record", "--max-cost", 0.5, code=3)
    assert "limits.max_cost" in done.stdout
    assert 0 < server.count <= 5
    project.cli("test", "--record")
    assert server.count == 10


@pytest.mark.slow
def test_a_case_is_written_from_a_run_or_from_one_of_its_tasks(project, server):
    project.write("a.txt", "The text")
    schema = "{type: 'object', properties: {kind: {enum: ['bug']}}}"
    script = f"await task({{subagentType: 'worker', description: 'Sort a.txt', context: 'Shared', responseSchema: {schema}}})"

    def task(request):
        if "rubric" in request.prompt:
            return submit(reason="Same", meets_rubric=True)
        return submit(kind="bug") if request.turn else call("read_file", file_path="a.txt")

    server.brain = lead(call("eval", code=script), "It is a bug", tasks=task)
    project.cli("run", "Sort it")
    project.save_workflow(script)
    project.cli("workflow", "job")
    workflow, run = (each["id"] for each in project.json("runs", "--json"))
    for name in (run, f"{run}:t1", workflow):
        project.cli("test", "--from", name)
    (written,) = yaml.safe_load(next(project.root.glob("evals/worker-*")).read_text())["cases"]
    assert (written["files"], written["expect"]) == ({"a.txt": "The text"}, [{"at": "kind", "equals": "bug"}])
    assert statuses(project, "--record") == ["passed"] * 3
    assert "exists" in project.cli("test", "--from", run, code=2).stderr
    assert "no task" in project.cli("test", "--from", f"{run}:t9", code=2).stderr


def test_watch_runs_only_the_cases_that_a_save_touches(project, server):
    project.write("subagents/other.yaml", "description: d\nsystem_prompt: OTHER")
    cases(project, {"expect": [{"contains": "go"}]}, subagent="worker")
    cases(project, {"expect": [{"contains": "go"}]}, {"expect": [{"contains": "did"}]}, file="b", subagent="other")
    watching = project.start("test", "--live", "--watch")

    def next_round():
        while "watching" not in (line := watching.stderr.readline()):
            assert line
        return sorted(server.requests.pop().system for _ in range(len(server.requests)))

    assert next_round() == ["OTHER", "OTHER", "WORKER"]
    project.write("subagents/worker.yaml", "description: Works\nsystem_prompt: EDITED")
    assert next_round() == ["EDITED"]
    project.write("evals/b.yaml", "cases: [")
    assert wait_for(lambda: "not valid YAML" in watching.stderr.readline())
    cases(project, {"expect": [{"contains": "go"}]}, {"expect": [{"contains": "d"}]}, file="b", subagent="other")
    assert next_round() == ["OTHER"]


def test_the_starter_team_has_cases_for_every_subagent(starter):
    starter.cli("validate", "--strict")
    assert {path.stem for path in starter.root.glob("evals/*.yaml")} == {
        path.stem for path in starter.root.glob("subagents/*")
    }
    assert json.loads((REPOSITORY / "schemas/cases.schema.json").read_text()) == starter.json("schema", "cases")
