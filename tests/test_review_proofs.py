"""`--prove` and `--fix`: what counts is what we saw the test do."""

import re
import shutil
import sys

import pytest

from tests.project import edit, write
from tests.reviewers import Reviewers, commit, replace, role_of
from tests.scripted import Reply, call, http_error, submit
from tests.test_review_change import review

SHARE = "from shop.prices import share\nshare(1, 0)\n"
GREET = "from shop.greet import greet\nassert greet(' a') == 'Hi a'\n"
REPAIR = edit("shop/prices.py", "amount / people", "amount / max(1, people)")


def in_turn(*replies):
    return lambda request: replies[request.turn]


def prover(test=SHARE, expect="ZeroDivisionError", *more, command="python3 proof_a.py"):
    result = submit(reproduced=True, command=command, expect=expect, summary="It fails")
    return in_turn(write(command.split()[-1], test), *more, result)


def fixer(*edits):
    return in_turn(*edits, submit(done=True, summary="Guards against it"))


@pytest.fixture
def broken(project, reviewers):
    project.configure(checks={"test": "python3 -c 'from shop.prices import share; assert share(4, 2) == 2'"})
    replace(project, "shop/prices.py", "max(1, people)", "people")
    commit(project)
    reviewers.claim(Reviewers.CORRECTNESS, "amount / people", "return amount / people", "Divides by zero")
    reviewers.others = {"reproduced": prover(), "done": fixer(REPAIR)}
    return reviewers


pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="commands need Linux")


def test_a_finding_is_proved_by_a_test_that_fails_on_the_change_and_not_on_the_base(project, broken):
    done = project.cli("review", "--base", "main", "--prove")
    assert "Proved: a test fails for this reason, and passes on the base." in done.stdout
    assert re.search(r"\$ python3 proof_a.py\n.*ZeroDivisionError.*\[exit code 1\]", done.stdout, re.DOTALL)
    assert "virtual" not in done.stderr
    assert project.git("status", "--short") == ""


@pytest.mark.slow
def test_with_proved_only_a_finding_that_has_no_proof_does_not_fail_the_review(project, broken):
    command = ("review", "--base", "main", "--fail-on", "high", "--proved-only")
    assert "It fails, on 1 proved finding at high" in project.cli(*command, code=1).stdout
    assert "It fails, on 1 proved finding" in project.cli("show").stdout
    shutil.rmtree(project.root / ".deepagent")
    broken.others["reproduced"] = prover("pass\n")
    assert "It passes, with no proved finding at high" in project.cli(*command).stdout
    broken.others["reproduced"] = lambda _: http_error(400)
    assert "INCOMPLETE" in project.cli(*command, code=3).stdout


@pytest.mark.parametrize(
    ("proving", "reason"),
    [
        (prover("pass\n"), "the test passes"),
        (prover("import nothing\n"), 'does not print "ZeroDivisionError"'),
        (prover("1 / 0\n"), "in the same way on the base"),
        (prover(SHARE, " "), "no output to expect"),
        (prover(command="pythn proof_a.py", expect="not found"), "could not be started"),
        (
            prover(SHARE, "ZeroDivisionError", edit("shop/cart.py", "0.2", "0.3")),
            "changes existing files: shop/cart.py",
        ),
        (prover(f"# Bogus\n{SHARE}"), "does not show this fault: I looked"),
        (in_turn(submit(reproduced=False, command="", expect="", summary="It needs a GPU")), "It needs a GPU"),
        (lambda _: Reply("no", stop="refused"), "refused"),
    ],
)
@pytest.mark.slow
def test_a_finding_without_a_proof_stays_and_says_why(project, broken, proving, reason):
    broken.others["reproduced"] = proving
    result = review(project, "--fix", "--fail-on", "high", code=1)
    (found,) = result["findings"]
    assert (result["complete"], found["proof"]["proved"], found["fix"]) == (True, False, None)
    assert reason in found["proof"]["reason"]


@pytest.mark.slow
def test_the_base_has_its_deleted_files_back_and_lacks_the_new_ones(project, reviewers):
    project.git("mv", "shop/names.py", "shop/text.py")
    reviewers.claim(Reviewers.IMPACT, "move", "from shop.names import tidy", "It has moved")
    test = f"{GREET}import os\nassert not os.path.exists('shop/text.py')\n"
    reviewers.others["reproduced"] = prover(test, "No module named 'shop.names'")
    proof = review(project, "--prove")["findings"][0]["proof"]
    assert (proof["proved"], proof["exit_code"], proof["base_exit_code"]) == (True, 1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("writes", [False, True])
def test_a_fix_passes_its_proof_and_the_checks_and_waits_for_apply(project, broken, writes):
    project.configure(workspace={"write": writes})
    commit(project)
    fix = review(project, "--fix", "--fail-on", "high", code=1)["findings"][0]["fix"]
    assert "+    return amount / max(1, people)" in fix["edits"][0]["patch"]
    assert project.git("status", "--short") == ""
    name = project.json("show", "--json")["answer"]["findings"][0]["id"]
    project.cli("apply", "--check", "test", "--only", name)
    assert project.git("status", "--short") == " M shop/prices.py\n?? proof_a.py\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (edit("shop/prices.py", "amount / people", "0"), 'the check "test" fails'),
        (edit("shop/prices.py", "amount / people", "1.0 * amount / people"), "still fails"),
        (edit("proof_a.py", "share(1, 0)", ""), "changes the test"),
    ],
)
def test_a_wrong_fix_is_not_kept(project, broken, change, reason):
    broken.others["done"] = fixer(change)
    fix = review(project, "--fix")["findings"][0]["fix"]
    assert not fix["kept"]
    assert reason in fix["summary"]
    assert project.json("show", "--json")["files"] == []


@pytest.mark.slow
def test_fixes_of_the_same_lines_are_made_to_work_together(project, broken):
    broken.claim(Reviewers.SECURITY, "amount / people", "return amount / people", "Crashes on None")
    second = prover("from shop.prices import share\nshare(1, None)\n", "TypeError", command="python3 proof_b.py")
    both = write("shop/prices.py", "def share(amount, people):\n    return amount / (people or 1)\n")
    of_none = edit("shop/prices.py", "amount / people", "amount / (1 if people is None else people)")

    def fixing(request):
        if "You see the project" in request.prompt:
            return fixer(call("read_file", file_path="shop/prices.py"), both)(request)
        return fixer(of_none if "Crashes" in request.prompt else REPAIR)(request)

    broken.others["done"] = fixing
    project.write("shop/prices.py", "def share(amount, people):\n    return amount / people\n")
    broken.others["reproduced"] = lambda request: (second if "Crashes" in request.prompt else prover())(request)
    findings = project.json("review", "shop/prices.py", "--fix", "--format", "json")["findings"]
    assert [(found["fix"]["kept"], found["fix"]["edits"]) for found in findings] == [(True, [])] * 2
    assert sorted(project.json("show", "--json")["files"]) == ["proof_a.py", "proof_b.py", "shop/prices.py"]


@pytest.mark.slow
def test_the_next_push_runs_the_proof_and_the_fix_again_without_paying_for_them(project, server, broken):
    review(project, "--fix")
    replace(project, "shop/prices.py", "def total", "# Lines move\ndef total")
    review(project, "--cache")
    assert "has 2 files: deepagent apply" in project.cli("apply").stderr
    server.requests.clear()
    (found,) = review(project, "--fix", "--cache")["findings"]
    assert (found["status"], found["proof"]["proved"], found["fix"]["kept"]) == ("open", True, True)
    assert not {"confirmed", "reproduced", "done"} & set(map(role_of, server.requests))
    assert len(project.json("show", "--json")["files"]) == 2


@pytest.mark.slow
def test_a_finding_that_is_not_repeated_is_open_for_as_long_as_its_test_fails(project, broken):
    review(project, "--prove")
    broken.claims.clear()
    replace(project, "shop/prices.py", "def total", "# A note\ndef total")
    assert [found["status"] for found in review(project, "--prove")["findings"]] == ["open"]
    replace(project, "shop/prices.py", "people):\n", "people):\n    people = people or 1\n")
    assert len(review(project, "--prove")["fixed"]) == 1


@pytest.mark.slow
def test_a_review_that_stops_among_the_fixes_goes_on_without_paying_again(project, server, broken):
    broken.others["reproduced"] = prover(SHARE, "ZeroDivisionError", call("read_file", file_path="proof_a.py"))
    broken.others["done"] = lambda _: http_error(401)
    assert review(project, "--fix", code=3)["findings"][0]["proof"]["proved"]
    broken.others["done"] = fixer(REPAIR)
    server.requests.clear()
    assert project.json("resume")["findings"][0]["fix"]["kept"]
    assert set(map(role_of, server.requests)) == {"done"}
    assert sum("on the base" in check["name"] for check in project.json("show", "--json")["checks"]) == 1


@pytest.mark.slow
def test_proving_needs_an_agent_that_can_run_commands_and_says_so_first(project, server, broken):
    project.git("rm", "-q", "subagents/prover.yaml", "subagents/editor.yaml")
    assert 'a subagent "prover" with the tool execute' in project.cli("review", "--prove", code=2).stderr
    assert server.count == 0
