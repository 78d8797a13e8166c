"""What a person asked of a run, turn by turn, and what came of it."""

from typing import Any

import msgspec

from deepagent_platform import events as ev


class Turn(msgspec.Struct):
    prompt: str
    """Empty where the person started a workflow."""
    workflow: str | None = None
    status: ev.Status = "running"
    answer: Any = None
    reason: str = ""
    scripts: list[str] = []
    messages: list[str] = []
    """What the person typed while it was going on."""


def follow(turns: list[Turn], event: ev.Event) -> None:
    """Bring `turns` up to date with the event."""
    match event:
        case ev.Said(agent=ev.LEAD, kind="prompt"):
            turns.append(Turn(event.text))
        case ev.Said(agent=ev.LEAD, kind="note") if turns and event.text.startswith(ev.INTERJECTED):
            turns[-1].messages.append(event.text.removeprefix(ev.INTERJECTED))
        case ev.ScriptStarted(by_person=True):
            turns.append(Turn("", event.workflow, scripts=[event.script]))
        case ev.ScriptStarted() if turns:
            turns[-1].scripts.append(event.script)
        case ev.RunStarted() if turns and turns[-1].status != "done":
            turns[-1].status, turns[-1].answer, turns[-1].reason = "running", None, ""
        case ev.RunFinished():
            if not turns:  # a test can run a task by itself
                turns.append(Turn(""))
            turns[-1].status, turns[-1].answer, turns[-1].reason = event.status, event.answer, event.reason
