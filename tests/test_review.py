import json
import re

import jsonschema_rs
import pytest

from tests.project import REPOSITORY
from tests.reviewers import finding
from tests.scripted import http_error, submit

CODE = "def f(name):\n    safe = 1\n    run('x' + name)  # FLAW\n    return safe\n"
NASTY = "Injection\n::error::forged <img src=x> [link](http://x) @everyone \x1b[2J {0} 100%"


def brain(request):
    if "confirmed" in request.tools["submit_result"]["properties"]:
        return submit(reason="checked", confirmed="Bogus" not in request.prompt)
    return submit(findings=[finding(line) for line in re.findall(r"^[+\d].*FLAW", request.prompt, re.MULTILINE)])


def reviewed(server):
    return sorted(
        match[1]
        for request in server.requests
        if (match := re.search(r"(?m)^Review (?:the changes to )?(.*?)(?: \(|;|:$)", request.prompt))
    )


@pytest.fixture(autouse=True)
def reviewer(project, server):
    project.write(
        "subagents/security.yaml", "description: d\nsystem_prompt: SECURITY\ntags: [reviewer]\nfiles: ['*.py']"
    )
    server.brain = brain


def test_findings_are_checked_corrected_merged_and_verified(project, server):
    project.write("subagents/second.yaml", "description: d\nsystem_prompt: SECOND\ntags: reviewer\nfiles: 'src/**'")
    project.write("src/a.py", CODE)
    claims = {
        "SECURITY": [
            finding("run('x'  + name)", line=40),
            finding("not in the file"),
            finding("safe = 1", "Bogus worry"),
        ],
        "SECOND": [finding("3|     run('x' + name)", "The name allows an injection", severity="low")],
    }
    server.brain = lambda request: (
        submit(findings=claims[request.system]) if request.system in claims else brain(request)
    )
    review = project.json("review", "--format", "json", "--fail-on", "high", code=1)
    (found,) = review["findings"]
    assert found == found | {
        "file": "src/a.py",
        "line": 3,
        "severity": "high",
        "reviewer": "security",
        "explanation": "Injection through name",
        "evidence": "    run('x' + name)  # FLAW",
        "also_by": ["second"],
        "status": "new",
    }
    assert sorted(dropped["reason"][:16] for dropped in review["dropped"]) == [
        "a duplicate",
        "its evidence is ",
        "the verifier did",
    ]
    assert len(project.json("show", "--json")["answer"]["dropped"]) == 3
    project.cli("review", "--fail-on", "critical")


@pytest.mark.slow
def test_a_branch_review_sends_only_what_changed(project, server):
    long = "".join(f"line_{n} = {n}\n" for n in range(200))
    for path, text in {
        "same.py": CODE,
        "edit.py": long,
        "gone.py": "gone = 1\n",
        "old.py": "moved = 1\n" * 30,
        "secrets/k.py": "KEY = 'hush'\n" + long[:400],
        ".gitignore": "built.py\n",
    }.items():
        project.write(path, text)
    project.configure(workspace={"deny": ["secrets/**"]})
    project.git("init", "-qb", "main")
    project.git("add", ".")
    project.git("commit", "-qm", "first")
    project.git("checkout", "-qb", "topic")
    project.git("mv", "old.py", "new.py")
    project.git("rm", "-q", "gone.py", "secrets/k.py")
    project.write("k.py", "KEY = None\n" + long[:400])
    project.write("한 글.py", CODE)
    project.git("add", ".")
    project.git("commit", "-qm", "second")
    project.write("edit.py", long.replace("line_150 = 150", "line_150 = eval(x)  # FLAW"))
    for path, text in {
        "untracked.py": "x = 1\n",
        "built.py": CODE,
        "blob.py": b"\0\1",
        "secrets/new.py": "KEY = 'hush'",
    }.items():
        project.write(path, text)
    review = project.json("review", "--base", "main", "--format", "json")
    assert reviewed(server) == [
        "edit.py",
        "k.py",
        "the deletion of gone.py",
        "the move of old.py to new.py",
        "untracked.py",
        "한 글.py",
    ]
    assert [(found["file"], found["line"]) for found in review["findings"]] == [("edit.py", 151), ("한 글.py", 3)]
    assert {gap["file"]: gap["reason"] for gap in review["skipped"]} == {
        "blob.py": "binary",
        "secrets/new.py": "denied",
    }
    (diff,) = (request.prompt for request in server.requests if "Review the changes to edit.py" in request.prompt)
    assert "-| line_150 = 150\n+151| line_150 = eval" in diff
    assert "line_100" not in diff
    assert not any("hush" in request.prompt for request in server.requests)
    assert [*project.json("review", "edit.py", "--base", "main", "--dry-run", "--format", "json")["plan"]["files"]] == [
        "edit.py"
    ]
    assert "nope" in project.cli("review", "--base", "nope", code=2).stderr


def test_a_large_file_is_split_and_keeps_its_line_numbers(project, server):
    project.write("big.py", "filler = 'some text to make the line longer'\n" * 5000 + CODE)
    assert [found["line"] for found in project.json("review", "--format", "json")["findings"]] == [5003]
    assert len(reviewed(server)) > 5


def test_model_text_stays_text_in_every_format(project, server):
    project.write("a b,c.py", CODE)
    server.brain = lambda request: (
        submit(findings=[finding("FLAW", NASTY)]) if request.system == "SECURITY" else brain(request)
    )
    terminal, markdown, github, sarif = (
        project.cli("review", "--cache", "--format", form).stdout
        for form in ("terminal", "markdown", "github", "sarif")
    )
    assert "\x1b" not in terminal + markdown + github + sarif
    assert not re.search(r"^\s*::", terminal + markdown, re.MULTILINE)
    assert not re.search(r"(?<!\\)[<\[]|@everyone", markdown)
    assert github.count("\n") == 2
    assert re.search(
        r"\n::error file=a b%2Cc.py,line=3,title=high \(security\) f\w+::Injection%0A::error::forged", github
    )
    official = (REPOSITORY / "tests/fixtures/sarif-schema-2.1.0.json").read_text()
    # One of its patterns, for a language tag that we do not write, has a stray bracket that strict parsers refuse.
    jsonschema_rs.validate(json.loads(official.replace("{2}]?$", "{2}?$")), json.loads(sarif), validate_formats=True)
    assert (
        json.loads(sarif)["runs"][0]["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        == "a%20b%2Cc.py"
    )


@pytest.mark.parametrize(("status", "broken"), [(400, "Review b.py"), (400, "b.py:\n"), (401, "b.py")])
def test_a_review_that_could_not_finish_never_passes(project, server, status, broken):
    project.write("a.py", "fine = 1\n")
    project.write("b.py", CODE)
    server.brain = lambda request: http_error(status) if broken in request.prompt else brain(request)
    review = project.json("review", "--format", "json", "--fail-on", "low", code=3)
    assert not review["complete"]
    assert "b.py" in [gap["file"] for gap in review["not_reviewed"]]
    server.brain = brain
    assert len(project.json("resume", code=1)["findings"]) == 1


def test_a_plan_is_shown_or_refused_without_calling_a_model(project, server):
    project.configure_model(price={"input": 1, "output": 1})
    for n in range(5):
        project.write(f"{n}.py", CODE)
    plan = project.cli("review", "--dry-run").stdout
    assert "0.py: security" in plan
    assert re.search(r"5 files, 5 tasks, about [\d,]+ tokens, \$0.00\d", plan)
    assert "limits.max_tasks" in project.cli("review", "--max-tasks", 4, code=3).stderr
    assert server.count == 0
    assert "5 findings in 5 files" in project.cli("resume", "--max-tasks", 10).stdout


def test_a_second_review_with_the_cache_pays_for_the_edited_file_alone(project, server):
    for n in range(300):
        project.write(f"src/{n}.py", CODE if n % 50 == 0 else f"value = {n}\n")
    project.cli("review")
    server.requests.clear()
    project.write("src/7.py", "value = 'edited'\n")
    assert "6 findings in 300 files" in project.cli("review", "--cache", "--max-tasks", 5).stdout
    assert (reviewed(server), len(server.requests)) == (["src/7.py"], 1)


def test_a_review_of_nothing_that_exists_is_wrong_usage(project):
    assert "no file or folder srcc" in project.cli("review", "srcc", code=2).stderr
    assert "no file matches **/*.pyy" in project.cli("review", "**/*.pyy", code=2).stderr
    project.write("logs/.gitignore", "*")
    assert "logs holds no file" in project.cli("review", "logs", code=2).stderr
    assert project.json("runs", "--json") == []
    (project.root / "subagents/security.yaml").unlink()
    assert "tags: [reviewer]" in project.cli("review", code=2).stderr


def test_source_in_utf_16_is_not_passed_over_as_binary(project):
    project.write("a.py", CODE.encode("utf-16"))
    assert "not reviewed: a.py (a.py is UTF-16" in project.cli("review", code=3).stdout


def test_a_misspelt_reviewer_tag_is_caught(starter):
    starter.write("subagents/typo.yaml", "description: d\ntags: [reviewers]")
    starter.write("workflows/lib/mine.js", "export const one = 1;")
    planned = starter.cli("review", "--dry-run", "--format", "json")
    assert "typo" not in json.loads(planned.stdout)["plan"]["files"]["workflows/lib/mine.js"]
    assert 'typo.yaml:2:8: warning: the tag "reviewers"' in planned.stderr
