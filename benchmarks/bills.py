"""What a job is billed, by the providers' published rules, and what a very large table takes."""

import csv
import json
import os
import random
import re
from pathlib import Path

from benchmarks.harness import measure, row, scratch
from tests.billing import Biller, use_model
from tests.project import DEEPAGENT, REPOSITORY
from tests.reviewers import Reviewers, branch, commit
from tests.scripted import call, submit
from tests.test_map import items_in, mapper, numbered

BANKING = Path(os.environ.get("BENCH_DATA", REPOSITORY / "benchmarks/cases/data"), "banking77-test.csv")
MODELS = ("claude-sonnet-5-6", "gpt-5.4")
INSTRUCTION = "Give the intent of this customer's question to a bank."
# The peer's documented way: its lead writes a script with one task for each item.
_PEERS_SCRIPT = """const labels = %s, texts = %s;
const schema = {type: "object", properties: {intent: {type: "string", enum: labels}}, required: ["intent"]};
const results = await Promise.all(texts.map((text) =>
  task({subagentType: "worker", description: `%s\\n${text}`, responseSchema: schema})));
results.length"""


def _ours(model, texts, labels, answer, *flags):
    with scratch() as project:
        use_model(project, model)
        project.server.brain = biller = Biller(mapper(lambda text: {"intent": answer(text)}), seconds=0.01)
        with (project.root / "in.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["text"], *([text] for text in texts)])
        measure(
            [DEEPAGENT, "map", "in.csv", INSTRUCTION, f"--column=intent={','.join(labels)}", "-o", "out.csv", *flags],
            project.root,
        )
        assert len(list(csv.reader((project.root / "out.csv").open(newline="")))) == len(texts) + 1
        return biller.cost


def _peers(model, texts, labels, answer):
    """Only its tasks are billed here. Its lead, which would read the table and write the script, comes on top."""

    def task(request):
        typed = [name for name, schema in request.tools.items() if "intent" in (schema or {}).get("properties", {})]
        result = {"intent": answer(request.prompt)}
        return call(typed[0], **result) if typed else json.dumps(result)

    biller = Biller(task, seconds=0.01)

    def brain(request):
        if not request.is_lead:
            return biller(request)
        script = _PEERS_SCRIPT % (json.dumps(labels), json.dumps(texts), INSTRUCTION)
        return request.last if request.turn else call("eval", code=script)

    with scratch(brain) as project:
        protocol = "anthropic" if model.startswith("claude") else "chat"
        settings = {
            "protocol": protocol,
            "model": model,
            "url": project.server.url,
            "subagents": 1,
            "concurrency": 32,
            "rebuild": False,
        }
        peer = [REPOSITORY / ".cache/peer/bin/python", REPOSITORY / "benchmarks/peer.py", json.dumps(settings)]
        assert str(len(texts)) in measure(peer, project.root).out
    return biller.cost


def _labelling():
    with BANKING.open(newline="") as file:
        rows = list(csv.DictReader(file))
    texts, labels = [each["text"] for each in rows], sorted({each["category"] for each in rows})
    chance = random.Random(0)

    def answer(_):
        return chance.choice(labels)

    for model in MODELS:
        theirs = _peers(model, texts, labels, answer)
        for name, flags in (("map", []), ("map --batch", ["--batch"])):
            ours = _ours(model, texts, labels, answer, *flags)
            row(
                f"{name}, {len(texts):,} rows, {model}",
                f"${ours:.2f}",
                f"peer: ${theirs:.2f}",
                f"{theirs / ours:.1f}x less",
            )


def _reviewing(model):
    """Real source files, with one line changed in each."""
    sources = sorted(path for path in (REPOSITORY / "deepagent_platform").rglob("*.py") if path.stat().st_size > 3000)[
        :60
    ]
    files = {f"src/{number}_{path.name}": path.read_text() for number, path in enumerate(sources)}
    with scratch() as project:
        use_model(project, model)
        project.cli("init")
        project.server.brain = biller = Biller(Reviewers())
        branch(project, files | {"AGENTS.md": (REPOSITORY / "docs/runs.md").read_text()[:8000]})
        commit(
            project,
            "Return less",
            **{path: re.sub("return ", "return not ", text, count=1) + "# end\n" for path, text in files.items()},
        )
        assert "in 60 files" in measure([DEEPAGENT, "review", "--base", "main"], project.root).out
    share = f"{biller.cost / biller.uncached:.2f} of it"
    row(
        f"review of 60 files, 8 kB of conventions, {model}",
        f"${biller.cost:.2f}",
        f"uncached: ${biller.uncached:.2f}",
        share,
    )


def bills():
    if BANKING.exists():
        _labelling()
    else:
        row("map", f"needs {BANKING.name} in benchmarks/cases/data")
    for model in MODELS:
        _reviewing(model)


def large_table():
    def brain(request):
        return submit(rows=[[name, "bug"] for name in items_in(request)])

    results = []
    for count in (20_000, 200_000):
        with scratch(brain) as project:
            project.write("in.csv", numbered(count).replace("\n", " and then a sentence or so as a ticket has one\n"))
            results.append(
                measure(
                    [DEEPAGENT, "map", "in.csv", "Route it", "--column=team=bug,billing", "-o", "out.csv"], project.root
                )
            )
    small, large = results
    shown = [f"{each.seconds:.1f} s, {each.megabytes:.0f} MB" for each in results]
    row("map, 200,000 rows", shown[1], f"20,000: {shown[0]}", f"{large.seconds / small.seconds:.1f}x for 10x")
