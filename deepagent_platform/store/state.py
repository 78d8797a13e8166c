"""What a run's events add up to. The same fold serves a live run, a resume and `show`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from deepagent_platform import events as ev
from deepagent_platform.store.conversation import Conversation
from deepagent_platform.store.layers import UNDO, Changes, Layers

TaskStatus = Literal["queued", "running", "done", "failed", "cached", "unfinished"]


@dataclass(slots=True)
class Task:
    id: str
    subagent: str
    label: str
    phase: str
    script: str | None
    key: str
    occurrence: int
    """How many tasks with the same content the run had before it."""
    status: TaskStatus = "queued"
    started: float | None = None
    fingerprint: str | None = None
    """The task's fingerprint at its first start."""
    description: str = ""
    """The task's description, which is held here only until it starts."""
    context: str = ""
    """So is this."""
    result: ev.TaskFinished | None = None
    replaced: bool = False
    """The task failed, and its script then asked for the same again."""
    is_counted: bool = False
    """Whether the task counts towards `max_tasks`."""
    restarts: int = 0
    is_draft: bool = False

    @property
    def content(self) -> str:
        return self.key.partition(".")[0]


@dataclass(slots=True)
class Script:
    start: ev.ScriptStarted
    steps: list[ev.ScriptStepped] = field(default_factory=list)
    tasks: dict[str, Task] = field(default_factory=dict)
    failures: dict[str, list[Task]] = field(default_factory=dict)
    result: ev.ScriptFinished | None = None

    @property
    def id(self) -> str:
        return self.start.script


@dataclass(slots=True)
class Batch:
    plan: ev.BatchPlanned
    remote: str | None = None
    has_ended: bool = False
    is_cleaned: bool = False
    outcomes: dict[str, ev.Replied | ev.Failure] = field(default_factory=dict)
    """Those that no agent has taken yet, by request."""


class RunState:
    start: ev.RunStarted

    def __init__(self, events: Iterable[ev.Event] = ()) -> None:
        self.finish: ev.RunFinished | None = None
        self.totals = ev.Totals()
        self.conversations: dict[str, Conversation] = defaultdict(Conversation)
        self.tasks: dict[str, Task] = {}
        self.lead_tasks: dict[str, Task] = {}
        self.running: dict[str, Task] = {}
        self.phases: dict[str, Counter[TaskStatus]] = defaultdict(Counter)
        self.counted_tasks = 0
        """The tasks that started, or failed before they could."""
        self.last_stop: ev.RunFinished | None = None
        """How the last turn ended, even after the run was opened again."""
        self.scripts: dict[str, Script] = {}
        self.turn_scripts: list[Script] = []
        """The scripts since the last prompt."""
        self.files = Layers()
        self.checks: dict[str, list[ev.CheckFinished]] = defaultdict(list)
        """By the agent or script that they were run for."""
        self.last_on_disk: dict[str, str] = {}
        """The version of each file that the run last saw on the disk."""
        self.seen_on_disk: dict[tuple[str, str], str] = {}
        """The same for each agent and path."""
        self.versions_read: dict[str, dict[str, str]] = defaultdict(dict)
        """For each agent, the version of each file that it last saw. Scripts count as the lead, who writes them."""
        self.batches: dict[str, Batch] = {}
        self.batched: dict[str, str] = {}
        """The batch of each request whose outcome its agent has not taken."""
        self.input: str | None = None
        self.base_roster: dict[str, str] | None = None
        self.told_roster: dict[str, str] = {}
        self._occurrences: Counter[str] = Counter()
        self._handlers: dict[type, Callable[[Any], None]] = {
            ev.RunStarted: self._run_started,
            ev.RunFinished: self._run_finished,
            ev.Said: self._said,
            ev.Replied: self._replied,
            ev.Summarized: self._summarized,
            ev.ToolStarted: lambda event: self.conversations[event.agent].started.add(event.call),
            ev.ToolFinished: lambda event: self.conversations[event.agent].finished(event),
            ev.TodosChanged: lambda event: setattr(self.conversations[event.agent], "todos", event.todos),
            ev.RosterTold: self._roster_told,
            ev.FileRead: self._file_read,
            ev.FileWritten: self._file_changed,
            ev.FileDeleted: self._file_changed,
            ev.ChangesDropped: self.files.dropped,
            ev.CheckFinished: lambda event: self.checks[event.agent].append(event),
            ev.InputGiven: lambda event: setattr(self, "input", event.text),
            ev.ScriptStarted: self._script_started,
            ev.ScriptStepped: lambda event: self.scripts[event.script].steps.append(event),
            ev.ScriptRewound: self._script_rewound,
            ev.ScriptFinished: lambda event: setattr(self.scripts[event.script], "result", event),
            ev.TaskQueued: self._task_queued,
            ev.TaskRequeued: self._task_requeued,
            ev.TaskStarted: self._task_started,
            ev.TaskFinished: self._task_finished,
            ev.BatchPlanned: self._batch_planned,
            ev.BatchSubmitted: lambda event: setattr(self.batches[event.batch], "remote", event.remote),
            ev.BatchEnded: self._batch_ended,
            ev.BatchCleaned: lambda event: setattr(self.batches[event.batch], "is_cleaned", True),
        }
        for event in events:
            self.apply(event)

    def apply(self, event: ev.Event) -> None:
        if handler := self._handlers.get(type(event)):
            handler(event)

    @property
    def lead(self) -> Conversation:
        return self.conversations[ev.LEAD]

    @property
    def virtual_files(self) -> Changes:
        return self.files.pending.changes

    def seen_by(self, agent: str) -> dict[str, str]:
        return self.versions_read[ev.LEAD if agent in self.scripts else agent]

    def step_prefix(self, agent: str) -> str:
        """The start of the ids of an agent's steps. A task that starts over must not find those of its first start."""
        task = self.tasks.get(agent)
        return f"{agent}.{task.restarts}" if task and task.restarts else agent

    def request_id(self, agent: str) -> str:
        """Of the request that an agent makes next. It is the same after a resume."""
        return f"{self.step_prefix(agent)}-{self.conversations[agent].replies}"

    @property
    def turn_workflow(self) -> Script | None:
        """The workflow that a person started, if that was the last thing that they asked for."""
        return next((script for script in self.turn_scripts if script.start.by_person), None)

    @property
    def turn_review(self) -> Script | None:
        """That workflow, if it is `review`."""
        script = self.turn_workflow
        return script if script and script.start.workflow == "review" else None

    def left_failed(self) -> Script | None:
        """The last script of this turn that dispatched tasks, if its work is not whole."""
        for script in reversed(self.turn_scripts):
            if script.result and (script.result.tasks or script.result.missing):
                return script if script.result.failed or script.result.missing else None
        return None

    def abandon_tasks(self) -> None:
        """Mark what was queued or running when a process ended."""
        for task in self.tasks.values():
            if task.status in ("queued", "running"):
                self._move(task, "unfinished")

    def _run_started(self, event: ev.RunStarted) -> None:
        self.start = event
        if self.finish and self.finish.status != "done":
            self.finish = None
        self.abandon_tasks()
        self.lead.renew()

    def _run_finished(self, event: ev.RunFinished) -> None:
        self.finish = self.last_stop = event
        self.lead.is_refused = event.refused_prompt
        self.abandon_tasks()

    def _said(self, event: ev.Said) -> None:
        self.conversations[event.agent].said(event)
        if event.agent == ev.LEAD and event.kind == "prompt":
            self.turn_scripts, self.finish, self.last_stop = [], None, None

    def _replied(self, event: ev.Replied) -> None:
        if self.batched:
            self._take_from_batch(event.agent)
        self.conversations[event.agent].replied(event)
        self.totals.prompt_cache_tokens += event.usage.cache_read
        self.totals.prompt_cache_saving = ev.add_cost(self.totals.prompt_cache_saving, event.cache_saving)
        tokens = event.usage.input + event.usage.output
        self.totals.tokens += tokens
        self.totals.cost = ev.add_cost(self.totals.cost, event.cost)
        if event.cost is None:
            self.totals.unpriced_tokens += tokens
        if event.estimated:
            self.totals.estimated_cost = ev.add_cost(self.totals.estimated_cost, event.cost)

    def _batch_planned(self, event: ev.BatchPlanned) -> None:
        self.batches[event.batch] = Batch(event)
        self.batched |= dict.fromkeys(event.requests, event.batch)

    def _batch_ended(self, event: ev.BatchEnded) -> None:
        batch = self.batches[event.batch]
        batch.has_ended, batch.outcomes = True, {**event.replies, **event.failures}

    def _take_from_batch(self, agent: str) -> None:
        if batch := self.batched.pop(request := self.request_id(agent), None):
            self.batches[batch].outcomes.pop(request, None)

    def _summarized(self, event: ev.Summarized) -> None:
        self.conversations[event.agent].summarized(event)
        if event.agent == ev.LEAD:
            self.base_roster = None

    def _roster_told(self, event: ev.RosterTold) -> None:
        merged = event.subagents if event.base else self.told_roster | event.subagents
        self.told_roster = {name: text for name, text in merged.items() if text is not None}
        if event.base:
            self.base_roster = self.told_roster

    def _file_read(self, event: ev.FileRead) -> None:
        self.seen_by(event.agent)[event.path] = event.digest
        # Format 1 did not say which reads were of virtual files.
        if not (event.is_virtual or event.path in self.virtual_files):
            reader = ev.LEAD if event.agent in self.scripts else event.agent
            self.last_on_disk[event.path] = self.seen_on_disk[reader, event.path] = event.digest

    def _file_changed(self, event: ev.FileChanged) -> None:
        self.files.changed(event)
        if event.on_disk or event.agent == UNDO:
            self.last_on_disk.pop(event.path, None)

    def _script_started(self, event: ev.ScriptStarted) -> None:
        self.scripts[event.script] = script = Script(event)
        if event.by_person:
            self.turn_scripts, self.finish, self.last_stop = [], None, None
        self.turn_scripts.append(script)

    def _script_rewound(self, event: ev.ScriptRewound) -> None:
        script = self.scripts[event.script]
        script.steps, script.result = list(event.steps), None

    def _task_queued(self, event: ev.TaskQueued) -> None:
        task = Task(
            id=event.task,
            subagent=event.subagent,
            label=event.label,
            phase=event.phase,
            script=event.script,
            key=event.key,
            occurrence=0,
            description=event.description,
            context=event.context,
            is_draft=event.is_draft,
        )
        task.occurrence = self._occurrences[task.content]
        self._occurrences[task.content] += 1
        self.tasks[task.id] = task
        self.phases[task.phase]["queued"] += 1
        self.totals.tasks += 1
        if event.script is None:
            self.lead_tasks[task.key] = task
        else:
            script = self.scripts[event.script]
            script.tasks[task.key] = task
            if earlier := script.failures.get(task.content):
                earlier.pop().replaced = True

    def _task_requeued(self, event: ev.TaskRequeued) -> None:
        task = self.tasks[event.task]
        if task.result:
            task.result, task.replaced = None, False
            self.conversations[task.id].renew()
            if task.script and task in (failures := self.scripts[task.script].failures.get(task.content, [])):
                failures.remove(task)
        if event.description is not None:
            self.conversations.pop(task.id, None)
            self.files.of_tasks.pop(task.id, None)
            for path in self.versions_read.pop(task.id, ()):
                self.seen_on_disk.pop((task.id, path), None)
            task.description, task.context = event.description, event.context
            task.started, task.restarts = None, task.restarts + 1
        self._move(task, "queued")

    def _task_started(self, event: ev.TaskStarted) -> None:
        task = self.tasks[event.task]
        if task.started is None:
            self._count(task)
            if task.context:
                self.conversations[task.id].said(ev.Said(task.id, task.context, "context"))
            self.conversations[task.id].said(ev.Said(task.id, task.description))
            task.fingerprint, task.description, task.context = event.fingerprint, "", ""
        task.started = event.at
        self._move(task, "running")

    def _task_finished(self, event: ev.TaskFinished) -> None:
        task = self.tasks[event.task]
        task.result = event
        if self.batched:
            self._take_from_batch(task.id)
        self._move(task, "failed" if event.error else "cached" if event.source else "done")
        if event.error is None:
            self.conversations.pop(task.id, None)
            task.description = task.context = ""
            if not task.is_draft:
                self.files.of_tasks.pop(task.id, None)
        else:
            self._count(task)
            if task.script:
                self.scripts[task.script].failures.setdefault(task.content, []).append(task)
        if event.source:
            self.totals.cached += 1
            self.totals.saved_tokens += event.tokens
            self.totals.saved_cost = ev.add_cost(self.totals.saved_cost, event.cost)

    def _count(self, task: Task) -> None:
        if not task.is_counted:
            task.is_counted = True
            self.counted_tasks += 1

    def _move(self, task: Task, status: TaskStatus) -> None:
        counts = self.phases[task.phase]
        counts[task.status] -= 1
        counts[status] += 1
        if task.status == "failed":
            self.totals.failed -= 1
        if status == "failed":
            self.totals.failed += 1
        task.status = status
        if status == "running":
            self.running[task.id] = task
        else:
            self.running.pop(task.id, None)
