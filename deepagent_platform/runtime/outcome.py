"""How a run ended."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from deepagent_platform.errors import DeepAgentError
from deepagent_platform.events import Entry, Status, Todo, Totals
from deepagent_platform.store.layers import content_of
from deepagent_platform.store.state import RunState

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage


@dataclass(frozen=True)
class Outcome:
    id: str
    status: Status
    answer: Any
    """The lead's text, or a workflow's value. None unless the status is `done` or `incomplete`."""
    reason: str
    """Why the run is not `done`."""
    totals: Totals
    todos: list[Todo]
    files: dict[str, Any]
    """The virtual files, by path: text, `bytes` where it is not UTF-8, or None for a deleted one."""
    resume_flags: str = ""
    changed_files: list[str] = field(default_factory=list)
    """Files that the run had read, and that were different when it was resumed."""
    code: str = ""
    """Why the lead or the run's check failed, if one did, in the codes of a failed task."""
    entries: list[Entry] = field(default_factory=list, repr=False)

    @classmethod
    def of(cls, run: str, state: RunState) -> "Outcome":
        finish, lead = state.finish, state.lead
        assert finish
        files = {path: content_of(change) for path, change in state.virtual_files.items()}
        return cls(
            id=run,
            status=finish.status,
            answer=finish.answer,
            reason=finish.reason,
            totals=finish.totals,
            todos=lead.todos,
            files=files,
            resume_flags=finish.resume_flags,
            changed_files=finish.changed_files,
            code=finish.code,
            entries=list(lead.entries),
        )

    @property
    def messages(self) -> "list[BaseMessage]":
        """The lead's conversation."""
        from deepagent_platform.models.providers.messages import to_messages

        return to_messages(self.entries)

    def check(self) -> "Outcome":
        """The outcome itself, if it is `done`. Raises Unfinished otherwise."""
        if self.status != "done":
            raise Unfinished(self)
        return self


class Unfinished(DeepAgentError):
    """A run stopped, or left tasks failed. `outcome` has its id, for a resume, and any partial answer."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(f"run {outcome.id} did not finish: {outcome.reason}")
        self.outcome = outcome
