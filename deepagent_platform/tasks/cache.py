"""Answers a task from finished work: from earlier runs with --cache, and always from a script that just broke."""

import time
from collections import defaultdict, deque
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from deepagent_platform.agents.setup import AgentSetup
from deepagent_platform.events import Read, TaskFinished
from deepagent_platform.store.database import Store
from deepagent_platform.store.journal import Journal
from deepagent_platform.store.state import Script, Task
from deepagent_platform.tools.calls import ToolCalls
from deepagent_platform.util.text import digest

KEEP_ROWS = "keepRows"


class TaskCache:
    def __init__(self, journal: Journal, calls: ToolCalls, *, uses_earlier_runs: bool) -> None:
        self._journal, self._calls = journal, calls
        self.uses_earlier_runs = uses_earlier_runs
        self._from_broken_script: dict[str, deque[TaskFinished]] = {}

    async def open(self) -> None:
        if self.uses_earlier_runs:
            await self._journal.writer.submit(Store.index_results)

    def begin(self, script: Script) -> None:
        """A lead whose script broke writes it again. What the broken one had finished is offered to the new one."""
        self._from_broken_script = defaultdict(deque)
        scripts = list(self._journal.state.scripts.values())
        before = next((other for other in reversed(scripts[: scripts.index(script)]) if other.tasks), None)
        if before and before.result and before.result.error:
            taken = {task.result.source for task in script.tasks.values() if task.result}
            for task in before.tasks.values():
                if task.result and task.result.fingerprint and task.id not in taken:
                    self._from_broken_script[_without_occurrence(task.result.fingerprint)].append(task.result)

    async def find(self, task: Task, fingerprint: str, setup: AgentSetup) -> TaskFinished | None:
        """The task's outcome from an earlier result whose reads still hold, if there is one."""
        candidates = []
        if task.script and (spare := self._from_broken_script.get(_without_occurrence(fingerprint))):
            candidates.append((spare[0].task, spare.popleft()))
        if self.uses_earlier_runs:
            candidates += await self._journal.writer.submit(lambda store: store.results(fingerprint))
        for source, result in candidates:
            has_same_rules = result.instructions == fingerprint_of_instructions(setup.told_for(result.reads))
            if has_same_rules and await self._calls.still_hold(result.reads):
                return replace(result, task=task.id, fingerprint=fingerprint, source=source, at=time.time())
        return None

    async def kept_rows(self, version: str) -> list[str]:
        """What stored tasks gave for the rows of this `map` job, the oldest first, where their reads still hold."""
        kept, holds = [], {}
        for record in await self._journal.writer.submit(lambda store: store.outputs_of(KEEP_ROWS, version)):
            if record["version"] == version and record["reads"] is not None:
                reads = msgspec.convert(record["reads"], list[Read])
                if (key := digest(reads)) not in holds:
                    holds[key] = await self._calls.still_hold(reads)
                if holds[key]:
                    kept.append(record["rows"])
        return kept


def fingerprint_of_instructions(texts: Sequence[str]) -> str:
    return digest(sorted(set(texts))) if texts else ""


def _without_occurrence(fingerprint: str) -> str:
    return fingerprint.partition(".")[0]
