"""A user's project in a folder, driven through the command line or the public API. Benchmarks use it too."""

import inspect
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import yaml

from deepagent_platform import Unfinished, load
from tests import forked
from tests.scripted import call

REPOSITORY = Path(__file__).parent.parent
DEEPAGENT = str(Path(sys.executable).parent / "deepagent")
SAFELY = "const safely = (call) => call.catch((error) => `! ${error.message}`);\n"
_PATIENCE = 200
_NOT_OURS = (
    "OPENAI_",
    "ANTHROPIC_",
    "GOOGLE_",
    "GEMINI_",
    "LANGSMITH_",
    "LANGCHAIN_",
    "DEEPAGENT_",
    "AZURE_OPENAI",
    "TEMPORAL_",
)


def forget_provider_settings():
    """So that nothing here can reach a real provider by accident."""
    for name in [name for name in os.environ if name.startswith(_NOT_OURS)]:
        del os.environ[name]


def model_entry(url, protocol="chat"):
    if protocol == "anthropic":
        return {"model": "anthropic:scripted", "base_url": url}
    if protocol == "gemini":
        return {"model": "google_genai:gemini-flash-latest", "base_url": url}
    return {"model": "openai:scripted", "base_url": f"{url}/v1", "api": protocol}


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return found


class Project:
    def __init__(self, root, server, protocol="chat", *, forks=False):
        self.root, self.server, self.forks = Path(root), server, forks
        self.config = {
            "model": "main",
            "models": {"main": model_entry(server.url, protocol)},
            "agent": {"system_prompt": "LEAD"},
            "limits": {"retries": 1},
        }
        self.processes = []
        self.preamble = ""
        self.launcher = []
        """What the command is started through, such as a change of user."""
        self.configure()
        self.write("subagents/worker.yaml", "description: Works\nsystem_prompt: WORKER\n")

    def write(self, path, content):
        (target := self.root / path).parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content if isinstance(content, bytes) else content.encode())
        return target

    def configure(self, **keys):
        for key, value in keys.items():
            before = self.config.get(key)
            self.config[key] = before | value if isinstance(before, dict) and isinstance(value, dict) else value
        self.write("agents.yaml", yaml.safe_dump(self.config))

    def configure_model(self, **keys):
        self.configure(models={"main": self.config["models"]["main"] | keys})

    def save_workflow(self, code, name="job"):
        self.write(f"workflows/{name}.js", f'export const meta = {{description: "A job"}};\n{self.preamble}{code}')

    def team(self, **options):
        return load(self.root / "agents.yaml", workspace=self.root, **options)

    def outcome(self, method, *arguments, **options):
        try:
            return getattr(self.team(), method)(*arguments, **options)
        except Unfinished as unfinished:
            return unfinished.outcome

    def js(self, code, **options):
        """The value of a script that runs as a saved workflow."""
        self.save_workflow(code)
        outcome = self.outcome("workflow", "job", **options)
        assert outcome.status in ("done", "incomplete"), outcome.reason
        return outcome.answer

    def start(self, *arguments, env=None, **options):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.root}
        process = subprocess.Popen(
            [*self.launcher, DEEPAGENT, *map(str, arguments)],
            env=os.environ | (env or {}),
            text=True,
            **streams | options,
        )
        self.processes.append(process)
        return process

    def cli(self, *arguments, code=0, stdin="", env=None, cwd=None, **options):
        """Settings for Python itself or for the process need the real executable."""
        env, cwd = env or {}, cwd or self.root
        if self.forks and not (options or self.launcher) and not any(name.startswith("PYTHON") for name in env):
            ended, out, err = forked.run([*map(str, arguments)], os.environ | env, cwd, stdin, _PATIENCE)
        else:
            process = self.start(*arguments, env=env, cwd=cwd, **options)
            out, err = process.communicate(stdin, timeout=_PATIENCE)
            ended = process.returncode
        assert "Traceback" not in err, err
        assert code is None or ended == code, f"exit {ended}\n{out}\n{err}"
        return subprocess.CompletedProcess(arguments, ended, out, err)

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, **options).stdout)

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.run(
            ["git", *identity, *arguments], cwd=self.root, check=True, capture_output=True, text=True
        ).stdout

    def close(self):
        for process in self.processes:
            if process.returncode is None:
                process.kill()
                process.communicate()


def lead(*replies, tasks=lambda request: f"did {request.prompt}"):
    """A brain whose lead gives these replies in turn, then repeats the last thing that it was told."""

    def brain(request):
        if not request.is_lead:
            return tasks(request)
        return replies[request.turn] if request.turn < len(replies) else request.last

    return brain


def steps(**plans):
    """A brain for tasks. The one whose description is a key here gives those replies in turn, then "done"."""

    async def brain(request):
        plan = plans[request.prompt]
        reply = plan[request.turn] if request.turn < len(plan) else "done"
        reply = reply(request) if callable(reply) else reply
        return await reply if inspect.isawaitable(reply) else reply

    return brain


def edit(path, old, new, **more):
    return call("edit_file", file_path=path, old_string=old, new_string=new, **more)


def write(path, content):
    return call("write_file", file_path=path, content=content)
