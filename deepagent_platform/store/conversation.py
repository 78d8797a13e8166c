"""One agent's conversation, as its events leave it."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from deepagent_platform.events import (
    SUBMIT,
    Entry,
    Read,
    Replied,
    Said,
    Summarized,
    Todo,
    ToolCall,
    ToolFinished,
    Usage,
    add_cost,
)
from deepagent_platform.util.text import as_text

# Fewer than English has, so that code and Korean are not underestimated.
BYTES_PER_TOKEN = 3
_BYTES_AROUND_ENTRY = 12
_TOKENS_OF_AN_IMAGE = 1600


def size_of(entry: Entry) -> int:
    """An entry's tokens, roughly."""
    return bytes_of(entry) // BYTES_PER_TOKEN


def bytes_of(entry: Entry) -> int:
    size = _BYTES_AROUND_ENTRY
    if isinstance(entry, Replied):
        text = entry.text + "".join(call.name + as_text(call.args) for call in entry.calls)
    else:
        size += len(entry.images) * _TOKENS_OF_AN_IMAGE * BYTES_PER_TOKEN
        text = entry.text if isinstance(entry, Said) else as_text(entry.output)
    return (len(text) if text.isascii() else len(text.encode())) + size


@dataclass(slots=True)
class Conversation:
    """An agent's conversation. A script has one too, for the tool calls that it makes."""

    entries: list[Entry] = field(default_factory=list)
    prompt: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    """The last reply's calls, until all have results."""
    results: dict[str, ToolFinished] = field(default_factory=dict)
    started: set[str] = field(default_factory=set)
    call_ids: set[str] = field(default_factory=set)
    todos: list[Todo] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    instructions: tuple[str, ...] = ()
    """The nested instructions that it was told."""
    has_effects: bool = False
    used_fallback: bool = False
    summaries: dict[str, str] = field(default_factory=dict)
    """The finished pieces of a summary that is under way, by fingerprint."""
    unanswered: Said | None = None
    """The last prompt, until a model has replied to it."""
    is_refused: bool = False
    """That prompt was turned away, by a limit or by the model."""
    dropped_calls: int = 0
    """How many calls of the last reply were past the limit."""
    last_text: str = ""
    replies: int = 0
    turns: int = 0
    repairs: int = 0
    failed_checks: int = 0
    conflicts: int = 0
    reminded: bool = False
    size: int = 0
    tokens: int = 0
    cost: float = 0.0

    @property
    def open_todos(self) -> list[Todo]:
        return [todo for todo in self.todos if todo.status != "completed"]

    @property
    def shared(self) -> list[Entry]:
        """The context that it has in common with its siblings, if any. A summary leaves it in place."""
        return [entry for entry in self.entries[:1] if isinstance(entry, Said) and entry.kind == "context"]

    def renew(self) -> None:
        """Give the agent its turns and repairs back."""
        self.turns = self.repairs = self.failed_checks = self.conflicts = 0

    def said(self, event: Said) -> None:
        if event.kind == "prompt" and self.is_refused and self.unanswered:
            self.entries = [entry for entry in self.entries if entry is not self.unanswered]
            self.size -= size_of(self.unanswered)
        self._append(event)
        if event.kind == "repair":
            self.repairs += 1
        if event.kind == "check_failed":
            self.failed_checks, self.repairs = self.failed_checks + 1, 0
        if event.kind == "conflict":
            self.conflicts, self.repairs = self.conflicts + 1, 0
        if event.kind == "instructions":
            self.instructions += (event.text,)
        if event.kind == "reminder":
            self.reminded = True
        if event.kind == "prompt":
            self.prompt, self.last_text, self.reminded = event.text, "", False
            self.unanswered, self.is_refused = event, False
            self.renew()

    def replied(self, event: Replied) -> None:
        self.replies += 1
        self.tokens += event.usage.input + event.usage.output
        self.cost = add_cost(self.cost, event.cost)
        self.used_fallback |= event.by_fallback
        if event.summary_of:
            self.summaries[event.summary_of] = event.text
        if event.stop == "done":
            self.unanswered, self.dropped_calls = None, event.dropped_calls
            self.size = event.usage.input or self.size
            self._append(event)
            self.turns += 1
            self.calls, self.results = event.calls, {}
            self.call_ids.update(call.id for call in event.calls)
            self.last_text = event.text.strip() or self.last_text

    def finished(self, event: ToolFinished) -> None:
        self.results[event.call] = event
        self.started.discard(event.call)
        self.has_effects |= event.effect not in ("none", "read")
        if event.read:
            self.reads.append(event.read)
        if self.calls and len(self.results) == len(self.calls):
            for call in self.calls:
                self._append(self.results[call.id])
            if any(call.name == SUBMIT for call in self.calls):
                self.repairs += 1
            self.calls = []

    def summarized(self, event: Summarized) -> None:
        kept = self.entries[len(self.entries) - event.kept :]
        # What the provider counted for a reply that stays no longer says how long the conversation is.
        kept = [replace(entry, usage=Usage()) if isinstance(entry, Replied) else entry for entry in kept]
        self.entries = [*self.shared, Said(event.agent, event.text, "note"), *kept]
        self.size = sum(map(size_of, self.entries))
        self.summaries = {}
        if not any(entry is self.unanswered for entry in kept):
            self.unanswered = None

    def _append(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.size += size_of(entry)
