"""`deepagent test --from`: a case that asks what a stored run or task was asked, and expects what it gave."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from deepagent_platform import events as ev
from deepagent_platform.config.registry import Registry
from deepagent_platform.config.sources import MAX_FILE_BYTES
from deepagent_platform.errors import ToolError, UsageError
from deepagent_platform.evals.cases import FOLDER, slug_of
from deepagent_platform.evals.recordings import readable, to_yaml
from deepagent_platform.review.parts import old_text
from deepagent_platform.store.database import Store
from deepagent_platform.store.state import RunState
from deepagent_platform.util.text import as_text, digest, one_line, some
from deepagent_platform.workspace.location import workspace_now
from deepagent_platform.workspace.view import Workspace

_MOST_EXPECTED = 8
_LONGEST_LABEL = 40
_HEADING = "# From a stored run. It expects what that run gave: keep what must hold, and correct what was wrong.\n"


def write_case(registry: Registry, name: str) -> tuple[Path, list[str]]:
    """`name` is RUN or RUN:TASK. Gives the new file, and what the person should know of it."""
    run_name, _, task = name.partition(":")
    with Store(registry.root) as store:
        run = store.find(run_name or None)
        events = list(store.events(run.number))
    if run.kind == "test":
        raise UsageError(f"run {run.id} is that of a case already")
    state = RunState(events)
    target, case, answer = _of_task(task, events, state) if task else _of_run(events, state)
    own = [event for event in events if not task or getattr(event, "agent", None) == task]
    workspace = Workspace(workspace_now(state.start, registry.root), lambda: registry)
    case["name"] = one_line(case["name"], 60)
    notes: list[str] = []
    case |= _workspace_of(own, state, workspace, notes)
    if answer is None:
        notes.append('that gave no answer, so say under "expect" what a right one holds')
    called = {call.name for event in own if isinstance(event, ev.Replied) for call in event.calls}
    calls = [{"called": name} for name in registry.custom_tools if name in called]
    case["input"] = readable(case["input"])
    case["expect"] = [] if answer is None else [*_expectations(answer), *calls, *_limits(own)]
    path = (
        registry.root
        / FOLDER
        / f"{slug_of(next(iter(target.values()), 'lead'))}-{run.id[-6:]}{task and '-'}{task}.yaml"
    )
    text = _HEADING + to_yaml({**target, "cases": [case]})
    if len(text.encode()) > MAX_FILE_BYTES:
        raise UsageError(
            f"that read more than a case file holds ({MAX_FILE_BYTES:,} bytes); take one task, as in {run.id}:t1"
        )
    path.parent.mkdir(exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise UsageError(f"{path} exists; rename it to write another") from None
    return path, notes


def _of_task(name: str, events: list[ev.Event], state: RunState) -> tuple[dict[str, str], dict[str, Any], Any]:
    if name not in state.tasks:
        raise UsageError(f'run {state.start.run} has no task "{name}"; "deepagent show {state.start.run}" lists them')
    queued = next(event for event in events if isinstance(event, ev.TaskQueued) and event.task == name)
    case = {
        "name": queued.label,
        "input": queued.description,
        "context": queued.context,
        "response_schema": queued.schema,
    }
    result = state.tasks[name].result
    return {"subagent": queued.subagent}, {key: value for key, value in case.items() if value}, result and result.value


def _of_run(events: list[ev.Event], state: RunState) -> tuple[dict[str, str], dict[str, Any], Any]:
    finishes = [event for event in events if isinstance(event, ev.RunFinished)]
    prompts = [each for each in events if isinstance(each, ev.Said) and (each.agent, each.kind) == (ev.LEAD, "prompt")]
    if prompts:
        # A later turn of a chat means nothing without those before it.
        first_turn = [each for each in finishes if len(prompts) == 1 or each.at <= prompts[1].at]
        return {}, {"name": prompts[0].text, "input": prompts[0].text}, first_turn[-1].answer if first_turn else None
    loads = [event.read for event in events if isinstance(event, ev.ToolFinished) and event.name == "loadWorkflow"]
    if not (loads and loads[0]):
        raise UsageError(f"run {state.start.run} ended before it was given anything to do")
    args = {key: value for key, value in loads[0].args.get("args", {}).items() if value not in (None, [])}
    if args.get("input") == "-":
        args |= {"input": "input.txt"}
    if loads[0].args["name"] == "review" and args.get("base"):
        args["base"] = "main"
    case = {"name": f"{loads[0].args['name']} as in a stored run", "input": args}
    return {"workflow": loads[0].args["name"]}, case, finishes[-1].answer if finishes else None


def _paths_seen(event: ev.Event) -> Iterator[str]:
    if isinstance(event, ev.FileRead):
        yield event.path
    elif isinstance(event, ev.ToolFinished) and event.ok and event.read:
        output = event.output
        if event.name == "readItems":
            yield from (item.get("path") or item["id"].rpartition(":")[0] for item in output["items"])
        elif event.name == "reviewFiles":
            yield from (file["path"] for file in (*output["files"], *output.get("removed", ())))
        elif event.name == "grep":
            yield from (
                (line.partition(":")[0] for line in output.splitlines())
                if isinstance(output, str)
                else (match["path"] for match in output)
            )


def _workspace_of(events: list[ev.Event], state: RunState, workspace: Workspace, notes: list[str]) -> dict[str, Any]:
    """The files that it read, as they are now."""
    files, changed = {}, []
    for path in sorted({path for event in events for path in _paths_seen(event)}):
        with suppress(ToolError):
            files[path] = workspace.read(path, None)
            if (
                state.last_on_disk.get(path, now := digest(workspace.read_bytes(path, None))) != now
                or path in state.files.on_disk
            ):
                changed.append(path)
    if changed and state.turn_review:
        raise UsageError(f"a case needs the code as it was reviewed, and these have changed since: {some(changed, 10)}")
    if changed:
        notes.append(
            f"these files have changed since that run, and the case has them as they are now: {some(changed, 10)}"
        )
    if state.input is not None:
        files["input.txt"] = state.input
    plans = [
        each.output for each in events if isinstance(each, ev.ToolFinished) and each.name == "reviewFiles" and each.ok
    ]
    if not (plans and plans[-1].get("change")):
        return {"files": files} if files else {}
    before = dict(files)
    for file in (*plans[-1]["files"], *plans[-1]["removed"]):
        before.pop(file["path"], None)
        if (text := old_text(workspace, file["path"], file["old"])) is not None:
            before[file["from"] or file["path"]] = text
    return {"before": before, "files": files}


def _labels_in(value: Any, at: str = "") -> Iterator[tuple[str, Any]]:
    """The parts of a typed result that another run should give exactly: flags, numbers and short words."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _labels_in(item, f"{at}.{key}".lstrip("."))
    elif value is not None and not (
        isinstance(value, str) and (len(value) > _LONGEST_LABEL or len(value.split()) != 1)
    ):
        yield at, value


def _expectations(answer: Any) -> list[dict[str, Any]]:
    findings = answer.get("findings") if isinstance(answer, dict) else None
    if isinstance(findings, list) and all(
        isinstance(each, dict) and {"file", "line"} <= each.keys() for each in findings
    ):
        return [{"finding": {"file": each["file"], "line": each["line"]}} for each in findings] or [
            {"no_findings": True}
        ]
    labels = [({"at": at} if at else {}) | {"equals": value} for at, value in _labels_in(answer)][:_MOST_EXPECTED]
    return labels or [{"judge": f"It agrees in substance with this answer:\n{as_text(answer)[:4000]}"}]


def _limits(events: list[ev.Event]) -> list[dict[str, Any]]:
    costs = [event.cost for event in events if isinstance(event, ev.Replied)]
    total = sum(cost or 0 for cost in costs)
    return [{"max_cost": math.ceil(total * 200) / 100}] if total and None not in costs else []
