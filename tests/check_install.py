"""Installs the package outside the checkout, from a wheel and from a git URL, and does the main job with each."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.project import REPOSITORY, forget_provider_settings, lead
from tests.scripted import Server, call

UV = Path(sys.executable).parent / "uv"


def run(*command, code=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def check(source, folder, server):
    run(UV, "venv", "--python", sys.executable, folder / "venv")
    run(UV, "pip", "install", "--python", folder / "venv", "--constraint", REPOSITORY / "constraints.txt", source)
    deepagent, work = folder / "venv/bin/deepagent", folder / "work"
    shutil.copytree(REPOSITORY / "examples/shop", work / "shop")
    assert next(folder.glob("venv/lib/*/site-packages/deepagent_platform/py.typed"))
    run(deepagent, "init", cwd=work)
    run(deepagent, "validate", "--strict", cwd=work)
    env = os.environ | {"OPENAI_API_KEY": "none", "OPENAI_BASE_URL": f"{server.url}/v1"}
    assert "shop/search.py: an f-string" in run(deepagent, "run", "Run a workflow", cwd=work, env=env)
    assert "<html" in (work / run(deepagent, "show", "--html", cwd=work).strip()).read_text()
    assert "'.[local]'" in run(deepagent, "run", "hello", cwd=work, code=2)
    assert "'.[acp]'" in run(deepagent, "acp", cwd=work, code=2)
    print(f"installed and ran: {Path(source).name}")


def main():
    forget_provider_settings()
    workflow = call("run_workflow", name="fan-out-and-synthesize", args={"input": "shop", "question": "SQL injection"})
    brain = lead(workflow, tasks=lambda request: "an f-string" if "{term}" in request.prompt else "nothing")
    with tempfile.TemporaryDirectory() as scratch, Server(brain) as server:
        run(UV, "build", "--out-dir", scratch, REPOSITORY)
        check(str(next(Path(scratch).glob("*.whl"))), Path(scratch, "wheel"), server)
        check(f"git+{REPOSITORY.resolve().as_uri()}", Path(scratch, "git"), server)


if __name__ == "__main__":
    main()
