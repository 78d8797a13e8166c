"""What a script does with drafts: check them, look into them and keep them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from deepagent_platform.errors import TaskError
from deepagent_platform.tasks.landing import MADE_DRAFT, Landing
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters
from deepagent_platform.tools.commands import command_of, files_of
from deepagent_platform.workspace import hunks
from deepagent_platform.workspace.merge import layer_of
from deepagent_platform.workspace.view import Workspace

_DRAFTS = {"type": "array", "items": TEXT}
_Helper = Callable[[Args, Caller], Awaitable[Any]]


def _with_failure(helper: _Helper) -> _Helper:
    """A failure with a code of its own goes back as `{failure}`, which the script's side throws."""

    async def run(args: Args, caller: Caller) -> dict[str, Any]:
        try:
            return {"value": await helper(args, caller)}
        except TaskError as error:
            return {"failure": {"code": error.code, "message": str(error)}}

    return run


@dataclass
class Drafts:
    landing: Landing

    def helpers(self) -> dict[str, Tool]:
        drafts, check = parameters("drafts", drafts=_DRAFTS), parameters("name", name=TEXT, drafts=_DRAFTS)
        commit = {"type": "string", "pattern": "^[0-9a-f]+$"}
        run_on = parameters("command", "drafts", command=TEXT, drafts=_DRAFTS, commit=commit, version=TEXT, name=TEXT)
        edits = parameters("edits", edits={"type": "array", "items": {"type": "object"}})
        tools = [
            Tool("checks", "", parameters(), self._checks, gates=()),
            Tool("needsSandbox", "", parameters(), self._needs_sandbox, gates=(), is_timed=False),
            Tool("canMerge", "", drafts, self._can_merge, gates=()),
            Tool("check", "", check, _with_failure(self._check), gates=(), is_timed=False),
            Tool("runOn", "", run_on, _with_failure(self._run_on), gates=("execute", "write_file"), is_timed=False),
            Tool("editsOf", "", drafts, _with_failure(self._edits_of), gates=()),
            Tool(MADE_DRAFT, "", edits, self._draft_of, gates=("write_file",)),
            Tool("merge", "", drafts, _with_failure(self._merge), effect="write", gates=()),
            Tool("hold", "", drafts, _with_failure(self._hold), effect="write", gates=()),
        ]
        return {tool.name: tool for tool in tools}

    def _under(self, args: Args) -> Workspace:
        return self.landing.workspace.under(layer_of(self.landing.changes_of(args.get("drafts", []))))

    async def _checks(self, _: Args, __: Caller) -> dict[str, str]:
        return self.landing.commands.registry().config.checks

    async def _needs_sandbox(self, _: Args, __: Caller) -> None:
        await self.landing.commands.prepare()

    async def _can_merge(self, args: Args, _: Caller) -> bool:
        try:
            self.landing.changes_of(args["drafts"])
        except TaskError:
            return False
        return True

    async def _check(self, args: Args, caller: Caller) -> dict[str, Any]:
        commands = self.landing.commands
        command_of(args["name"], commands.registry())
        done = await commands.check(args["name"], files_of(self._under(args)), caller.agent, caller.call)
        return {"ok": done.ok, "exitCode": done.exit_code, "output": done.output}

    async def _run_on(self, args: Args, caller: Caller) -> dict[str, Any]:
        """As a check, for any command. With a `commit`, the drafts lie over that instead of the workspace."""
        workspace, commands = self.landing.workspace, self.landing.commands
        files = files_of(self._under(args))
        if commit := args.get("commit"):
            from deepagent_platform.review.change import files_before

            drafted = {path: files[path] for path in self.landing.changes_of(args["drafts"])}
            files = await workspace.threads.run(files_before, workspace, commit) | drafted
        name = args.get("name", "a command")
        done = await commands.check(name, files, caller.agent, caller.call, command=args["command"])
        return {"ok": done.ok, "exitCode": done.exit_code, "output": done.output}

    async def _edits_of(self, args: Args, _: Caller) -> list[dict[str, Any]]:
        return [hunks.as_data(path, change) for path, change in sorted(self.landing.changes_of(args["drafts"]).items())]

    async def _draft_of(self, args: Args, caller: Caller) -> dict[str, Any]:
        """A draft from what `editsOf` once gave. The record of this call is all that it consists of."""
        paths = [hunks.from_data(edit, self.landing.workspace)[0] for edit in args["edits"]]
        return {"id": f"{caller.agent}/{caller.call}", "files": paths, "edits": args["edits"]}

    async def _merge(self, args: Args, caller: Caller, *, stays_virtual: bool = False) -> list[str]:
        changes = self.landing.changes_of(args["drafts"])
        self.landing.save(changes, self.landing.workspace, caller.agent, stays_virtual=stays_virtual)
        return sorted(changes)

    async def _hold(self, args: Args, caller: Caller) -> list[str]:
        return await self._merge(args, caller, stays_virtual=True)
