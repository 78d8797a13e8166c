"""A finding is known again: on the next push, and by a dismissal."""

import random
import shutil

import pytest

from tests.reviewers import Reviewers, commit, grouped_by, replace, role_of
from tests.test_review_change import review

SECURITY, CORRECTNESS, IMPACT = Reviewers.SECURITY, Reviewers.CORRECTNESS, Reviewers.IMPACT
CODE = "def find(name):\n    sql = 'select ' + name\n    return db.run(sql)\n\n\ndef other(name):\n    return db.run(sql)\n"


@pytest.fixture
def first(project, reviewers):
    commit(project, **{"q.py": CODE, "calm.py": "x = 1\n"})
    reviewers.claim(SECURITY, "'select ' + name", "sql = 'select ' + name", "SQL injection")
    (found,) = review(project)["findings"]
    return found


def statuses(result):
    return {found["id"]: found["status"] for key in ("findings", "fixed", "dismissed") for found in result[key]}


def on_main(project, path):
    """Lands the working copy of a file on the base."""
    text = (project.root / path).read_text()
    (project.root / path).unlink()
    project.git("checkout", "-q", "main")
    commit(project, **{path: text})
    project.git("checkout", "-q", "topic")


@pytest.mark.slow
def test_an_id_survives_moved_lines_and_new_wording_with_no_store(project, reviewers, first):
    chance = random.Random(0)
    for push in range(4):
        pieces = [CODE, *(f"def f{n}(name):\n    sql = 'select ' + name\n" for n in range(push)), "# A note\n" * push]
        chance.shuffle(pieces)
        commit(project, **{"q.py": (text := "\n".join(pieces))})
        shutil.rmtree(project.root / ".deepagent")
        line = text.split("\n").index("def find(name):") + 2
        reviewers.claims.clear()
        reviewers.claim(CORRECTNESS, "def find", "'select ' + name", f"Wording {push}", line=line)
        assert [(found["id"], found["line"]) for found in review(project)["findings"]] == [(first["id"], line)]


def test_each_finding_is_new_open_or_fixed_and_a_push_pays_for_what_it_changed(project, server, reviewers, first):
    commit(project, "Another message", **{"later.py": "eval(text)\n"})
    reviewers.claim(SECURITY, "eval(", "eval(text)", "Runs any code")
    server.requests.clear()
    second = review(project, "--cache")
    assert [(found["file"], found["status"]) for found in second["findings"]] == [("later.py", "new"), ("q.py", "open")]
    paid = [request for request in server.requests if role_of(request) != IMPACT]
    assert (len(paid), len(server.requests)) == (4, 5)
    assert not any("sql =" in request.prompt or "x = 1" in request.prompt for request in paid)

    replace(project, "q.py", "'select ' + name", "'select ?'")
    assert statuses(review(project, "--cache")) == {first["id"]: "fixed", second["findings"][0]["id"]: "open"}
    assert review(project, "--cache")["fixed"] == []


@pytest.mark.slow
def test_other_words_about_other_lines_of_the_fault_keep_its_id(project, reviewers, first):
    reviewers.claims.clear()
    reviewers.claim(
        CORRECTNESS, "select", "def find(name):\n    sql = 'select ' + name", "A quote breaks the statement"
    )
    reviewers.groups = grouped_by(["injection", "quote"])
    assert statuses(review(project)) == {first["id"]: "open"}


@pytest.mark.slow
def test_an_edit_to_the_faulty_line_or_a_move_of_its_file_keeps_its_id(project, reviewers, first):
    replace(project, "q.py", "sql = 'select", "query = 'select")
    reviewers.claims[0][2]["evidence"] = "query = 'select ' + name"
    assert statuses(review(project)) == {first["id"]: "open"}
    project.git("mv", "q.py", "queries.py")
    assert statuses(review(project)) == {first["id"]: "open"}


@pytest.mark.slow
def test_silence_about_unchanged_code_or_a_narrower_review_fixes_nothing(project, reviewers, first):
    reviewers.claims.clear()
    assert statuses(review(project, "calm.py")) == {}
    assert statuses(review(project, "--reviewer", "impact")) == {}
    assert statuses(review(project)) == {first["id"]: "open"}
    project.write("subagents/security.yaml", "description: d\nsystem_prompt: Calmer\ntags: reviewer")
    assert statuses(review(project, "q.py")) == {first["id"]: "fixed"}


@pytest.mark.slow
def test_another_branch_has_a_memory_of_its_own(project, reviewers, first):
    project.git("checkout", "-qb", "second")
    assert statuses(review(project)) == {first["id"]: "new"}


@pytest.mark.slow
@pytest.mark.parametrize("has_store", [True, False])
def test_a_dismissal_holds_once_the_base_has_it(project, reviewers, first, has_store):
    if not has_store:
        shutil.rmtree(project.root / ".deepagent")
    if has_store:
        assert (
            "did you mean"
            in project.cli("dismiss", first["id"][:-1] + "01"[first["id"][-1] == "0"], "--reason", "r", code=2).stderr
        )
    said = project.cli("dismiss", first["id"], "--reason", "name is a constant: see #3").stderr
    assert ("SQL injection" if has_store else "check the id") in said
    assert "already" in project.cli("dismiss", first["id"], "--reason", "again").stderr
    project.cli("validate", "--strict")
    assert statuses(project.json("review", "q.py", "--format", "json")) == {first["id"]: "dismissed"}
    assert "once the base has" in project.cli("review", "--base", "main", "--fail-on", "high", code=1).stdout

    on_main(project, "review-dismissed.yaml")
    commit(project, **{"q.py": f"import db\n\n\n{CODE}"})
    reviewers.claims[0][2]["explanation"] = "An injection through name"
    (silenced,) = review(project, "--fail-on", "low")["dismissed"]
    assert (silenced["id"], silenced["dismissal"]) == (first["id"], "name is a constant: see #3")


@pytest.mark.slow
def test_a_dismissal_does_not_silence_another_fault_on_its_line(project, reviewers, first):
    project.cli("dismiss", first["id"], "--reason", "trusted")
    on_main(project, "review-dismissed.yaml")
    reviewers.claims.clear()
    reviewers.claim(SECURITY, "select", "sql = 'select ' + name", "Crashes on None")
    assert statuses(review(project, "--fail-on", "high", code=1)) == {f"{first['id']}-2": "new"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("f0123456789: why\n", ':1:1: "f0123456789" is no id'),
        ("f012345678:\n", ":1:1: say why"),
        ("f012345678: {reason: ' '}\n", ":1:1: say why"),
        ("f012345678:\n  reason: r\n  fiel: a.py\n", ':3:3: unknown key "fiel"; did you mean "file"?'),
        ("f012345678: a\nf012345678: b\n", ":2:1: duplicate key"),
        ("- f012345678\n", ":1:1: expected lines"),
    ],
)
def test_validate_checks_the_dismissals(project, text, fault):
    project.write("review-dismissed.yaml", text)
    assert f"review-dismissed.yaml{fault}" in project.cli("validate", code=1).stdout


@pytest.mark.slow
def test_dismiss_keeps_what_people_wrote_in_the_file(project):
    before = b"# Ours\r\nf000000001: 404 is fine  # seen\r\n"
    path = project.write("review-dismissed.yaml", before.rstrip())
    project.cli("dismiss", "F000000002", "--reason", "이유")
    assert path.read_bytes() == before + "f000000002:\r\n  reason: 이유\r\n".encode()
    assert "no id" in project.cli("dismiss", "3", "--reason", "r", code=2).stderr
