"""The `execute` tool and checks: commands on the files as one agent sees them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from deepagent_platform.config.registry import CurrentRegistry, Registry
from deepagent_platform.errors import RunStopped, ToolError
from deepagent_platform.events import CheckFinished, Notice
from deepagent_platform.sandbox.command import Command, CommandResult, Files, NoSandbox, Shell
from deepagent_platform.store.journal import Journal
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters
from deepagent_platform.util.text import cut_middle, digest, one_line, some, suggest
from deepagent_platform.util.timing import Clock, StopSignal, announced
from deepagent_platform.workspace.merge import merge
from deepagent_platform.workspace.view import Workspace
from deepagent_platform.workspace.writing import Writer

_ABOUT = (
    "Run a shell command in the workspace's root, in a sandbox. It sees your edits, and its own changes are kept, "
    "except files that git ignores. Each call starts afresh, and usually has no network and no .git."
)
_CACHE = re.compile(r"(^|/)(__pycache__|\.\w+_cache)/")
_SHOWN_BYTES = 20_000
_NAMED_FILES = 30


def files_of(view: Workspace) -> Files:
    return {path: change.after for path, change in view.changes().items()}


def fingerprint(files: Files) -> str:
    return digest({path: file and [digest(file.data), file.mode] for path, file in files.items()})


def command_of(name: str, registry: Registry) -> str:
    """Raises ToolError if the config has no such check."""
    checks = registry.config.checks
    if name not in checks:
        raise ToolError(f'unknown check "{name}"{suggest(name, checks) or "; the config names none under checks"}')
    return checks[name]


async def run_check(
    shell: Shell,
    registry: Registry,
    name: str,
    files: Files,
    *,
    agent: str,
    call: str = "",
    step: str = "",
    text: str = "",
) -> CheckFinished:
    """What a check writes is thrown away. Raises ToolError if it cannot be run."""
    text = text or command_of(name, registry)
    is_trial = text != registry.config.checks.get(name)
    command = Command(text, registry.config.sandbox.seconds, files, keeps_changes=False)
    result, version = await shell.run(command, step, Clock()), fingerprint(files)
    output = cut_middle(result.output, _SHOWN_BYTES)
    return CheckFinished(agent, name, text, result.exit_code, output, result.seconds, version, call, is_trial)


def _shown(value: dict[str, Any], _: Args) -> str:
    lines = [cut_middle(value["output"], _SHOWN_BYTES).rstrip("\n"), f"[exit code {value['exitCode']}]"]
    if value["files"]:
        lines.append(f"[changed: {some(value['files'], _NAMED_FILES)}]")
    by_reason: dict[str, list[str]] = {}
    for path, reason in value["notKept"].items():
        if not _CACHE.search(path):
            by_reason.setdefault(reason, []).append(path)
    lines += [f"[not kept: {some(paths, 5)}: {reason}]" for reason, paths in list(by_reason.items())[:10]]
    return "\n".join(filter(None, lines))


@dataclass
class Commands:
    journal: Journal
    registry: CurrentRegistry
    workspace: Workspace
    stop: StopSignal
    shell: Callable[[], Shell]
    """Made at first use, so that a run without commands pays nothing."""
    _has_warned: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        schema = parameters("command", command=TEXT, seconds={"type": "number", "exclusiveMinimum": 0})
        self.execute = Tool(
            "execute",
            _ABOUT,
            schema,
            self._execute,
            effect="write",
            show=_shown,
            gates=("execute", "write_file"),
            is_timed=False,
            keeps_order=True,
        )

    async def prepare(self) -> None:
        """Raises RunStopped if no check could run, before anything is spent on work that needs one."""
        try:
            await self.shell().prepare()
        except ToolError as error:
            raise self.stop.set(RunStopped(str(error))) from None

    async def check(self, name: str, files: Files, agent: str, call: str = "", *, command: str = "") -> CheckFinished:
        """Run a check, or a `command` under its name, and record it. A `call` is not repeated on the same files."""
        state = self.journal.state
        command = command or command_of(name, self.registry())
        earlier, version = state.checks[agent], fingerprint(files)
        if call and (
            done := [each for each in earlier if (each.call, each.files, each.command) == (call, version, command)]
        ):
            return done[-1]
        await self.prepare()
        self.stop.check()
        await self.journal.commit()
        step = f"{state.step_prefix(agent)}-check-{call or len(earlier)}-{digest([version, command])}"
        with announced(f'the check "{name}"', self.registry().config.sandbox.seconds, self.journal.emit):
            finished = await run_check(
                self.shell(), self.registry(), name, files, agent=agent, call=call, step=step, text=command
            )
        self.journal.emit(finished)
        return finished

    async def _execute(self, args: Args, caller: Caller) -> dict[str, Any]:
        view, most = self.workspace.of(caller.agent), self.registry().config.sandbox.seconds
        seconds = min(args.get("seconds", most), most, max(1, caller.clock.left or most))
        self.stop.check()
        with caller.clock.paused():
            await self.journal.commit()  # the reply that asked for it is paid for, and this may take long
        command = Command(args["command"], seconds, files_of(view), keeps_changes=True)
        result = await self._run(command, caller)
        # The lead's files may have moved on meanwhile, if a task was merged.
        merged = merge(result.changes, view)
        if merged.conflicts:
            names = some(list(merged.conflicts), _NAMED_FILES)
            raise ToolError(f"someone else changed {names} while the command ran, so nothing was kept; run it again")
        Writer(view, caller.agent).save(merged.changes)
        return {
            "ok": result.exit_code == 0,
            "exitCode": result.exit_code,
            "output": result.output,
            "files": sorted(merged.changes),
            "notKept": result.not_kept,
        }

    async def _run(self, command: Command, caller: Caller) -> CommandResult:
        step = f"{self.journal.state.step_prefix(caller.agent)}-{caller.call}"
        try:
            with announced(f"the command {one_line(command.text, 60)}", command.seconds, self.journal.emit):
                return await self.shell().run(command, step, caller.clock)
        except NoSandbox as error:
            if not self._has_warned:
                self._has_warned = True
                self.journal.emit(Notice(str(error), "warning"))
            raise
