"""Runs one script: first through what the journal remembers of it, then live."""

import asyncio
import re
from collections import Counter
from collections.abc import Coroutine
from typing import Any

from deepagent_platform.config.schema import READ_TOOLS
from deepagent_platform.errors import ToolError
from deepagent_platform.events import Failure, ScriptFinished, ScriptLogged, ScriptRewound, ScriptStepped, ToolFinished
from deepagent_platform.interpreter.client import Call, Crashed, Ending, Interpreter, Report
from deepagent_platform.scripts.api import ScriptApi, is_review, script_arguments
from deepagent_platform.store.state import Script
from deepagent_platform.tasks.request import TaskRequest
from deepagent_platform.tools.base import Caller
from deepagent_platform.tools.calls import ToolCalls
from deepagent_platform.util.text import digest

MAX_OPEN_CALLS = 250_000
_RESULT_CHARACTERS = 16_000
# Each exchange with the interpreter costs about as much as half a task, so in a crowd outcomes travel together.
_GATHER_SECONDS = 0.01
_CROWD = 8
_TIME_IN_TESTS = 1_735_689_600  # the start of 2025
_REVIEW_READS = ("reviewFiles", "reviewParts", "reviewMemory", "conventions", *READ_TOOLS)
_ASKS_FOR_AN_EDIT = re.compile(
    r"\s*(?:in \S+ )?(?:edit|rename|replace|refactor|modify|update|change|fix|delete|remove|migrate) ", re.IGNORECASE
)
_NEVER = Failure("deadlock", "the script waits for a promise that can never settle")


class ScriptRunner:
    def __init__(self, api: ScriptApi, calls: ToolCalls, interpreter: Interpreter, script: Script) -> None:
        self._api, self._calls, self._interpreter, self._script = api, calls, interpreter, script
        self._journal, self._dispatcher = api.journal, api.dispatcher
        self._conversation = self._journal.state.conversations[script.id]
        self._open: dict[str, Call] = {}
        self._requests: dict[str, TaskRequest] = {}
        self._fresh: list[str] = []
        self._occurrences: Counter[str] = Counter()
        self._task_keys: list[str] = []
        self._optional: set[str] = set()
        self._shared_texts: dict[int, str] = {}
        self._missing: list[str] = []
        self._ending: Ending | None = None
        self._working: dict[str, asyncio.Task[Any]] = {}
        self._ready: list[str] = []
        self._wake = asyncio.Event()
        self._error: BaseException | None = None
        self._batches = 0
        self._open_tasks = 0
        self._was_partial = bool(script.result and script.result.missing)
        self._is_review = is_review(self._journal.state, script.id)
        """A review that is taken up again reads its files anew, and does again what that changes."""
        self._is_repeatable = self._journal.state.start.options.get("repeatable", False)
        """A test's script sees the same time, chance and order of outcomes whenever it runs."""
        self._outdated: set[str] = set()
        self.logs: list[str] = []
        self.notes: dict[str, str] = {}
        """What the lead could not tell from the result, by subject."""

    async def restore(self) -> None:
        """Run an earlier script again for its variables. Nothing is called, and nothing is recorded."""
        await self._start(patience=3)
        for step in self._script.steps:
            await self._settle([key for key in step.settled if key in self._open and self._outcome(key)], step.at)

    async def run(self) -> ScriptFinished:
        """Raises RunStopped, once the work in flight is safe, if the run cannot go on."""
        try:
            if self._is_review:
                self._outdated = await self._outdated_tasks()
            await self._start(patience=3 if self._script.steps else 1)
            await self._replay()
            await self._live()
        except Crashed as crash:
            self._ending = Ending(error=Failure("crash", str(crash)))
            for key, work in self._working.items():
                if key not in self._script.tasks or self._script.tasks[key].status == "queued":
                    work.cancel()
        except BaseException:
            for work in self._working.values():
                work.cancel()
            raise
        finally:
            await self._drain()
        if self._error:
            raise self._error
        ending = self._ending or Ending(error=_NEVER)
        tasks = [self._script.tasks[key] for key in self._task_keys if key in self._script.tasks]
        needed = [task for task in tasks if not (task.replaced or task.key in self._optional)]
        failed = [task.id for task in needed if task.status == "failed"]
        return ScriptFinished(self._script.id, ending.output, ending.error, len(tasks), failed, self._missing)

    async def _outdated_tasks(self) -> set[str]:
        """The keys of the tasks that looked at something which has changed since."""
        outdated: set[str] = set()
        holds: dict[str, bool] = {}
        for key, task in self._script.tasks.items():
            reads = self._journal.state.conversations[task.id].reads
            if task.result and not task.result.error:
                reads = task.result.reads
            for read in reads:
                if (look := digest(read)) not in holds:
                    holds[look] = await self._calls.still_hold([read])
                if not holds[look]:
                    outdated.add(key)
        return outdated

    async def _drain(self) -> None:
        if self._working:
            await asyncio.gather(*self._working.values(), return_exceptions=True)

    async def _start(self, patience: int) -> None:
        start, interpreter = self._script.start, self._interpreter
        interpreter.allowance = interpreter.limits.cpu_seconds * patience
        limit = None if start.by_person else _RESULT_CHARACTERS
        keep = f"result_{start.script}"
        seed, at = (len(start.code), _TIME_IN_TESTS) if self._is_repeatable else (start.seed, start.at)
        self._accept(
            await interpreter.start(start.code, seed=seed, at=at, keep=keep, limit=limit, delegates=start.may_delegate)
        )

    def _accept(self, report: Report) -> None:
        for call in report.calls:
            request = None
            if call.kind == "task" and self._script.start.may_delegate:
                request = TaskRequest.parse(self._with_shared_texts(call.args), is_draft=call.name == "draft")
                self._note_if_misdirected(request)
            content = request.content if request else digest([call.kind, call.name, call.args])[:16]
            key = f"{content}.{self._occurrences[content]}"
            self._occurrences[content] += 1
            self._open[key] = call
            self._fresh.append(key)
            if request:
                self._requests[key] = request
                self._task_keys.append(key)
                if request.is_optional:
                    self._optional.add(key)
                # Carrying a task in and out is our overhead, not the script's own work.
                self._interpreter.allowance += 0.001 + len(request.description) * 1e-7
        self.logs += report.logs
        self._ending = report.ending
        if len(self._open) > MAX_OPEN_CALLS:
            self._interpreter.close()
            raise Crashed(f"the script has over {MAX_OPEN_CALLS:,} calls open at once, which is the limit")

    def _with_shared_texts(self, args: Any) -> Any:
        """The interpreter sends a text that tasks share once, and after that only its number."""
        if isinstance(args, dict):
            for key, number, text in args.pop("$shared", ()):
                args[key] = self._shared_texts.setdefault(number, text)
        return args

    def _note_if_misdirected(self, request: TaskRequest) -> None:
        """Such a task succeeds, with an answer in words, so nothing else would show that no edit was made."""
        if _ASKS_FOR_AN_EDIT.match(request.description):
            registry = self._api.registry()
            agent = registry.subagents.get(request.subagent)
            if agent and not registry.can_write(agent) and all(map(registry.is_built_in, agent.tools)):
                self.notes[agent.name] = f"{agent.name} cannot write, so its tasks changed no file."

    def _outcome(self, key: str) -> tuple[Failure | None, Any] | None:
        if task := self._script.tasks.get(key):
            if task.result and task.is_draft:
                return task.result.error, {"id": task.id, "value": task.result.value, "files": task.result.files}
            return (task.result.error, task.result.value) if task.result else None
        if (result := self._conversation.results.get(key)) is None:
            return None
        return (None, result.output) if result.ok else (Failure("tool", result.output), None)

    async def _settle(self, keys: list[str], at: float) -> None:
        outcomes = []
        for key in keys:
            call, outcome = self._open.pop(key), self._outcome(key)
            assert outcome
            self._requests.pop(key, None)
            outcomes.append((call.id, *outcome))
            if (call.kind, call.name) == ("host", "incomplete") and not outcome[0]:
                self._missing.append(outcome[1])
        if outcomes:
            self._accept(await self._interpreter.settle(outcomes, _TIME_IN_TESTS if self._is_repeatable else at))

    def _holds(self, key: str) -> bool:
        """Whether a remembered outcome stands. A workflow is loaded anew, so that a fix to it counts."""
        if key in self._outdated:
            return False
        if task := self._script.tasks.get(key):
            is_made_up_for = key in self._optional or (task.replaced and not self._was_partial)
            return task.result is not None and (is_made_up_for or not self._dispatcher.worth_retrying(task))
        result = self._conversation.results.get(key)
        if result is None or result.name == "loadWorkflow":
            return False
        if self._is_review and result.name in _REVIEW_READS:
            return False
        return result.ok or result.effect not in ("none", "read")

    async def _replay(self) -> None:
        script = self._script
        steps = []
        for step in script.steps:
            keys = []
            for key in filter(self._open.__contains__, step.settled):
                if not self._holds(key):
                    if key in self._requests:
                        continue
                    await self._call(key, self._open[key])
                keys.append(key)
            if keys:
                steps.append(ScriptStepped(script.id, keys, at=step.at))
                await self._settle(keys, step.at)
        if script.result or steps != script.steps:
            self._journal.emit(ScriptRewound(script.id, steps))

    async def _live(self) -> None:
        logged = len(self.logs) if self._script.steps else 0
        while True:
            for line in self.logs[logged:]:
                self._journal.emit(ScriptLogged(self._script.id, line))
            logged = len(self.logs)
            fresh, self._fresh = self._fresh, []
            for key in filter(self._open.__contains__, fresh):
                self._launch(key)
            if not self._open:
                return
            await self._wake.wait()
            if self._is_repeatable:
                await self._drain()
                self._ready.sort(key=lambda key: self._open[key].id)
            elif len(self._working) >= _CROWD:
                await asyncio.sleep(_GATHER_SECONDS)
            self._wake.clear()
            if self._error:
                return
            keys, self._ready = self._ready, []
            self._journal.emit(step := ScriptStepped(self._script.id, keys))
            await self._settle(keys, step.at)

    def _launch(self, key: str) -> None:
        call = self._open[key]
        work: Coroutine[Any, Any, Any]
        # Past the stored steps the files may differ from those that a check saw, and it knows whether they do.
        if self._holds(key) and (call.kind, call.name) != ("host", "check"):
            self._ready.append(key)
            self._wake.set()
            return
        if request := self._requests.get(key):
            if not self._open_tasks:
                self._batches += 1
            self._open_tasks += 1
            phase = call.phase or f"Batch {self._script.id[1:]}.{self._batches}"
            task = self._dispatcher.enqueue(request, key, self._script, phase, afresh=key in self._outdated)
            work = self._dispatcher.run(task, request, self._api.registry())
        else:
            work = self._call(key, call)
        self._working[key] = asyncio.create_task(work)
        self._working[key].add_done_callback(lambda done: self._finished(key, done))

    def _finished(self, key: str, work: asyncio.Task[Any]) -> None:
        del self._working[key]
        if key in self._requests:
            self._open_tasks -= 1
        if not work.cancelled():
            error = work.exception()
            self._error = self._error or error
            self._ready.append(key)
            self._wake.set()

    async def _call(self, key: str, call: Call) -> None:
        try:
            start = self._script.start
            tool = await self._api.tool(call.name, start) if call.kind == "tool" else self._api.helper(call.name, start)
        except ToolError as error:
            self._journal.emit(ToolFinished(self._script.id, key, call.name, str(error), ok=False))
        else:
            caller = Caller(self._script.id, key, is_script=True)
            if tool.effect == "external" and (note := self._calls.unseen_changes(caller.agent)):
                self.notes[""] = f"{note}."
            await self._calls.call(tool, script_arguments(tool, call.args), caller)
