"""A stored run as one document, for `show` in all its forms."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from deepagent_platform import events as ev
from deepagent_platform.report.turns import Turn, follow
from deepagent_platform.store.database import RunInfo
from deepagent_platform.store.state import RunState
from deepagent_platform.util.text import as_text, count, digest, money, one_line

_SHOWN_FAILURES = 20


class TranscriptEntry(msgspec.Struct):
    """A message or a tool call in an agent's conversation."""

    kind: str
    text: str
    args: Any = None
    output: Any = None
    ok: bool = True


class TaskView(msgspec.Struct):
    id: str
    subagent: str
    label: str
    phase: str
    description: str
    schema: Any
    queued: float
    status: str = "queued"
    started: float | None = None
    finished: float | None = None
    result: Any = None
    error: ev.Failure | None = None
    tokens: int = 0
    cost: float | None = 0.0
    steps: list[TranscriptEntry] = []
    files: list[str] = []
    unpriced_tokens: int = 0


class Spending(msgspec.Struct):
    tasks: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    """None if none of its tokens has a price."""
    unpriced_tokens: int = 0


class CommandRun(msgspec.Struct):
    """A check, or a call of `execute`."""

    agent: str
    title: str
    command: str
    """Empty for a script's, whose code has it."""
    verdict: str
    """`passed`, `failed` or `not run`. A trial, which may be meant to fail, has its exit code."""
    output: str


class Overview(msgspec.Struct):
    run: RunInfo
    answer: Any
    reason: str
    todos: list[ev.Todo]
    phases: dict[str, dict[str, int]]
    by_subagent: dict[str, Spending]
    files: list[str]
    scripts: list[dict[str, Any]]
    lead: list[TranscriptEntry]
    tasks: list[TaskView]
    checks: list[ev.CheckFinished]
    commands: list[CommandRun]
    pauses: list[tuple[float, float]]
    """From when to when the run was stopped, or waited for a prompt."""
    turns: list[Turn]


def _spend(account: TaskView | Spending, reply: ev.Replied) -> None:
    tokens = reply.usage.input + reply.usage.output
    account.tokens += tokens
    account.unpriced_tokens += tokens if reply.cost is None else 0
    cost = ev.add_cost(account.cost or 0, reply.cost)
    account.cost = None if account.unpriced_tokens and not cost else cost


def _command(event: ev.ToolFinished, step: TranscriptEntry | None) -> CommandRun:
    if isinstance(event.output, dict):
        verdict = "passed" if event.output.get("ok") else "failed"
        return CommandRun(event.agent, "a script's command", "", verdict, as_text(event.output.get("output", "")))
    codes = re.findall(r"(?m)^\[exit code (-?\d+)\]$", output := as_text(event.output))
    verdict = "not run" if not event.ok else "passed" if codes[-1:] == ["0"] else "failed"
    command = as_text(step.args.get("command", "")) if step else ""
    return CommandRun(event.agent, one_line(command, 200) or "a script's command", command, verdict, output)


def check_run(check: ev.CheckFinished, state: RunState) -> CommandRun:
    if check.is_trial:
        return CommandRun(check.agent, check.name, check.command, f"exit {check.exit_code}", check.output)
    if task := state.tasks.get(check.agent):
        when = f"on the changes of {task.label}"
    elif check.files == digest({}):
        when = "before any change"
    else:
        when = {ev.LEAD: "at the end", "apply": "at apply"}.get(check.agent, "on the changes")
    title = f'the check "{check.name}" {when}, in {check.seconds:.1f} s'
    return CommandRun(check.agent, title, check.command, "passed" if check.ok else "failed", check.output)


def _noting_pauses(events: Iterable[ev.Event], pauses: list[tuple[float, float]]) -> Iterator[ev.Event]:
    latest, is_idle = 0.0, False
    for event in events:
        if latest and event.at > latest and (is_idle or isinstance(event, ev.RunStarted)):
            pauses.append((latest, event.at))
        starts_work = isinstance(event, ev.Said | ev.ScriptStarted | ev.RunStarted)
        latest, is_idle = max(latest, event.at), isinstance(event, ev.RunFinished) or (is_idle and not starts_work)
        yield event


def _settle(run: RunInfo, state: RunState, tasks: dict[str, TaskView], turns: list[Turn]) -> None:
    """Give the tasks, and a turn that was cut off, their last status."""
    if run.status != "running":
        state.abandon_tasks()
        if turns and turns[-1].status == "running":
            turns[-1].status = "interrupted"
    for name, view in tasks.items():
        record = state.tasks[name]
        view.status = record.status
        if record.result:
            view.finished, view.result, view.error = record.result.at, record.result.value, record.result.error
            view.files = record.result.files


def overview(run: RunInfo, events: Iterable[ev.Event], state: RunState) -> Overview:
    """`state` is a new one, which takes the events."""
    commands: list[CommandRun] = []
    pauses: list[tuple[float, float]] = []
    turns: list[Turn] = []
    tasks: dict[str, TaskView] = {}
    spending: dict[str, Spending] = {}
    steps: dict[str, list[TranscriptEntry]] = {ev.LEAD: []}
    calls: dict[tuple[str, str], TranscriptEntry] = {}
    for event in _noting_pauses(events, pauses):
        state.apply(event)
        follow(turns, event)
        match event:
            case ev.TaskQueued():
                view = TaskView(
                    event.task, event.subagent, event.label, event.phase, event.description, event.schema, event.at
                )
                tasks[view.id], steps[view.id] = view, view.steps
                spending.setdefault(view.subagent, Spending()).tasks += 1
            case ev.Said():
                steps[event.agent].append(TranscriptEntry(event.kind, event.text))
            case ev.Replied():
                task = tasks.get(event.agent)
                for account in filter(
                    None, [task, spending.setdefault(task.subagent if task else "(lead)", Spending())]
                ):
                    _spend(account, event)
                if event.text:
                    steps[event.agent].append(TranscriptEntry("reply", event.text))
                for call in event.calls:
                    calls[event.agent, call.id] = TranscriptEntry("tool", call.name, call.args)
                    steps[event.agent].append(calls[event.agent, call.id])
            case ev.ToolFinished():
                if step := calls.pop((event.agent, event.call), None):
                    step.output, step.ok = event.output, event.ok
                if event.name == "execute":
                    commands.append(_command(event, step))
            case ev.CheckFinished():
                commands.append(check_run(event, state))
            case ev.TaskStarted():
                tasks[event.task].started = tasks[event.task].started or event.at
    _settle(run, state, tasks, turns)
    scripts = [
        {"id": name, "workflow": script.start.workflow, "code": script.start.code, "result": script.result}
        for name, script in state.scripts.items()
    ]
    run.totals = state.totals
    answer, reason = (state.finish.answer, state.finish.reason) if state.finish else (None, "")
    phases = {
        name: {str(status): number for status, number in counts.items() if number}
        for name, counts in state.phases.items()
    }
    return Overview(
        run,
        answer,
        reason,
        state.lead.todos,
        phases,
        spending,
        [*state.virtual_files],
        scripts,
        steps[ev.LEAD],
        [*tasks.values()],
        sorted((check for own in state.checks.values() for check in own), key=lambda check: check.at),
        commands,
        pauses,
        turns,
    )


def cost_of(totals: ev.Totals | Spending) -> str:
    if totals.unpriced_tokens and totals.cost:
        return f"{money(totals.cost)} + {totals.unpriced_tokens:,} tokens unpriced"
    return money(None if totals.unpriced_tokens else totals.cost)


def summary(totals: ev.Totals) -> str:
    line = (
        f"{count(totals.tasks, 'task')}, {totals.failed:,} failed, {count(totals.tokens, 'token')}, {cost_of(totals)}"
    )
    if totals.estimated_cost:
        line += f" ({money(totals.estimated_cost)} of it estimated, for requests that were cut off)"
    if totals.prompt_cache_tokens:
        line += f"; the prompt cache gave {count(totals.prompt_cache_tokens, 'token')}"
        if totals.prompt_cache_saving > 0:
            line += f", which saved {money(totals.prompt_cache_saving)}"
    if totals.cached:
        line += f"; {totals.cached:,} cached, which saved {count(totals.saved_tokens, 'token')}"
        if totals.saved_cost:
            line += f" and {money(totals.saved_cost)}"
    return line


def todo_line(todo: ev.Todo) -> str:
    mark = {"pending": " ", "in_progress": ">", "completed": "x"}[todo.status]
    return f"[{mark}] {one_line(todo.content, 200)}"


def counts_line(counts: Iterable[tuple[str, int]]) -> str:
    order = ["done", "cached", "failed", "running", "queued", "unfinished"]
    return ", ".join(
        f"{number:,} {status}" for status, number in sorted(counts, key=lambda item: order.index(item[0])) if number
    )


def as_plain_text(view: Overview, answer: str | None = None) -> str:
    """`answer` stands for the run's, where that has a form of its own for people."""

    def task_line(task: TaskView) -> str:
        return f"{task.id:<6} {task.status:<10} {task.subagent}: {task.label}"

    def head(lines: list[str], most: int) -> list[str]:
        if len(lines) <= most:
            return lines
        return [*lines[:most], f"... and {len(lines) - most:,} more; --json and --html show all"]

    failures = [
        f"{task_line(task)}\n         [{task.error.code}] {one_line(task.error.message, 300)}"
        for task in view.tasks
        if task.error
    ]
    turns = [f"{turn.status}: {one_line(turn.prompt or f'workflow {turn.workflow}', 200)}" for turn in view.turns]
    sections = {
        "Turns": head(turns, 50) if len(turns) > 1 else [],
        "Plan": [*map(todo_line, view.todos)],
        "Phases": head([f"{name}: {counts_line(counts.items())}" for name, counts in view.phases.items()], 50),
        "Tasks": head([*map(task_line, view.tasks)], 50),
        "Failures": head(failures, _SHOWN_FAILURES),
        "Cost": [
            f"{name}: {count(spent.tokens, 'token')}, {cost_of(spent)}" for name, spent in view.by_subagent.items()
        ],
        "Checks and commands": head([f"{run.verdict}: {run.title}" for run in view.commands], 50),
        "Virtual files": view.files,
        "Not finished": view.reason.splitlines(),
        "Answer": (answer or ("" if view.answer is None else as_text(view.answer, 2))).splitlines(),
    }
    lines = [f"{view.run.id} ({view.run.status}): {view.run.title}", summary(view.run.totals)]
    for title, body in sections.items():
        if body:
            lines += ["", title, *(f"  {line}" for line in body)]
    return "\n".join(lines)
