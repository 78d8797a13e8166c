"""The main jobs on small and large inputs of real text, through the command, the library and the MCP server."""

import asyncio
import csv
import io
import re
import shutil
import sysconfig
import time
from pathlib import Path

import openpyxl
import yaml

from benchmarks.harness import scratch
from benchmarks.wide import compare, seconds
from tests.project import edit, write
from tests.researchers import researcher
from tests.reviewers import Reviewers, branch, commit
from tests.scripted import call, submit
from tests.test_map import COLUMNS, mapper
from tests.test_serve import on_stdio, told

PACKAGES = Path(sysconfig.get_path("purelib"))
MARK = "OLD_NAME = 1"


def real(pattern, number, smallest=2000):
    """Texts of the installed packages, spread over all of them."""
    paths = sorted(path for path in PACKAGES.rglob(pattern) if smallest < path.stat().st_size < 200_000)
    return [paths[n * len(paths) // number].read_text(errors="replace") for n in range(number)]


def through_each(project, name, args, command=()):
    """Each starts from an empty store. The library and the server are timed once they are up."""

    async def served():
        async with on_stdio(project, "--wait", "600") as client:
            began = time.perf_counter()
            assert (await told(client, name, **args))["status"] == "done"
            return time.perf_counter() - began

    def called():
        team, began = project.team(), time.perf_counter()
        team.workflow(name, args)
        return time.perf_counter() - began

    flags = (f"-a{key}={value}" for key, value in args.items())
    ways = {
        f"{name} through serve": lambda: asyncio.run(served()),
        f"{name} through Team": called,
        name: lambda: seconds(project, *(command or ("workflow", name, *flags))),
    }
    figures = {}
    for way, run in ways.items():
        shutil.rmtree(project.root / ".deepagent", ignore_errors=True)
        figures[way] = run()
    return figures


def starter(project):
    (project.root / "subagents/worker.yaml").unlink()
    project.cli("init")


def change(files):
    def brain(request):
        path = request.prompt.partition("lies in ")[2].partition(",")[0]
        return submit(done=True, summary="Renamed") if request.turn else edit(path, MARK, "NEW_NAME = 1")

    with scratch(brain) as project:
        starter(project)
        project.configure(checks={"test": "true"})
        branch(project, {f"src/{n % 20}/m{n}.py": f"{text}\n{MARK}\n" for n, text in enumerate(real("*.py", files))})
        figures = through_each(project, "change", {"task": "Rename it", "pattern": MARK, "input": "src"})
        for command in ("show --html", "apply --check test", "apply --undo"):
            figures[command] = seconds(project, *command.split())
        return figures


def gate(files):
    """One file in twenty has a finding."""

    def prove(request):
        name = re.search(r"with (\w+) in their names", request.prompt)[1]
        result = submit(reproduced=True, command=f"sh {name}.sh", expect="is planted", summary="It fails")
        path = re.search(r"(\S+):\d+: ", request.prompt)[1]
        return result if request.turn else write(f"{name}.sh", f"! grep -q PLANTED {path} || ! echo it is planted")

    brain = Reviewers()
    brain.claim(brain.CORRECTNESS, "PLANTED", "PLANTED = 1 / 0")
    brain.others = {"reproduced": prove}
    with scratch(brain) as project:
        starter(project)
        texts = {f"src/{n % 20}/m{n}.py": text for n, text in enumerate(real("*.py", files))}
        branch(project, texts)
        added = ["PLANTED = 1 / 0", *["sound = 1"] * 19] * files
        commit(project, **{path: f"{text}\n{line}\n" for (path, text), line in zip(texts.items(), added, strict=False)})
        command = ("review", "--base", "main", "--prove", "--cache")
        figures = through_each(project, "review", {"base": "main", "prove": True}, command)
        assert f"({files // 20} proved)" in project.cli("show").stdout
        return figures | {"review --cache, once more": seconds(project, *command)}


def table(rows):
    lines = [line.strip() for text in real("*.py", 2000) for line in text.splitlines() if line.strip().isprintable()]
    records = [["id", "text"], *([n, f"> {line[:200]}"] for n, line in enumerate(lines[:rows]))]
    with scratch(mapper()) as project:
        csv.writer(text := io.StringIO()).writerows(records)
        project.write("in.csv", text.getvalue())
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for record in records:
            sheet.append(record)
        book.save(project.root / "in.xlsx")
        args = {"input": "in.csv", "instruction": "Route it", "columns": list(COLUMNS[1::2]), "output": "out.csv"}
        figures = through_each(project, "map", args, ("map", "in.csv", "Route it", *COLUMNS, "-o", "out.csv"))
        figures["map, a workbook"] = seconds(project, "map", "in.xlsx", "Route", *COLUMNS, "-o", "out.xlsx")
        sheet = openpyxl.load_workbook(project.root / "out.xlsx").active
        for line in range(2, rows, 10):
            sheet.cell(line, 3).value = None
        sheet.parent.save(project.root / "gaps.xlsx")
        fill = ("map", "gaps.xlsx", "Route", *COLUMNS, "--fill", "-o", "filled.xlsx")
        return figures | {"map --fill, a workbook": seconds(project, *fill)}


def research(sources):
    with scratch(researcher({".md": ["Backups are kept for 35 days."]}, ["Five weeks."])) as project:
        for n, text in enumerate(real("METADATA", sources)):
            project.write(f"papers/{n}.md", f"{text[:35_000]}\n\nBackups are kept for 35 days.\n")
        return through_each(project, "research", {"question": "How long?", "input": "papers"})


def cases(number):
    with scratch(lambda request: request.last if request.turn else call("read_file", file_path="a.py")) as project:
        own = [
            {
                "name": f"case {n}",
                "input": "Read a.py",
                "files": {"a.py": text[:800]},
                "expect": [{"called": "read_file"}],
            }
            for n, text in enumerate(real("*.py", number))
        ]
        project.write("evals/many.yaml", yaml.safe_dump({"subagent": "worker", "cases": own}))
        figures = {"test --record": seconds(project, "test", "--record"), "test": seconds(project, "test")}
        branch(project, {})
        project.write("subagents/worker.yaml", "description: Works\nsystem_prompt: EDITED\n")
        for command in ("test --against main --record", "test --against main --replay"):
            figures[command] = seconds(project, *command.split())
        return figures


def jobs():
    compare("files", (40, 400), change)
    compare("changed files", (40, 400), gate)
    compare("rows", (2000, 20_000), table)
    compare("sources", (30, 300), research)
    compare("cases", (50, 500), cases)
