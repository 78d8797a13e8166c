"""`deepagent test` on recordings, beside promptfoo on its warm cache. Both get the same single-call cases."""

import os
import shutil
import subprocess

import yaml

from benchmarks.harness import measure, median, row, scratch
from tests.project import DEEPAGENT, REPOSITORY

CASES = 500
PROMPTFOO = "promptfoo@0.126.0"  # it needs Node.js 22.22
_HOME = REPOSITORY / ".cache/promptfoo"


def _ours(project, count):
    cases = [
        {"name": f"case {n}", "input": f"item {n}", "expect": [{"contains": f"did item {n}"}]} for n in range(count)
    ]
    project.write("evals/many.yaml", yaml.safe_dump({"subagent": "worker", "cases": cases}))
    measure([DEEPAGENT, "test", "--record"], project.root)
    clone = shutil.copytree(
        project.root, project.root.parent / f"{project.root.name}-clone", ignore=lambda *_: [".deepagent"]
    )
    paid = project.server.count
    try:
        seconds = median(lambda: measure([DEEPAGENT, "test"], clone).seconds)
    finally:
        shutil.rmtree(clone)
    assert project.server.count == paid
    return seconds


def _promptfoo(project):
    program = _HOME / "node_modules/.bin/promptfoo"
    if not program.exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", _HOME, PROMPTFOO], check=True)
    config = {
        "prompts": ["{{text}}"],
        "providers": [
            {"id": "openai:chat:scripted", "config": {"apiBaseUrl": f"{project.server.url}/v1", "apiKey": "none"}}
        ],
        "tests": [
            {"vars": {"text": f"item {n}"}, "assert": [{"type": "contains", "value": f"did item {n}"}]}
            for n in range(CASES)
        ],
    }
    project.write("promptfooconfig.yaml", yaml.safe_dump(config))
    quiet = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")
    os.environ |= {f"PROMPTFOO_DISABLE_{name}": "1" for name in quiet} | {
        "PROMPTFOO_CONFIG_DIR": str(project.root / "state")
    }
    command = [program, "eval", "--no-table", "--no-progress-bar", "--no-write", "--max-concurrency", 32]
    measure(command, project.root)
    paid = project.server.count
    seconds = median(lambda: measure(command, project.root).seconds, 3)
    assert project.server.count == paid
    return seconds


def replay():
    with scratch(lambda request: f"did {request.prompt}") as project:
        one, many = _ours(project, 1), _ours(project, CASES)
        row(f"replay of {CASES} cases", f"{many:.2f} s", f"one: {one:.2f} s", f"{many / one:.1f}x one")
        theirs = _promptfoo(project)
        row(f"replay of {CASES} cases", f"{many:.2f} s", f"promptfoo: {theirs:.2f} s", f"{theirs / many:.1f}x faster")
