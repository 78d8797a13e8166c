"""What a script does with drafts: `check` and `merge`."""

from dataclasses import dataclass
from typing import Any

from deepagent_platform.errors import TaskError
from deepagent_platform.tasks.landing import Landing
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters
from deepagent_platform.tools.commands import command_of
from deepagent_platform.workspace.merge import layer_of

_DRAFTS = {"type": "array", "items": TEXT}


@dataclass
class Drafts:
    """A failure with a code of its own goes back as `{failure}`, which the script's side throws."""

    landing: Landing

    def helpers(self) -> dict[str, Tool]:
        check, merge = parameters("name", name=TEXT, drafts=_DRAFTS), parameters("drafts", drafts=_DRAFTS)
        return {
            "checks": Tool("checks", "", parameters(), self._checks, gates=()),
            "canMerge": Tool("canMerge", "", merge, self._can_merge, gates=()),
            "check": Tool("check", "", check, self._check, gates=(), is_timed=False),
            "merge": Tool("merge", "", merge, self._merge, effect="write", gates=()),
        }

    async def _checks(self, _: Args, __: Caller) -> dict[str, str]:
        return self.landing.commands.registry().config.checks

    async def _can_merge(self, args: Args, _: Caller) -> bool:
        try:
            self.landing.changes_of(args["drafts"])
        except TaskError:
            return False
        return True

    async def _check(self, args: Args, caller: Caller) -> dict[str, Any]:
        commands = self.landing.commands
        command_of(args["name"], commands.registry())
        try:
            view = self.landing.workspace.under(layer_of(self.landing.changes_of(args.get("drafts", []))))
        except TaskError as error:
            return _failure(error)
        done = await commands.check(args["name"], view, caller.agent, caller.call)
        return {"value": {"ok": done.ok, "exitCode": done.exit_code, "output": done.output}}

    async def _merge(self, args: Args, caller: Caller) -> dict[str, Any]:
        try:
            changes = self.landing.changes_of(args["drafts"])
            self.landing.save(changes, self.landing.workspace, caller.agent)
        except TaskError as error:
            return _failure(error)
        return {"value": sorted(changes)}


def _failure(error: TaskError) -> dict[str, Any]:
    return {"failure": {"code": error.code, "message": str(error)}}
