"""Every command on a small and a large input, to catch whatever grows faster than its input."""

import asyncio
import sysconfig
import time
from pathlib import Path

from benchmarks.dispatching import job
from benchmarks.harness import measure, median, row, scratch
from tests.project import DEEPAGENT
from tests.scripted import call, submit


def seconds(project, *arguments, **options):
    return measure([DEEPAGENT, *arguments], project.root, **options).seconds


def compare(name, sizes, timed):
    """`timed` takes a size and gives seconds by command."""
    small, large = map(timed, sizes)
    for command in large:
        row(
            f"{command}, {sizes[1]:,} {name}",
            f"{large[command]:.2f} s",
            f"{sizes[0]:,}: {small[command]:.2f} s",
            f"{large[command] / small[command]:.1f}x for {sizes[1] // sizes[0]}x",
        )


def script_seconds(project, code):
    """Of the script alone, without the command's start."""
    project.save_workflow(
        f"await tools.ls('subagents'); const began = Date.now(); {code}; await tools.ls('subagents'); Date.now() - began"
    )
    return project.json("workflow", "job") / 1000


def files(number):
    with scratch() as project:
        project.write(".gitignore", "*.log\nbuild/\n__pycache__/\n*.egg-info\n/dist\n!keep.log\n")
        for n in range(number):
            project.write(f"src/p{n % 50}/m{n % 1000}/f{n}.py", f"def f{n}():\n    return {n}\n" * 20)
        return {
            "glob": script_seconds(project, "await tools.glob('**/*.py')"),
            "grep": script_seconds(project, "await tools.grep('return 77$')"),
        }


def variable(megabytes):
    with scratch() as project:
        project.write("big.log", "a line of a log, fifty bytes long with its ending\n" * (megabytes * 20_000))
        return {
            "read into a variable and split": script_seconds(
                project, "(await tools.readFile('big.log')).split('\\n').length"
            )
        }


def chat(turns):
    with scratch(
        lambda request: call("eval", code="var n = (n ?? 0) + 1; n") if request.last == "next" else request.last
    ) as project:
        return {
            "chat": seconds(project, "chat", stdin=b"next\n" * turns),
            "chat --continue": seconds(project, "chat", "--continue", stdin=b"next\n"),
        }


def stored(tasks):
    with job() as work:
        work.tasks, project = tasks, work.project
        project.cli("run", "go", "--max-tasks", tasks - 1, code=3)
        return {
            "resume": seconds(project, "resume", "--max-tasks", tasks),
            "show": seconds(project, "show"),
            "show --html": seconds(project, "show", "--html"),
        }


def review(number):
    """Real code: the standard library's and the installed packages'."""
    with scratch(lambda _: submit(findings=[])) as project:
        project.write("subagents/worker.yaml", "description: d\ntags: [reviewer]\nfiles: ['*.py']")
        sources = sorted(
            path for path in Path(sysconfig.get_path("purelib")).rglob("*.py") if path.stat().st_size > 100
        )
        for n, path in enumerate(sources[:: len(sources) // number][:number]):
            project.write(f"src/{n % 40}/{n}_{path.name}", path.read_bytes())
        figures = {"review --dry-run": seconds(project, "review", "--dry-run"), "review": seconds(project, "review")}
        project.write(next(project.root.glob("src/0/0_*")), "edited = True\n")
        before = project.server.count
        figures["review --cache after one edit"] = seconds(project, "review", "--cache")
        assert project.server.count == before + 1
        return figures


def runs(number):
    with scratch(lambda _: "ok") as project:
        project.configure(interpreter=False)
        team = project.team()

        async def fill():
            for _ in range(number):
                await team.arun("go")

        began = time.perf_counter()
        asyncio.run(fill())
        return {"Team.arun in a loop": time.perf_counter() - began, "runs": seconds(project, "runs")}


def wide():
    with scratch() as project:
        for command in ("--help", "init", "validate", "schema", "render worker"):
            row(command, f"{median(lambda command=command: seconds(project, *command.split()), 3):.2f} s")
    compare("files", (5000, 50_000), files)
    compare("MB", (5, 50), variable)
    compare("turns", (20, 200), chat)
    compare("finished tasks", (1000, 10_000), stored)
    compare("files", (200, 2000), review)
    compare("runs", (100, 1000), runs)
