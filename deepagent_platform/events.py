"""Everything that happens in a run. The store, the panel, `--json`, the report and editors all read this one stream.

Stored events are the store's format: add fields with defaults, and migrate for any other change.
"""

import re
import time
from typing import Any, Literal

from msgspec import Struct, field

LEAD = "lead"
SUBMIT = "submit_result"
INTERJECTED = "The person wrote, while you were working: "
"""How the note starts that brings the lead a message during its turn."""
USUAL_MODE = 0o644
Effect = Literal["none", "read", "write", "external", "resumable"]
Status = Literal["running", "done", "incomplete", "stopped", "interrupted"]


class Usage(Struct):
    """Tokens of one model call. `input` includes those read from and written to the provider's cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


class Totals(Struct):
    """A run so far. `cost` is USD; it includes `estimated_cost`, and leaves out `unpriced_tokens`."""

    tasks: int = 0
    failed: int = 0
    cached: int = 0
    tokens: int = 0
    cost: float = 0.0
    unpriced_tokens: int = 0
    saved_tokens: int = 0
    saved_cost: float = 0.0
    estimated_cost: float = 0.0
    prompt_cache_tokens: int = 0
    """Read from the provider's prompt cache."""
    prompt_cache_saving: float = 0.0


def add_cost(total: float, more: float | None) -> float:
    """Rounded far below any price, because ten binary 0.1s fall short of 1 and would let a request past a limit."""
    return round(total + (more or 0), 12)


class Todo(Struct):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class ToolCall(Struct):
    """A model's call of a tool. `error` is set if its arguments could not be read."""

    id: str
    name: str
    args: dict[str, Any]
    error: str | None = None


class Failure(Struct, omit_defaults=True):
    code: str
    message: str
    plain: str = ""
    """A script's error in its own words, without its kind and place."""


class Read(Struct):
    """A look at the workspace, with a fingerprint of what it showed."""

    tool: str
    args: dict[str, Any]
    digest: str


class Event(Struct, tag_field="type", tag=lambda name: re.sub(r"\B([A-Z])", r"_\1", name).lower(), kw_only=True):
    at: float = field(default_factory=time.time)


class RunStarted(Event):
    """A run began, or a process took it up again. `config` holds a fingerprint of each part of the config."""

    run: str
    kind: Literal["run", "chat", "workflow", "test"]
    title: str
    workspace: str
    options: dict[str, Any]
    config: dict[str, str]
    resumed: bool = False
    home: str = ""
    """The folder of the config and the store."""


class RunFinished(Event):
    """A prompt or workflow ended. In a chat, more may follow."""

    status: Status
    answer: Any
    reason: str
    totals: Totals
    resume_flags: str = ""
    """What a resume needs in order to get further."""
    changed_files: list[str] = []
    """Files that the result rests on, and that had changed when the run was resumed."""
    refused_prompt: bool = False
    """The prompt got no reply, so it leaves the conversation if another follows instead of a resume."""
    code: str = ""
    """Why the lead or the run's check failed, if one did, in the codes of a failed task."""


class Said(Event):
    """A message to an agent: a person's prompt, or a note from the platform."""

    agent: str
    text: str
    kind: Literal[
        "prompt", "context", "instructions", "note", "recital", "repair", "reminder", "check_failed", "conflict"
    ] = "prompt"
    images: list[str] = []
    """As data URLs."""


class Replied(Event):
    """A model answered. `cost` is null for an unpriced model. Only a reply that is `done` joins the conversation."""

    agent: str
    model: str
    text: str
    calls: list[ToolCall]
    usage: Usage
    cost: float | None
    stop: Literal["done", "truncated", "refused", "aside"] = "done"
    native: dict[str, Any] | None = None
    estimated: bool = False
    """The request was cut off, so `usage` and `cost` are what it probably used."""
    by_fallback: bool = False
    dropped_calls: int = 0
    """How many calls it made past the limit for one reply."""
    cause: str = ""
    """What the provider said of a reply that is no answer."""
    drops_reasoning: bool = False
    """The provider refused the native parts of earlier replies, so they are no longer sent."""
    message_id: str | None = None
    """The id of its message in a trace or a graph."""
    summary_of: str | None = None
    """The fingerprint of the piece of a long conversation that it summarizes."""
    cache_saving: float = 0.0
    """What the provider's prompt cache saved, less what writing to it cost."""


class Summarized(Event):
    """An agent's conversation, but for its last `kept` entries, was replaced by `text`."""

    agent: str
    text: str
    kept: int


class ToolStarted(Event):
    """A call that has effects, or takes long, began. `agent` is `lead`, a task or a script."""

    agent: str
    call: str
    name: str
    args: dict[str, Any]


class ToolFinished(Event):
    """A tool call ended. `output` is text for a model, and any JSON for a script."""

    agent: str
    call: str
    name: str
    output: Any
    ok: bool = True
    effect: Effect = "none"
    read: Read | None = None
    images: list[str] = []
    """As data URLs."""


class TodosChanged(Event):
    """An agent wrote its todo list."""

    agent: str
    todos: list[Todo]


class RosterTold(Event):
    """The lead was told of these subagents; null marks a removed one. `base` is the list in its system prompt."""

    subagents: dict[str, str | None]
    base: bool = False


class FileRead(Event):
    """An agent saw this version of a file."""

    agent: str
    path: str
    digest: str
    is_virtual: bool = False


class FileChanged(Event, kw_only=True):
    agent: str
    path: str
    base: str | None
    """The fingerprint of the version that the change builds on; null for none."""
    layer: str = ""
    """The task that alone sees the change, until it succeeds. Empty for the run's files."""
    on_disk: bool = False
    is_undoable: bool = False
    original: str | None = None
    """The file's content before, at the first change in a layer and at each one on the disk."""
    original_mode: int = USUAL_MODE
    is_base64: bool = False
    """The contents are in base64, because one of them is not UTF-8 text."""


class FileWritten(FileChanged, kw_only=True):
    """A file was written, in a task's `layer`, in the run's virtual files or `on_disk`."""

    content: str
    mode: int = USUAL_MODE
    moved_from: str | None = None


class FileDeleted(FileChanged, kw_only=True):
    """A file was deleted, or moved away."""


class ChangesDropped(Event):
    """A task's layer was brought up to date: `paths` are written anew, and `conflicts` are left to its agent.

    With no `task`, a person took back changes to the run's own files.
    """

    task: str
    paths: list[str]
    conflicts: list[str]
    partly_kept: list[str] = []
    """Conflicts too, but the layer keeps those of their edits that could be merged."""


class CheckFinished(Event):
    """We ran a check. `files` is a fingerprint of the changes that it saw."""

    agent: str
    name: str
    command: str
    exit_code: int
    output: str
    seconds: float
    files: str
    call: str = ""
    is_trial: bool = False
    """It is no check of the config, but a command that a script tried, such as a test that ought to fail."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def verdict(self) -> str:
        return f'the check "{self.name}" {"passed" if self.ok else f"failed with exit code {self.exit_code}"}'


class InputGiven(Event):
    """Standard input, which scripts read as the file `-`."""

    text: str


class ScriptStarted(Event):
    """An eval or a saved workflow began. `call` is the lead's tool call that it answers."""

    script: str
    call: str
    code: str
    seed: int
    workflow: str | None = None
    by_person: bool = False
    may_delegate: bool = True


class ScriptStepped(Event):
    """These calls of a script settled, in this order, with its clock at `at`."""

    script: str
    settled: list[str]


class ScriptRewound(Event):
    """A resume found that outcomes will change; `steps` is the part of the script's history that still holds."""

    script: str
    steps: list[ScriptStepped]


class ScriptLogged(Event):
    """A script called `console.log`."""

    script: str
    text: str


class ScriptFinished(Event):
    """A script ended. `failed` lists the tasks that it left failed, and `missing` what it said it could not do."""

    script: str
    output: str
    error: Failure | None = None
    tasks: int = 0
    failed: list[str] = []
    missing: list[str] = []


class TaskQueued(Event):
    """A task was asked for. `key` is its content and its occurrence within its script."""

    task: str
    script: str | None
    key: str
    subagent: str
    label: str
    phase: str
    description: str
    schema: Any = None
    is_draft: bool = False
    context: str = ""
    """What it shares with its siblings. It is sent ahead of the description."""


class TaskRequeued(Event):
    """An unfinished or failed task was taken up again. With a `description`, it starts over from that."""

    task: str
    description: str | None = None
    context: str = ""


class TaskStarted(Event):
    """A task got a slot. `fingerprint` covers its subagent, model, description, schema and occurrence."""

    task: str
    fingerprint: str


class TaskFinished(Event):
    """A task settled. With a `fingerprint` it can be reused while its `reads` hold; `source` says it was."""

    task: str
    value: Any = None
    error: Failure | None = None
    definition: str = ""
    fingerprint: str | None = None
    reads: list[Read] = []
    tokens: int = 0
    cost: float = 0.0
    source: str | None = None
    files: list[str] = []
    """The paths that it changed."""
    instructions: str = ""
    """A fingerprint of the nested instructions that it was told, if any."""


class BatchPlanned(Event):
    """These requests are about to be submitted. `tokens` and `cost` are the most that they can use."""

    batch: str
    model: str
    account: str
    requests: dict[str, str]
    """The agent of each, by its id."""
    caps: dict[str, int]
    """The limits that we set on their replies."""
    tokens: int = 0
    cost: float = 0.0


class BatchSubmitted(Event):
    """The provider has the batch, under the id `remote`."""

    batch: str
    remote: str


class BatchEnded(Event):
    """What came of each request. A reply counts once its agent has taken it, as an event of its own."""

    batch: str
    replies: dict[str, Replied]
    failures: dict[str, Failure]


class BatchCleaned(Event):
    """Its files at the provider were deleted."""

    batch: str


class Notice(Event):
    """Something that a person should know."""

    text: str
    level: Literal["info", "warning"] = "info"


class Waiting(Event):
    """The run waits up to `seconds` for a model, or for the tool that `model` names. Not stored."""

    model: str
    seconds: float
    reason: str


class TextStreamed(Event):
    """A piece of the lead's answer, ahead of its `replied` event. Not stored."""

    text: str


AnyEvent = (
    RunStarted
    | RunFinished
    | Said
    | Replied
    | Summarized
    | ToolStarted
    | ToolFinished
    | TodosChanged
    | RosterTold
    | FileRead
    | FileWritten
    | FileDeleted
    | ChangesDropped
    | CheckFinished
    | InputGiven
    | ScriptStarted
    | ScriptStepped
    | ScriptRewound
    | ScriptLogged
    | ScriptFinished
    | TaskQueued
    | TaskRequeued
    | TaskStarted
    | TaskFinished
    | BatchPlanned
    | BatchSubmitted
    | BatchEnded
    | BatchCleaned
    | Notice
    | Waiting
    | TextStreamed
)
Entry = Said | Replied | ToolFinished
