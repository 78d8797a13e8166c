"""`deepagent apply`: choose among a stored run's changes, check them, and write them or take them back."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from deepagent_platform.config.registry import Registry
from deepagent_platform.errors import RunStopped, ToolError, UsageError
from deepagent_platform.events import CheckFinished
from deepagent_platform.store.state import RunState
from deepagent_platform.tools.commands import command_of, fingerprint, run_check
from deepagent_platform.util.text import some
from deepagent_platform.workspace import apply
from deepagent_platform.workspace.view import Workspace


@dataclass
class Applied:
    steps: list[apply.Step]
    checks: list[CheckFinished] = field(default_factory=list)
    is_withheld: bool = False
    """Nothing was written, because a check failed, or a file was refused that the others go with."""

    @property
    def refusals(self) -> str:
        return some([f"{step.path} ({step.refusal})" for step in self.steps if step.refusal], 10)


def require_checks(names: Sequence[str], registry: Registry) -> None:
    for name in names:
        try:
            command_of(name, registry)
        except ToolError as error:
            raise UsageError(str(error)) from None


@dataclass
class Applier:
    state: RunState
    disk: Workspace
    record: apply.Record
    patterns: Sequence[str]
    dry_run: bool

    def undo(self) -> Applied:
        if not self.state.files.on_disk:
            raise UsageError(f"run {self.state.start.run} has nothing on the disk to undo")
        steps = apply.plan_undo(self.state.files, self.patterns, self.disk)
        if any(step.refusal for step in steps):
            return Applied(steps, is_withheld=True)
        if not self.dry_run:
            apply.undo(steps, self.state.files, self.disk, self.record)
        return Applied(steps)

    def own_checks(self) -> list[str]:
        """Those that the run was started with, and for a part of its files also those that it saw the whole pass."""
        names = list(self.state.start.options.get("checks", ()))
        if self.patterns:
            names += [name for name in self._passed_as_a_whole() if name not in names]
        return names

    def _passed_as_a_whole(self) -> list[str]:
        whole = fingerprint({path: change.after for path, change in self.state.virtual_files.items()})
        passed = {done.name for own in self.state.checks.values() for done in own if done.ok and done.files == whole}
        return [name for name in self.disk.guard.registry.config.checks if name in passed]

    def write(self, checks: Sequence[str], *, may_split: bool) -> Applied:
        """Without `may_split`, files that passed a check together are written together or not at all."""
        require_checks(checks, self.disk.guard.registry)
        changes = apply.only(self.state.virtual_files, self.patterns)
        applied = Applied(apply.plan(changes, self.disk))
        if checks and not any(step.refusal for step in applied.steps):
            asyncio.run(self._check(checks, applied))
            applied.steps = apply.plan(changes, self.disk)  # the disk may have changed meanwhile
        has_refusals = any(step.refusal for step in applied.steps)
        would_split = has_refusals and (checks or (not may_split and self._passed_as_a_whole()))
        if would_split or not all(check.ok for check in applied.checks):
            applied.is_withheld = True
        elif not self.dry_run:
            apply.write(applied.steps, self.disk, self.record)
        return applied

    async def _check(self, names: Sequence[str], applied: Applied) -> None:
        """Always on this machine, since it is this disk that will hold the result."""
        from deepagent_platform.sandbox.local import Sandbox

        registry = self.disk.guard.registry
        sandbox = Sandbox(self.disk.root, lambda: registry)
        files = {step.path: step.change.after for step in applied.steps}
        try:
            for name in names:
                self.record(done := await run_check(sandbox, registry, name, files, agent="apply"))
                applied.checks.append(done)
                if not done.ok:
                    return
        except ToolError as error:
            raise RunStopped(f"{error}. Nothing was written") from None
        finally:
            sandbox.close()
