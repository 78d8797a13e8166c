import csv
import io
import json
import random
import re

import pytest

from tests.scripted import Reply, http_error, submit

ARGS = {
    "fan-out-and-synthesize": {"question": "q"},
    "classify-and-act": {"labels": "even=worker, odd"},
    "adversarial-verification": {"question": "q", "votes": 3},
    "generate-and-filter": {"task": "write", "keep": 2},
    "tournament": {"criteria": "larger"},
    "loop-until-done": {"question": "q"},
    "recursive-analysis": {"question": "q"},
}


def numbers(text):
    return [int(number) for number in re.findall(r"<(\d+)>", text)]


class Brain:
    """Does each pattern's jobs right, on items such as `<7>`."""

    def __init__(self):
        self.samples = iter(range(10**6))

    def __call__(self, request):
        text, found = request.prompt, numbers(request.prompt)
        fields = request.tools.get("submit_result", {}).get("properties", {})
        answers = {
            "label": lambda: submit(label=["even", "odd"][found[0] % 2]),
            "claims": lambda: submit(claims=[f"<{found[0]}> is even"]),
            "confirmed": lambda: submit(reason="", confirmed=found[0] % 2 == 0),
            "winner": lambda: submit(reason="", winner="A" if found[0] > found[1] else "B"),
            "score": lambda: submit(reason="", score=1 + found[0] % 10),
            "findings": lambda: submit(findings=["first", "First."] if "first" not in text else ["first", "second"]),
            "relevant": lambda: submit(notes=f"<{sum(found)}>", relevant=bool(found)),
        }
        for field in answers.keys() & fields.keys():
            return answers[field]()
        return f"<{next(self.samples)}>" if text == "write" else f"<{sum(found)}>"


def run(project, name, size, **more):
    values = [*range(size)]
    random.Random(size).shuffle(values)
    project.write("items.txt", "".join(f"<{value}>\n" for value in values))
    given = {"count": size} if name == "generate-and-filter" else {"input": "items.txt"}
    return project.outcome("workflow", name, {"format": "json", **given, **ARGS[name], **more})


def is_right(name, answer, size):
    evens, total = (size + 1) // 2, [sum(range(size))] * bool(size)
    checks = {
        "fan-out-and-synthesize": lambda: numbers(answer["summary"]) == total,
        "classify-and-act": lambda: (
            sorted((numbers(row["result"])[0], row["label"]) for row in answer["results"])
            == [(n, ["even", "odd"][n % 2]) for n in range(size)]
        ),
        "adversarial-verification": lambda: (len(answer["confirmed"]), len(answer["refuted"])) == (evens, size - evens),
        "generate-and-filter": lambda: (
            [row["score"] for row in answer["kept"]] == {0: [], 1: [], 7: [7, 6], 1000: [10, 10]}[size]
        ),
        "tournament": lambda: (
            (answer["winner"] or {}).get("text") == (f"<{size - 1}>" if size else None)
            and len(answer["matches"]) == max(0, size - 1)
        ),
        "loop-until-done": lambda: (len(answer["findings"]), answer["capped"]) == (2 * size, []),
        "recursive-analysis": lambda: numbers(answer["answer"]) == total,
    }
    return checks[name]() and answer["missing"] == []


@pytest.mark.parametrize("name", ARGS)
@pytest.mark.slow
def test_each_pattern_is_right_for_none_one_an_odd_few_and_a_thousand(project, server, name):
    project.configure(limits={"max_tasks": 10_000})
    project.configure_model(context_tokens=8000)
    for size in (0, 1, 7, 1000):
        server.brain = Brain()
        outcome = run(project, name, size, **{"votes": 1} if (name, size) == ("adversarial-verification", 1000) else {})
        assert outcome.status == "done", outcome.reason
        assert is_right(name, outcome.answer, size), (size, str(outcome.answer)[:500])
    assert max(len(request.prompt) for request in server.requests) < 8000 * 3 / 2


@pytest.mark.parametrize("name", ARGS)
@pytest.mark.slow
def test_a_partial_result_says_what_is_missing_and_a_resume_completes_it(project, server, name):
    brain = Brain()
    server.brain = lambda request: http_error(400, "broken") if "<3>" in request.prompt else brain(request)
    partial = run(project, name, 7)
    assert partial.status == "incomplete"
    assert "broken" in partial.answer["missing"][0]["reason"]
    server.brain = brain
    assert is_right(name, project.team().resume().answer, 7)


def test_a_judge_that_prefers_the_first_does_not_decide_the_tournament(project, server):
    fair = Brain()
    server.brain = lambda request: (
        submit(reason="", winner="A") if "Which is better" in request.prompt else fair(request)
    )
    assert run(project, "tournament", 7).answer["winner"]["text"] == "<6>"


def test_the_loop_says_when_it_hits_its_cap(project, server):
    server.brain = lambda _: submit(findings=[f"new {server.count}"])
    assert "Stopped at the cap in round 3" in run(project, "loop-until-done", 1, max_rounds=3, format="markdown").answer


@pytest.mark.slow
def test_recursive_analysis_reads_50_mb_and_finds_a_fact_across_a_cut(project, server):
    project.configure_model(context_tokens=128_000)
    lines = [f"{n:09} INFO request served in 12 ms from the cache 캐시\n" for n in range(870_000)]
    sizes, ends = [], []

    def brain(request):
        sizes.append(request.size)
        if "submit_result" not in request.tools:
            return request.prompt
        ends.append(int(re.findall(r"^\d{9}", request.prompt[-1000:], re.MULTILINE)[-1]))
        found = re.search(r"KEY=(\w+).*\n.*VALUE=(\w+)", request.prompt) if "KEY=" in request.prompt else None
        return submit(notes=" is ".join(found.groups()) if found else "", relevant=bool(found))

    server.brain, server.records = brain, False
    project.write("app.log", "".join(lines[:5000]))
    command = ["workflow", "recursive-analysis", "--arg", "input=app.log", "--arg", "question=q"]
    project.cli(*command)
    cut = min(ends)
    lines[cut] = lines[cut].replace("INFO request", "KEY=password")
    lines[cut + 1] = lines[cut + 1].replace("INFO request", "VALUE=hunter")
    assert project.write("app.log", "".join(lines)).stat().st_size > 50e6
    assert "slice 2: password is hunter" in project.cli(*command).stdout
    assert max(sizes) < 128_000 * 2


def items(project, source, **options):
    project.write(
        "workflows/job.js",
        "import { readItems } from 'deepagent';\nexport const meta = {description: 'd', args: {input: {}}};\n(await readItems({source: args.input})).items.map((item) => item.text ?? item.path)",
    )
    return project.cli("workflow", "job", "--arg", f"input={source}", **options)


@pytest.mark.slow
def test_inputs_are_globs_lines_json_csv_or_standard_input(project):
    rows = ['{"id":"1","text":"a, b"}', '{"id":"2","text":"c"}']
    project.write("d/a.md", "a")
    project.write("d/b.png", b"\0")
    project.write("a.JSONL", '\ufeff"x"\r\n\r\n{"k": "한"}\r\n')
    project.write("a.json", '["x", 2]')
    project.write("a.csv", "\ufeffsep=;\r\nid;text;\r\n\r\n1; a, b;\r\n;;\r\n2;c\r\n")
    expected = {
        "d": ["d/a.md"],
        "d/*.md": ["d/a.md"],
        "a.JSONL": ["x", '{"k": "한"}'],
        "a.json": ["x", "2"],
        "a.csv": rows,
        "-": ["one", "two"],
    }
    assert {source: json.loads(items(project, source, stdin="one\n\ntwo").stdout) for source in expected} == expected


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.jsonl", '1\n{"a": ', "a.jsonl:2:"),
        ("a.csv", "text\nhello, world\nbye, now", "a.csv:2: this row has 2 cells"),
        ("a.csv", 'id,text\n1,"open\n2,b', "a.csv:2: not valid CSV"),
        ("a.txt", "ok\ncafé".encode("cp1252"), "a.txt:2: this is not UTF-8"),
    ],
)
def test_input_that_would_be_misread_is_refused_at_its_line(project, name, content, words):
    project.write(name, content)
    assert words in items(project, name, code=2).stderr


def test_any_table_that_a_csv_writer_saves_is_read_back(project):
    chance, expected = random.Random(2), []
    for number in range(60):
        table = [{key: "x" + "".join(chance.choices('a,;"\t\n 한', k=4)) + "y" for key in "abc"} for _ in range(3)]
        writer = csv.DictWriter(
            text := io.StringIO(),
            "abc",
            delimiter=chance.choice(",;\t"),
            quoting=chance.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
        )
        writer.writeheader()
        writer.writerows(table)
        project.write(f"tables/{number:02}.csv", text.getvalue())
        expected += table
    assert (
        project.js(
            "import { readItems } from 'deepagent';\n(await readItems({source: 'tables', as: 'csv'})).items.map(({text}) => JSON.parse(text))"
        )
        == expected
    )


def test_a_projects_workflow_wins_and_roles_default_to_the_starter_team(starter, server):
    server.brain = lambda request: Reply(request.system)
    starter.write("a.txt", "one")
    command = ["workflow", "fan-out-and-synthesize", "-a", "input=a.txt", "-a", "question=q"]
    assert starter.cli(*command).stdout.startswith("You merge notes")
    assert 'did you mean "judge"' in starter.cli(*command, "-a", "worker=juge", code=2).stderr
    starter.save_workflow("'mine'", "tournament")
    assert starter.cli("workflow", "tournament").stdout == "mine\n"


def test_items_can_be_labelled_without_acting(project, server):
    project.write("tickets.txt", "It crashes\nRefund me\n")
    server.brain = lambda request: submit(label="bug" if "crashes" in request.prompt else "billing")
    args = {"input": "tickets.txt", "labels": ["bug", "billing"], "act": False}
    answer = project.team().workflow("classify-and-act", args).answer
    assert answer == "## bug (1)\n\n- tickets.txt:1: It crashes\n\n## billing (1)\n\n- tickets.txt:2: Refund me"
    assert server.count == 2
