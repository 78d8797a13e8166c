"""`deepagent test`: recording, replaying and comparing."""

import itertools
import random
import shutil
import sys

import pytest
import yaml

from deepagent_platform.evals.recordings import to_yaml
from deepagent_platform.evals.statistics import interval, sign_test
from tests.project import REPOSITORY, lead, model_entry
from tests.reviewers import commit
from tests.scripted import after, call, http_error
from tests.test_cases import cases, results, statuses

DID = {"expect": [{"contains": "did"}]}


def recorded(project):
    return {
        path.relative_to(project.root).as_posix(): path.read_text()
        for path in project.root.glob("evals/recordings/**/*.yaml")
    }


def prompt(project, text):
    project.write("subagents/worker.yaml", f"description: Works\nsystem_prompt: {text}\n")


def test_a_request_with_no_recording_fails_and_shows_how_it_differs(project, server):
    cases(project, DID, subagent="worker")
    assert "NOT RECORDED" in project.cli("test", code=1).stdout
    project.cli("test", "--record")
    prompt(project, "EDITED")
    report = project.cli("test", code=1).stdout
    assert "| - WORKER\n  | + EDITED" in report
    assert "not your edit" not in report
    assert server.count == 1


@pytest.mark.slow
def test_record_pays_for_what_is_missing_and_removes_what_is_not_used(project, server):
    cases(project, DID | {"input": "one"}, DID | {"input": "two"}, subagent="worker")
    cases(project, DID, file="b", subagent="worker")
    project.cli("test", "--record")
    before = recorded(project)
    assert "0 written, 0 removed" in project.cli("test", "--record").stderr
    cases(project, DID | {"input": "two", "name": "renamed"}, DID | {"input": "three"}, subagent="worker")
    project.cli("test", "--record", "evals/a.yaml")
    assert [request.prompt for request in server.requests[3:]] == ["three"]
    assert sorted(recorded(project)) == [
        f"evals/recordings/{name}.yaml" for name in ("a/case-1", "a/renamed", "b/case-0")
    ]
    assert recorded(project)["evals/recordings/b/case-0.yaml"] == before["evals/recordings/b/case-0.yaml"]
    (project.root / "evals/b.yaml").unlink()
    project.cli("test", "--record", "-k", "renamed")
    assert len(recorded(project)) == 2


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
@pytest.mark.slow
def test_recordings_hold_nothing_of_the_machine_and_replay_with_no_key_tool_or_server(
    project, server, protocol, tmp_path
):
    project.configure_model(api_key_env="MY_KEY", base_url="${MY_URL}")
    env = {"MY_KEY": "sk-very-secret", "MY_URL": model_entry(server.url, protocol)["base_url"]}
    project.write(
        "mine.py",
        "import itertools, os\ncounter = itertools.count()\n"
        "def look(what: str) -> str:\n    'Looks.'\n    return f'{next(counter)} {os.environ[\"MY_KEY\"]} {__file__}'\n",
    )
    server_command = [sys.executable, str(REPOSITORY / "tests/fixtures/mcp_server.py")]
    project.configure(tools={"look": {"python": "mine:look"}, "kit": {"mcp": {"command": server_command}}})
    project.configure(agent={"tools": ["default", "execute", "look", "kit"]})
    looks = [call("look", what="x"), call("look", what="x"), call("execute", command="pwd; date +%N > made.txt")]
    server.brain = lead(
        *looks, call("read_file", file_path="made.txt"), call("eval", code="[Date.now(), Math.random()]")
    )
    cases(project, {"expect": [{"called": "look"}, {"file": "made.txt", "matches": r"\d"}]})
    project.cli("test", "--record", env=env)
    (text,) = recorded(project).values()
    assert "1 [MY_KEY] [config]/mine.py" in text
    assert not [word for word in ("sk-very", str(tmp_path), "/tmp/", "127.0.0.1", "id000") if word in text]

    clone = shutil.copytree(project.root, tmp_path / "clone", ignore=shutil.ignore_patterns(".deepagent", "mine.py"))
    paid = server.count
    project.cli("test", cwd=clone, env={"PATH": ""})
    assert server.count == paid


@pytest.mark.slow
def test_an_edited_tool_is_named_by_a_replay_and_called_again_by_a_comparison(project, server):
    project.write("mine.py", "def stock() -> int:\n    'Counts.'\n    return 42\n")
    project.configure(tools={"stock": {"python": "mine:stock"}}, agent={"tools": ["stock"]})
    server.brain = lead(call("stock"))
    cases(project, {"expect": [{"equals": 42}]})
    project.cli("test", "--record")
    project.git("init", "-qb", "main")
    commit(project)
    project.write("mine.py", "def stock() -> int:\n    'Counts.'\n    return 7\n")
    assert '"stock" was edited' in project.cli("test").stderr
    server.brain = lambda _: http_error(401)
    assert "not compared, since 1 case gave no result" in project.cli("test", "--against", "main", code=3).stdout
    server.brain = lead(call("stock"))
    assert "a regression" in project.cli("test", "--against", "main", code=1).stdout


def test_auto_replays_as_the_model_that_it_was_recorded_with(project, server):
    project.configure(model="auto")
    project.config.pop("models")
    project.configure()
    cases(project, DID, subagent="worker")
    project.cli("test", "--record", env={"ANTHROPIC_API_KEY": "key", "ANTHROPIC_BASE_URL": server.url})
    assert statuses(project) == ["passed"]


def test_an_upgrade_that_rewords_our_prompts_is_told_apart_from_an_edit(project, tmp_path):
    cases(project, {"expect": [{"contains": "go"}]})
    project.cli("test", "--record")
    newer = tmp_path / "newer"
    for name in ("deepagent_platform", "workflows"):
        shutil.copytree(REPOSITORY / name, newer / name)
    (newer / "deepagent_platform/agents/instructions/todos.j2").write_text("Plan in new words.")
    report = project.cli("test", env={"PYTHONPATH": str(newer)}, code=1).stdout
    assert "This is not your edit" in report
    assert "+ Plan in new words." in report
    project.configure(agent={"system_prompt": "LEAD, edited"})
    assert "not your edit" not in project.cli("test", env={"PYTHONPATH": str(newer)}, code=1).stdout


def test_a_damaged_recording_is_named_and_recorded_again(project):
    cases(project, DID, subagent="worker")
    project.cli("test", "--record")
    ((path, text),) = recorded(project).items()
    project.write(path, text.replace("\n", "\r\n"))
    project.cli("test")
    project.write(path, f"<<<<<<< HEAD\n{text}")
    assert f"{path} cannot be read" in project.cli("test", code=1).stdout
    project.cli("test", "--record")
    assert recorded(project) == {path: text}


def test_any_text_survives_a_recording():
    chance, pieces = (
        random.Random(0),
        [*" \n\t\r:#-'\"\\\x85\u2028\ufeff\x1b한😀", "null", "1e3", "2020-01-01", "  \n", "<<"],
    )
    for _ in range(2000):
        text = "".join(chance.choices(pieces, k=chance.randrange(6)))
        assert yaml.load(to_yaml({"text": text, text: [1e-9]}).encode(), yaml.CSafeLoader) == {
            "text": text,
            text: [1e-9],
        }


@pytest.mark.parametrize("times", [3, pytest.param(100, marks=pytest.mark.slow)])
def test_a_fan_out_that_was_recorded_under_random_delays_replays_identically(project, server, times):
    project.save_workflow("""const arrived = [];
        const ask = async (description) => arrived.push(`${await task({description})} ${Math.random()} ${Date.now()}`);
        await Promise.all([...Array(30).keys()].map(async (n) => { await ask(`item ${n % 10}`); await ask("vote"); }));
        await task({description: arrived.join("\\n")})""")
    chance, numbers = random.Random(0), itertools.count()
    server.brain = lambda request: after(chance.random() / 20, f"{next(numbers)} {request.prompt}")
    cases(project, {"input": {}, "expect": [{"equals": "shown in the report"}]}, workflow="job")

    def answer(*flags):
        return results(project, *flags, code=1)[0]["failures"][0]["problems"]

    first = answer("--record")
    assert "vote" in first[0]["came"]
    assert all(answer() == first for _ in range(times))
    assert server.count == 61


def test_repeats_give_a_pass_rate_and_name_what_flickers(project, server):
    numbers = itertools.count()
    server.brain = lambda request: "no" if request.prompt == "odd" and next(numbers) % 2 else "did"
    cases(project, DID, DID | {"input": "odd", "name": "shaky"}, subagent="worker")
    report = project.cli("test", "--live", "--repeat", 4, code=1).stdout
    assert "shaky: 2 of 4 (50%), flickers" in report
    assert "flickers: shaky" in report
    assert "--live" in project.cli("test", "--repeat", 2, code=2).stderr


def test_against_names_the_cases_that_an_edit_lost_and_won_and_pays_only_for_the_edit(project, server):
    server.brain = lambda request: "did" if request.prompt in (request.system, "always") else "no"
    cases(
        project,
        *(DID | {"name": text, "input": text} for text in ("WORKER", "always", "WORSE", "never")),
        subagent="worker",
    )
    project.cli("test", "--record", code=1)
    project.git("init", "-qb", "main")
    commit(project)
    assert "against main: no regression\n" in project.cli("test", "--against", "main").stdout
    prompt(project, "WORSE")
    project.write("subagents/new.yaml", "description: d")
    cases(project, DID | {"input": "always"}, file="b", subagent="new")
    report = project.cli("test", "--against", "main", code=1).stdout
    assert all(
        line in report
        for line in ("lost: evals/a.yaml:3: WORKER", "won: evals/a.yaml:10: WORSE", "not at main: evals/b")
    )
    assert "a regression, since 1 case went" in report
    assert "1 better and 1 worse, which is too few" in report
    project.cli("test", "--record", code=1)
    assert server.count == 9
    project.cli("test", "--against", "main", code=1)
    assert server.count == 9
    assert not list(project.root.glob(".deepagent/replies/*"))
    assert 'no branch or commit "mian"' in project.cli("test", "--against", "mian", code=2).stderr


@pytest.mark.slow
def test_a_clone_replays_the_comparison_of_a_branch_that_edits_a_prompt_and_adds_a_case(project, server, tmp_path):
    server.brain = lambda request: "did" if request.prompt in (request.system, "always") else "no"
    own = [DID | {"name": text, "input": text, "workspace": ".."} for text in ("always", "never", "BETTER")]
    cases(project, *own[:2], subagent="worker")
    project.cli("test", "--record", code=1)
    assert "0 written" in project.cli("test", "--record", code=1).stderr
    project.git("init", "-qb", "main")
    commit(project)
    project.git("checkout", "-qb", "topic")
    prompt(project, "BETTER")
    cases(project, *own, subagent="worker")
    assert "no result on one side" in project.cli("test", "--against", "main", "--replay", code=1).stdout
    assert "again with --record" in project.cli("test", "--against", "main").stderr
    paid = server.count
    project.cli("test", "--against", "main", "--record")
    commit(project)
    project.git("clone", "-q", ".", tmp_path / "ci")
    command = ("test", "--against", "main", "--replay", "--format", "junit", "-o", "out.xml")
    assert "1 case won, and no regression" in project.cli(*command, cwd=tmp_path / "ci").stdout
    assert ('failures="0" errors="0" skipped="1"' in (tmp_path / "ci/out.xml").read_text(), server.count) == (
        True,
        paid,
    )


def test_edits_plant_a_fault_in_real_code_as_a_change(project, reviewers):
    reviewers.claim(reviewers.CORRECTNESS, "-|     return amount / max", "return amount / people", "Divides by zero")
    edit = {"file": "prices.py", "old": "max(1, people)", "new": "people"}
    case = {
        "workspace": "../shop",
        "input": {"base": "main"},
        "expect": [{"finding": {"file": "prices.py", "line": 6}}],
    }
    cases(project, case | {"edits": [edit]}, workflow="review")
    assert statuses(project, "--live", "evals/a.yaml") == ["passed"]
    cases(project, case | {"edits": [edit | {"old": "return"}]}, workflow="review")
    assert "prices.py has this text 2 times" in project.cli("validate", code=1).stdout


@pytest.mark.parametrize(("lost", "code"), [(5, 0), (6, 1)])
@pytest.mark.slow
def test_a_dataset_that_still_passes_has_regressed_only_beyond_chance(project, server, lost, code):
    project.write("evals/rows.txt", "\n".join(map(str, range(20))))
    server.brain = lambda request: "no" if request.system == "WORSE" and int(request.prompt) < lost else "did"
    cases(project, DID | {"dataset": "rows.txt", "input": "{{ text }}", "pass_rate": 0.5}, subagent="worker")
    project.git("init", "-qb", "main")
    commit(project)
    prompt(project, "WORSE")
    assert project.json("test", "--against", "main", "--format", "json", code=code)["comparison"]["worse"] == lost


def test_the_statistics_are_those_of_the_textbook():
    assert [round(end, 4) for end in interval(81, 263)] == [0.2553, 0.3662]
    assert (sign_test(0, 0), sign_test(1, 9), sign_test(5000, 5000)) == (1, 22 / 1024, 1)


def test_several_models_give_one_table_and_the_cheapest_that_passes(project, server):
    prices = {"tiny": 1, "mid": 5, "big": 25}
    entry = project.config["models"]["main"]
    project.configure(
        models={
            name: entry | {"model": f"openai:{name}", "price": {"input": price, "output": price}}
            for name, price in prices.items()
        }
    )

    server.brain = lambda request: "no" if request.body["model"] == "tiny" else "did"
    cases(project, DID, subagent="worker")
    flags = [flag for name in prices for flag in ("--model", name)]
    for more in (["--record"], []):
        report = project.cli("test", *flags, *more).stdout
        assert "the cheapest model that passes: mid" in report
        assert [line.split()[:6] for line in report.splitlines() if line.startswith("tiny")] == [
            ["tiny", "0", "of", "1", "0%", "$0.0001"]
        ]
    assert server.count == 3
