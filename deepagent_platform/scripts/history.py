"""A run's scripts, one at a time, in one interpreter whose variables can always be rebuilt from the journal."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Mapping
from typing import Any

from deepagent_platform.events import Failure, ScriptFinished, ScriptStarted
from deepagent_platform.interpreter.client import Crashed, Interpreter, InterpreterLimits
from deepagent_platform.interpreter.process import Process
from deepagent_platform.scripts.api import ScriptApi
from deepagent_platform.scripts.runner import ScriptRunner
from deepagent_platform.store.state import RunState, Script
from deepagent_platform.tools.calls import ToolCalls
from deepagent_platform.util.text import count, one_line, some, to_json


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
    def __init__(self, api: ScriptApi, calls: ToolCalls, process: Process | None) -> None:
        """Without a `process` that was started ahead, the interpreter starts with the first script."""
        self._api, self._calls, self._journal = api, calls, api.journal
        self._interpreter = Interpreter(self._limits(), process) if process else None
        self._applied = 0
        """How many of the run's scripts the interpreter has seen."""
        self._unrestorable: set[str] = set()
        self._turn = asyncio.Lock()

    def _limits(self) -> InterpreterLimits:
        config = self._api.registry().interpreter
        return InterpreterLimits(config.cpu_seconds, config.memory_mb)

    def start_interpreter(self) -> None:
        """Ahead of a script that is sure to come."""
        self._interpreter = self._interpreter or Interpreter(self._limits())

    def close(self) -> None:
        if self._interpreter:
            self._interpreter.close()
        self._interpreter, self._applied = None, 0

    def abandon(self) -> None:
        """Close the record of scripts that a cancelled turn left open."""
        for script in self._journal.state.scripts.values():
            if script.result is None:
                self._journal.emit(ScriptFinished(script.id, "", Failure("cancelled", "the script was cancelled")))

    def record(self, call: str, code: str, *, workflow: str | None = None, by_person: bool = False) -> Script:
        """The script that answers a call: the one on record, or a new one."""
        state, registry = self._journal.state, self._api.registry()
        known = next((script for script in state.turn_scripts if script.start.call == call), None)
        if known and not by_person:
            return known
        name = f"s{len(state.scripts) + 1}"
        may_delegate = (
            by_person
            or workflow is not None
            or (registry.interpreter.subagents and registry.config.subagents is not False)
        )
        self._journal.emit(
            ScriptStarted(
                name,
                call,
                code,
                seed=secrets.randbits(31),
                workflow=workflow,
                by_person=by_person,
                may_delegate=may_delegate,
            )
        )
        return state.scripts[name]

    async def run(self, script: Script) -> str:
        """Run a script, or go on with it. Returns its outcome as a model should hear it."""
        async with self._turn:
            try:
                await self._journal.commit()
                lost = len(self._unrestorable)
                interpreter = await self._restore(before=script)
                self._api.dispatcher.cache.begin(script)
                runner = ScriptRunner(self._api, self._calls, interpreter, script)
                result = await runner.run()
            except BaseException:
                self.close()
                raise
            self._applied += 1
            if result.error and result.error.code == "crash":
                self.close()
            self._journal.emit(result)
            return self._tell(script, result, runner, len(self._unrestorable) > lost)

    async def _restore(self, before: Script) -> Interpreter:
        scripts = [*self._journal.state.scripts.values()]
        limits = self._limits()
        if self._interpreter and (self._interpreter.limits != limits or self._applied > scripts.index(before)):
            self.close()
        while True:
            interpreter = self._interpreter = self._interpreter or Interpreter(limits)
            if (script := scripts[self._applied]) is before:
                return interpreter
            try:
                if self._left_variables(script):
                    await ScriptRunner(self._api, self._calls, interpreter, script).restore()
                self._applied += 1
            except Crashed:
                self._unrestorable.add(script.id)
                self.close()

    def _left_variables(self, script: Script) -> bool:
        result = script.result
        if script.id in self._unrestorable or (result and result.error and result.error.code == "crash"):
            return False
        return script.start.workflow is None or bool(result and f"result_{script.id}" in result.output)

    def _tell(self, script: Script, result: ScriptFinished, runner: ScriptRunner, lost: bool) -> str:
        parts = [*runner.logs, result.error.message if result.error else result.output, *runner.notes.values()]
        merged = [task.result for task in script.tasks.values() if task.result and not task.is_draft]
        if changed := sorted({path for each in merged for path in each.files}):
            parts.append(f"Its tasks changed {count(len(changed), 'file')}: {some(changed, 10)}")
        if result.error and result.error.code == "crash":
            parts.append("This script's variables were lost; those of earlier evals are kept.")
        if lost:
            parts.append("Variables of an earlier eval were lost: it could not be replayed within the limits.")
        if result.error and (done := sum(task.status in ("done", "cached") for task in script.tasks.values())):
            parts.append(
                f"{count(done, 'task')} finished; a corrected script that asks the same reuses those that only read."
            )
        return "\n".join(filter(None, [*parts, shortfall(self._journal.state, result)]))
