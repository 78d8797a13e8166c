"""The result of the `review` workflow."""

from collections import Counter
from collections.abc import Iterable, Sized
from typing import Any, Literal, get_args

import msgspec

from deepagent_platform.errors import DeepAgentError
from deepagent_platform.store.state import RunState, Script
from deepagent_platform.util.text import count, digest, one_line

Severity = Literal["low", "medium", "high", "critical"]
SEVERITIES = get_args(Severity)


class Hunk(msgspec.Struct):
    """From `line` on, the `old` lines give way to the `new`. Lines keep their endings."""

    line: int
    old: list[str]
    new: list[str]
    follows: list[str] = []
    """The line above, if there is one."""


class Edit(msgspec.Struct):
    """What a draft does to one file."""

    path: str
    kind: Literal["added", "changed", "deleted"]
    patch: str
    base: str | None
    mode: int
    hunks: list[Hunk] | None
    """None unless both versions are text."""


class Proof(msgspec.Struct):
    proved: bool
    reason: str = ""
    """Why the finding is not proved."""
    command: str = ""
    expect: str = ""
    exit_code: int | None = None
    output: str = ""
    base_exit_code: int | None = None
    base_output: str = ""
    edits: list[Edit] = []
    """The test."""


class Fix(msgspec.Struct):
    kept: bool
    """It is among the run's virtual files, which pass the proofs and the checks."""
    summary: str
    edits: list[Edit] = []
    """Empty where another fix covers it, or where it had to be reworked together with the others."""


class Remembered(msgspec.Struct):
    """All that a later review needs in order to know a finding again, and to check it again."""

    file: str
    line: int
    severity: Severity
    reviewer: str
    explanation: str
    evidence: str
    also_by: list[str] = []
    id: str = ""
    cause: str = ""
    """The changed file that brings it."""
    is_removed: bool = False
    """Its evidence is in lines that the change took out."""
    anchors: list[str] = []
    """Fingerprints of its lines."""
    basis: str = ""
    """A fingerprint of the code, the reviewer and the instructions that it rests on."""


class Finding(Remembered):
    also_at: list[str] = []
    status: Literal["new", "open", "fixed", "dismissed"] = "new"
    dismissal: str = ""
    """The reason given. A finding that has one and is still reported was dismissed only in the change itself."""
    proof: Proof | None = None
    fix: Fix | None = None

    def __post_init__(self) -> None:
        self.id = self.id or f"f{digest([self.file, self.reviewer, self.evidence, self.line])[:9]}"

    @property
    def by(self) -> str:
        return ", ".join([self.reviewer, *self.also_by])


class Dropped(msgspec.Struct):
    reason: str
    file: str = ""
    line: int = 0
    severity: Severity = "low"
    reviewer: str = ""
    explanation: str = ""
    evidence: str = ""

    @property
    def is_duplicate(self) -> bool:
        return self.reason.startswith("a duplicate")

    @property
    def is_notable(self) -> bool:
        return self.severity in ("high", "critical") and not self.is_duplicate


class Gap(msgspec.Struct):
    file: str
    reason: str


class Plan(msgspec.Struct):
    files: dict[str, list[str]]
    tasks: int
    tokens: int
    cost: float | None
    exceeds: list[str]


class Review(msgspec.Struct):
    findings: list[Finding]
    reviewed: int = 0
    complete: bool = False
    not_reviewed: list[Gap] = []
    skipped: list[Gap] = []
    dropped: list[Dropped] = []
    fixed: list[Finding] = []
    dismissed: list[Finding] = []
    follows: str | None = None
    """The run of the review that this one was compared with."""
    not_rechecked: list[Finding] = []
    """Findings of that review whose file or reviewer this one left out."""
    reviewers: dict[str, str] = {}
    """Their descriptions."""
    plan: Plan | None = None
    fail_on: Severity | None = None
    proved_only: bool = False
    """Only proved findings can fail it."""

    @property
    def failing(self) -> list[Finding]:
        severities = SEVERITIES[SEVERITIES.index(self.fail_on) :] if self.fail_on else ()
        severe = [finding for finding in self.findings if finding.severity in severities]
        return [finding for finding in severe if not self.proved_only or (finding.proof and finding.proof.proved)]

    @property
    def notable_drops(self) -> list[Dropped]:
        return [dropped for dropped in self.dropped if dropped.is_notable]

    def tally(self) -> str:
        line = f"{count(len(self.findings), 'finding')} in {count(self.reviewed, 'file')}"
        statuses = Counter(finding.status for finding in self.findings)
        details = {
            "new": statuses["new"] if statuses["open"] else 0,
            "open": statuses["open"],
            "proved": sum(bool(finding.proof and finding.proof.proved) for finding in self.findings),
        }
        if any(details.values()):
            line += f" ({', '.join(f'{number} {word}' for word, number in details.items() if number)})"
        others: dict[str, Sized] = {
            "fixed": self.fixed,
            "dismissed": self.dismissed,
            "dropped": [dropped for dropped in self.dropped if not dropped.is_duplicate],
            "skipped": self.skipped,
        }
        line += "".join(f"; {len(items):,} {word}" for word, items in others.items() if items)
        kind = "proved finding" if self.proved_only else "finding"
        if self.failing:
            line += f". It fails, on {count(len(self.failing), kind)} at {self.fail_on} or above"
        elif self.fail_on and self.complete:
            line += f". It passes, with no {kind} at {self.fail_on} or above"
        return line if self.complete else f"INCOMPLETE REVIEW. {line}"


def _with_gate(review: Review, state: RunState) -> Review:
    presentation = state.start.options["presentation"]
    review.fail_on, review.proved_only = presentation.get("fail_on"), presentation.get("proved_only", False)
    return review


def review_of(state: RunState) -> Review:
    assert state.finish
    if state.finish.answer is None:
        return _with_gate(_cut_short(state), state)
    try:
        review = msgspec.convert(state.finish.answer, Review)
    except msgspec.ValidationError as error:
        raise DeepAgentError(f"workflows/review.js returned something that is no review: {error}") from None
    review.complete = state.finish.status == "done" and not review.not_reviewed
    return _with_gate(review, state)


def review_by(state: RunState, script: Script) -> Review | None:
    """The review that a script made, or as much of it as there is; None if it made none."""
    result = script.result
    is_whole = bool(result and not (result.error or result.failed or result.missing))
    try:
        if script.start.by_person and script.start.workflow == "review" and result and not result.error:
            review = msgspec.json.decode(result.output, type=Review)
        elif so_far := _outputs_of("reviewSoFar", state, [script.id]):
            review = msgspec.convert(so_far[-1], Review)
        else:
            return None
    except msgspec.DecodeError:  # a project's own workflow of that name can return anything
        return None
    review.complete = is_whole and not review.not_reviewed
    return None if review.plan else _with_gate(review, state)


def _outputs_of(call: str, state: RunState, scripts: Iterable[str]) -> list[Any]:
    results = [result for script in scripts for result in state.conversations[script].results.values()]
    return [result.output for result in results if result.name == call and result.ok]


def _cut_short(state: RunState) -> Review:
    """The script did not get to its report, so say from the journal how far it came."""
    if so_far := _outputs_of("reviewSoFar", state, state.scripts):
        return msgspec.convert(so_far[-1], Review)
    plan: dict[str, Any] = next(iter(_outputs_of("reviewFiles", state, state.scripts)), {})
    done = Counter(
        task.label for task in state.tasks.values() if task.phase == "Review" and task.status in ("done", "cached")
    )
    gaps = msgspec.convert(plan.get("unreadable", []), list[Gap])
    for file in (*plan.get("files", ()), *plan.get("removed", ())):
        was_read = done[one_line(file["path"], 80)] >= max(1, file["parts"] * len(file["reviewers"]))
        reason = "read, but the run stopped before its findings were reported" if was_read else "the run stopped first"
        gaps.append(Gap(file["path"], reason))
    return Review([], not_reviewed=gaps, skipped=msgspec.convert(plan.get("skipped", []), list[Gap]))
