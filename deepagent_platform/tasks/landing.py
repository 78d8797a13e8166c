"""The end of a task that changed files or has a check: catch up with its siblings, pass the check, merge."""

import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from deepagent_platform.agents.instructions import instruction
from deepagent_platform.agents.loop import Agent
from deepagent_platform.errors import TaskError, ToolError
from deepagent_platform.events import ChangesDropped, CheckFinished, Notice, Said
from deepagent_platform.store.journal import Journal
from deepagent_platform.store.layers import Changes, Layer, event_of
from deepagent_platform.store.state import Task
from deepagent_platform.tools.commands import Commands, files_of, fingerprint
from deepagent_platform.util.text import as_text, cut_middle, one_line, some
from deepagent_platform.workspace import hunks
from deepagent_platform.workspace.merge import combine, merge
from deepagent_platform.workspace.view import Workspace
from deepagent_platform.workspace.writing import Writer

MADE_DRAFT = "draftOf"
MAX_CONFLICTS = 5
_SHOWN_CONFLICTS = 10
_CONFLICT_BYTES = 3000


@dataclass
class Landing:
    journal: Journal
    workspace: Workspace
    commands: Commands
    _turns: dict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    """Tasks that conflict over a path redo their edits one at a time. Otherwise all but one would conflict again."""

    def changes_of(self, drafts: list[str]) -> Changes:
        """Those of several drafts together, from the run's files as they are now. Raises TaskError."""
        merged = combine([self._changes_in(name) for name in drafts], self.workspace)
        if merged.conflicts:
            names = some(list(merged.conflicts), _SHOWN_CONFLICTS)
            raise TaskError("conflict", f"a draft's changes conflict with others in {names}")
        return merged.changes

    def _changes_in(self, draft: str) -> Changes:
        state = self.journal.state
        if (task := state.tasks.get(draft)) and task.is_draft and task.status in ("done", "cached"):
            return state.files.of_tasks[draft].changes
        script, _, call = draft.partition("/")
        made = state.conversations[script].results.get(call) if script in state.scripts else None
        if not (made and made.name == MADE_DRAFT and made.ok):
            raise TaskError("invalid_arguments", f"{one_line(draft, 40)} is no draft; pass what draft() gave")
        try:
            return dict(hunks.from_data(edit, self.workspace) for edit in made.output["edits"])
        except ToolError as error:
            raise TaskError("conflict", str(error)) from None

    def start_from(self, drafts: list[str], task: Task) -> None:
        self.save(self.changes_of(drafts), self.workspace.of(task.id), task.id)

    def recover(self) -> None:
        """Record what a killed process had put on the disk for a task, so that an undo covers it."""
        state = self.journal.state
        for name, layer in state.files.of_tasks.items():
            if state.tasks[name].status == "unfinished" and not state.tasks[name].is_draft:
                for path, change in layer.changes.items():
                    with suppress(ToolError):
                        if self.workspace.file_on_disk(path) == change.after:
                            self.journal.emit(event_of(change, agent=name, path=path, on_disk=True, is_undoable=True))

    def save(self, changes: Changes, view: Workspace, agent: str, *, stays_virtual: bool = False) -> None:
        try:
            Writer(view, agent).save(changes, stays_virtual=stays_virtual)
        except ToolError as error:
            raise TaskError("conflict", str(error)) from None

    async def see_through(self, agent: Agent, task: Task, check: str | None) -> tuple[Any, list[str]]:
        """The agent's answer and the paths that it changed. The caller records the outcome before it awaits again."""
        if check and task.id in self.journal.state.checks:
            await self._tell_if_check_changed(agent, check)
        value = await agent.run()
        layer = self.journal.state.files.of_tasks.get(task.id)
        if not (check or (layer and (layer.changes or layer.unresolved))):
            return value, []
        layer = self.journal.state.files.of_tasks[task.id]
        async with AsyncExitStack() as turns:
            while not await self._may_land(agent, layer, check, turns):
                value = await agent.run()
            if not task.is_draft:
                self.save(layer.changes, self.workspace, task.id)
            return value, sorted(layer.changes)

    async def _tell_if_check_changed(self, agent: Agent, name: str) -> None:
        """Somebody may have fixed the check before a resume, and the last that the agent heard is its failure."""
        earlier, command = self.journal.state.checks[agent.id], self.commands.registry().config.checks.get(name)
        if earlier and earlier[-1].command != command and not agent.conversation.calls:
            done = await self._check(name, self.workspace.of(agent.id))
            self.journal.emit(Said(agent.id, instruction("check_changed", check=done), "note"))

    async def _may_land(self, agent: Agent, layer: Layer, check: str | None, turns: AsyncExitStack) -> bool:
        """If not, the agent has been told why. Raises TaskError if it has no more tries."""
        if layer.unresolved:
            names = some(sorted(layer.unresolved), _SHOWN_CONFLICTS)
            agent.send_back(Said(agent.id, instruction("unresolved", names=names), "conflict"))
            raise TaskError("conflict", f"another task changed {names} too, and the edit was not made again")
        if not await self._catch_up(agent, layer, turns):
            return False
        if check and not (await self._passes(agent, check) and await self._catch_up(agent, layer, turns)):
            return False
        # What is about to reach the disk is stored first, so that `recover` finds it after a kill.
        while agent.setup.registry.config.workspace.write:
            stored = dict(layer.changes)
            await self.journal.commit()
            if not await self._catch_up(agent, layer, turns):
                return False
            if layer.changes == stored:
                break
        return True

    async def _catch_up(self, agent: Agent, layer: Layer, turns: AsyncExitStack) -> bool:
        """Make the layer's changes start from the run's present files. False if some could not."""
        merged = merge(layer.changes, self.workspace)
        if merged.conflicts:
            await turns.aclose()
            await self.journal.commit()
            for path in sorted(merged.conflicts):
                await turns.enter_async_context(self._turns[path])
            merged = merge(layer.changes, self.workspace)
        renewed = {path: change for path, change in merged.changes.items() if change is not layer.changes.get(path)}
        if renewed or merged.conflicts:
            self.journal.emit(ChangesDropped(agent.id, list(renewed), list(merged.conflicts)))
            self.save(renewed | merged.partial, self.workspace.of(agent.id), agent.id)
        if not merged.conflicts:
            return True
        self.journal.emit(ChangesDropped(agent.id, [], [], partly_kept=list(merged.partial)))
        names = some(list(merged.conflicts), _SHOWN_CONFLICTS)
        self.journal.emit(Notice(f"task {agent.id} conflicts with another in {names}, and is asked to redo that edit"))
        shown = {path: cut_middle(why, _CONFLICT_BYTES) for path, why in merged.conflicts.items()}
        agent.send_back(Said(agent.id, instruction("conflict", conflicts=shown, most=_SHOWN_CONFLICTS), "conflict"))
        if agent.conversation.conflicts > MAX_CONFLICTS:
            raise TaskError("conflict", f"other tasks kept changing {names}, through {MAX_CONFLICTS} new tries")
        return False

    async def _passes(self, agent: Agent, name: str) -> bool:
        view, earlier = self.workspace.of(agent.id), self.journal.state.checks[agent.id]
        last = earlier[-1] if earlier and earlier[-1].files == fingerprint(files_of(view)) else None
        has_given_up = bool(last and not last.ok and agent.conversation.failed_checks)
        done = last if last and (last.ok or has_given_up) else await self._check(name, view)
        if done.ok:
            return True
        agent.send_back(Said(agent.id, instruction("check_failed", check=done), "check_failed"))
        if has_given_up or agent.conversation.failed_checks > agent.setup.registry.config.limits.check_repairs:
            said = f' It said: "{one_line(as_text(agent.answer), 200)}"' if has_given_up else ""
            last_line = one_line(done.output.rstrip().rpartition("\n")[2], 200)
            raise TaskError("check_failed", f"{done.verdict} ({last_line}).{said}")
        return False

    async def _check(self, name: str, view: Workspace) -> CheckFinished:
        try:
            return await self.commands.check(name, files_of(view), view.task)
        except ToolError as error:
            raise TaskError("check_failed", f'the check "{name}" could not be run: {error}') from None
