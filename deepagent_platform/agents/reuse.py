"""Answers a task from finished work: from earlier runs with --cache, and always from a script that just broke."""

from collections import defaultdict, deque

from deepagent_platform.agents.context import Context
from deepagent_platform.agents.toolcalls import still_holds
from deepagent_platform.events import TaskFinished
from deepagent_platform.store.state import Script


class Reuse:
    def __init__(self, context: Context, *, cache: bool) -> None:
        self._context = context
        self.cache = cache
        self._spare: dict[str, deque[TaskFinished]] = {}
        if cache:
            context.journal.store.index_results()

    def begin(self, script: Script) -> None:
        """A lead whose script broke writes it again. What the broken one had finished is offered to the new one."""
        self._spare = defaultdict(deque)
        scripts = [*self._context.state.scripts.values()]
        before = next((other for other in reversed(scripts[: scripts.index(script)]) if other.tasks), None)
        if before and before.result and before.result.error:
            taken = {task.result.source for task in script.tasks.values() if task.result}
            for task in before.tasks.values():
                if task.result and task.result.fingerprint and task.id not in taken:
                    self._spare[task.result.fingerprint.partition(".")[0]].append(task.result)

    async def find(self, fingerprint: str, *, in_script: bool) -> tuple[str, TaskFinished] | None:
        """An earlier result whose reads still hold, and where it is from."""
        candidates = []
        if in_script and (spare := self._spare.get(fingerprint.partition(".")[0])):
            candidates.append((spare[0].task, spare.popleft()))
        if self.cache:
            candidates += self._context.journal.store.results(fingerprint)
        for source, result in candidates:
            if await self._holds(result):
                return source, result
        return None

    async def _holds(self, result: TaskFinished) -> bool:
        for read in result.reads:
            if not await still_holds(self._context, read):
                return False
        return True
