"""A run's scripts, one at a time, in one interpreter whose variables can always be rebuilt from the journal."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Mapping
from typing import Any

from deepagent_platform.agents.context import Context
from deepagent_platform.agents.dispatch import Dispatcher
from deepagent_platform.agents.driver import Driver
from deepagent_platform.events import Failure, ScriptFinished, ScriptStarted
from deepagent_platform.interpreter.process import Process
from deepagent_platform.interpreter.sandbox import Crashed, Sandbox
from deepagent_platform.store.state import RunState, Script
from deepagent_platform.text import count, one_line, to_json


def workflow_code(name: str, args: Mapping[str, Any]) -> str:
    return f"await workflow({to_json(name)}, JSON.parse({to_json(to_json(args))}))"


def shortfall(state: RunState, result: ScriptFinished) -> str:
    """What a script left undone, in a line or a few; empty if nothing."""
    errors = [
        task.result.error for task in map(state.tasks.__getitem__, result.failed) if task.result and task.result.error
    ]
    lines = []
    if errors:
        examples = {error.code: error.message for error in reversed(errors)}
        kinds = Counter(error.code for error in errors).most_common()
        causes = "; ".join(f"{times} {code} ({one_line(examples[code], 300)})" for code, times in kinds)
        lines.append(f"{len(errors)} of {count(result.tasks, 'task')} failed: {causes}")
    return "\n".join([*lines, *(one_line(reason, 500) for reason in result.missing[:10])])


class Scripts:
    def __init__(self, context: Context, dispatcher: Dispatcher, process: Process | None) -> None:
        self._context, self._dispatcher = context, dispatcher
        self._sandbox = Sandbox(context.registry.interpreter, process) if process else None
        self._applied = 0
        """How many of the run's scripts the sandbox has seen."""
        self._unrestorable: set[str] = set()
        self._turn = asyncio.Lock()

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()
        self._sandbox, self._applied = None, 0

    def abandon(self) -> None:
        """Close the record of scripts that a cancelled turn left open."""
        for script in self._context.state.scripts.values():
            if script.result is None:
                self._context.emit(ScriptFinished(script.id, "", Failure("cancelled", "the script was cancelled")))

    def record(self, call: str, code: str, *, workflow: str | None = None, by_person: bool = False) -> Script:
        """The script that answers a call: the one on record, or a new one."""
        state, registry = self._context.state, self._context.registry
        if script := next((script for script in state.turn_scripts if script.start.call == call), None):
            return script
        name = f"s{len(state.scripts) + 1}"
        may_delegate = (
            by_person
            or workflow is not None
            or (registry.interpreter.subagents and registry.config.subagents is not False)
        )
        self._context.emit(ScriptStarted(name, call, code, secrets.randbits(31), workflow, by_person, may_delegate))
        return state.scripts[name]

    async def run(self, script: Script) -> str:
        """Run a script, or go on with it. Returns its outcome as a model should hear it."""
        async with self._turn:
            try:
                await self._context.journal.commit()
                lost = len(self._unrestorable)
                sandbox = await self._restore(before=script)
                self._dispatcher.reuse.begin(script)
                driver = Driver(self._context, self._dispatcher, sandbox, script)
                result = await driver.run()
            except BaseException:
                self.close()
                raise
            self._applied += 1
            if result.error and result.error.code == "crash":
                self.close()
            self._context.emit(result)
            return self._tell(script, result, driver.logs, len(self._unrestorable) > lost)

    async def _restore(self, before: Script) -> Sandbox:
        scripts = [*self._context.state.scripts.values()]
        limits = self._context.registry.interpreter
        if self._sandbox and (self._sandbox.limits != limits or self._applied > scripts.index(before)):
            self.close()
        while True:
            sandbox = self._sandbox = self._sandbox or Sandbox(limits)
            if (script := scripts[self._applied]) is before:
                return sandbox
            try:
                if self._left_variables(script):
                    await Driver(self._context, self._dispatcher, sandbox, script).restore()
                self._applied += 1
            except Crashed:
                self._unrestorable.add(script.id)
                self.close()

    def _left_variables(self, script: Script) -> bool:
        result = script.result
        if script.id in self._unrestorable or (result and result.error and result.error.code == "crash"):
            return False
        return script.start.workflow is None or bool(result and f"result_{script.id}" in result.output)

    def _tell(self, script: Script, result: ScriptFinished, logs: list[str], lost: bool) -> str:
        parts = [*logs, result.error.message if result.error else result.output]
        if result.error and result.error.code == "crash":
            parts.append("This script's variables were lost; those of earlier evals are kept.")
        if lost:
            parts.append("Variables of an earlier eval were lost: it could not be replayed within the limits.")
        if result.error and (done := sum(task.status in ("done", "cached") for task in script.tasks.values())):
            parts.append(
                f"{count(done, 'task')} finished; a corrected script that asks the same reuses those that only read."
            )
        return "\n".join(filter(None, [*parts, shortfall(self._context.state, result)]))
