"""From a run's events to an editor's session updates."""

import os
from collections.abc import Iterator
from typing import Any

from acp import schema

from deepagent_platform import events as ev
from deepagent_platform.util.text import as_text, one_line

_KINDS: dict[str, Any] = {
    "read_file": "read",
    "ls": "search",
    "glob": "search",
    "grep": "search",
    "write_file": "edit",
    "edit_file": "edit",
    "delete_file": "delete",
    "move_file": "move",
    "execute": "execute",
    "eval": "execute",
    "run_workflow": "execute",
}
_UNSHOWN = ("write_todos", "read_todos", "task")
_SHOWN_CHARACTERS = 4000


def _block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


def message(text: str) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=_block(text))


def _start(call: str, title: str, kind: Any, **more: Any) -> schema.ToolCallStart:
    return schema.ToolCallStart(
        session_update="tool_call", tool_call_id=call, title=one_line(title, 120), kind=kind, **more
    )


def _progress(call: str, status: Any, text: str | None = None) -> schema.ToolCallProgress:
    content: Any = (
        None
        if text is None
        else [schema.ContentToolCallContent(type="content", content=_block(text[:_SHOWN_CHARACTERS]))]
    )
    return schema.ToolCallProgress(session_update="tool_call_update", tool_call_id=call, status=status, content=content)


class Translator:
    def __init__(self, workspace: str, *, replaying: bool = False) -> None:
        self._workspace, self._replaying = workspace, replaying
        self._streamed = False
        self._open: set[str] = set()
        self._versions: dict[str, str] = {}
        self._edits = 0

    def updates(self, event: ev.Event) -> Iterator[Any]:
        match event:
            case ev.TextStreamed():
                self._streamed = True
                yield message(event.text)
            case ev.Said(agent=ev.LEAD, kind="prompt") if self._replaying:
                yield schema.UserMessageChunk(session_update="user_message_chunk", content=_block(event.text))
            case ev.Replied(agent=ev.LEAD, stop="done"):
                yield from self._reply(event)
            case ev.ToolFinished(agent=ev.LEAD) if event.call in self._open:
                yield self._close(event.call, event.ok, as_text(event.output))
            case ev.TodosChanged(agent=ev.LEAD):
                entries = [
                    schema.PlanEntry(content=todo.content, priority="medium", status=todo.status)
                    for todo in event.todos
                ]
                yield schema.AgentPlanUpdate(session_update="plan", entries=entries)
            case ev.TaskQueued():
                self._open.add(event.task)
                yield _start(
                    event.task,
                    f"{event.subagent}: {event.label}",
                    "think",
                    status="pending",
                    raw_input={"description": event.description[:_SHOWN_CHARACTERS]},
                )
            case ev.TaskStarted():
                yield _progress(event.task, "in_progress")
            case ev.TaskFinished():
                yield self._close(
                    event.task, not event.error, event.error.message if event.error else as_text(event.value)
                )
            case ev.FileChanged(layer="", is_base64=False) if event.agent not in ("apply", "undo"):
                yield self._diff(event)
            case ev.Notice():
                yield schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=_block(f"{event.text}\n"))
            case ev.RunFinished():
                yield from (self._close(call, False, event.reason) for call in sorted(self._open))

    def _close(self, call: str, ok: bool, text: str) -> schema.ToolCallProgress:
        self._open.discard(call)
        return _progress(call, "completed" if ok else "failed", text)

    def _reply(self, event: ev.Replied) -> Iterator[Any]:
        if event.text and not self._streamed:
            yield message(event.text)
        self._streamed = False
        for call in event.calls:
            if call.name not in _UNSHOWN:
                self._open.add(call.id)
                title = f"{call.name} {as_text(next(iter(call.args.values()), ''))}"
                yield _start(call.id, title, _KINDS.get(call.name, "other"), status="in_progress", raw_input=call.args)

    def _diff(self, event: ev.FileChanged) -> schema.ToolCallStart:
        path = os.path.join(self._workspace, event.path)
        verb, after = ("Edit", event.content) if isinstance(event, ev.FileWritten) else ("Delete", "")
        before, self._versions[event.path] = self._versions.get(event.path, event.original), after
        self._edits += 1
        diff = schema.FileEditToolCallContent(type="diff", path=path, old_text=before, new_text=after)
        title = f"{verb} {event.path}" if event.on_disk else f"{verb} {event.path} (virtual until /apply)"
        return _start(f"edit-{event.at}-{self._edits}", title, "edit", status="completed", content=[diff])
