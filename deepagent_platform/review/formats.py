"""The result of the `review` workflow, in each output format."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, Literal, get_args
from urllib.parse import quote

import msgspec

from deepagent_platform.errors import DeepAgentError
from deepagent_platform.report.overview import money
from deepagent_platform.store.state import RunState
from deepagent_platform.util.text import annotation, count, digest, one_line, to_json
from deepagent_platform.workspace.git import repository_of

Severity = Literal["low", "medium", "high", "critical"]
SEVERITIES = get_args(Severity)
_LEVELS = {"low": "note", "medium": "warning", "high": "error", "critical": "error"}


class Finding(msgspec.Struct):
    file: str
    line: int
    severity: Severity
    reviewer: str
    explanation: str
    evidence: str
    also_by: list[str] = []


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
    dropped: list[dict[str, Any]] = []
    plan: Plan | None = None

    def fails(self, threshold: str | None) -> bool:
        return bool(
            threshold
            and any(finding.severity in SEVERITIES[SEVERITIES.index(threshold) :] for finding in self.findings)
        )


def review_of(state: RunState) -> Review:
    assert state.finish
    if state.finish.answer is None:
        return _cut_short(state)
    try:
        review = msgspec.convert(state.finish.answer, Review)
    except msgspec.ValidationError as error:
        raise DeepAgentError(f"workflows/review.js returned something that is no review: {error}") from None
    review.complete = state.finish.status == "done" and not review.not_reviewed
    return review


def _cut_short(state: RunState) -> Review:
    """The script did not get to its report, so say from the journal how far it came."""
    results = [result for script in state.scripts for result in state.conversations[script].results.values()]
    files: list[dict[str, Any]] = next(
        (result.output["files"] for result in results if result.name == "reviewFiles" and result.ok), []
    )
    done = Counter(
        task.label for task in state.tasks.values() if task.phase == "Review" and task.status in ("done", "cached")
    )
    gaps = []
    for file in files:
        was_read = done[one_line(file["path"], 80)] >= file["parts"] * len(file["reviewers"])
        reason = "read, but the run stopped before its findings were reported" if was_read else "the run stopped first"
        gaps.append(Gap(file["path"], reason))
    return Review([], not_reviewed=gaps)


def _tally(review: Review) -> str:
    line = f"{count(len(review.findings), 'finding')} in {count(review.reviewed, 'file')}"
    reasons = Counter(gap.reason for gap in review.skipped)
    if review.dropped:
        line += f"; {len(review.dropped)} dropped"
    if reasons:
        line += f"; skipped: {', '.join(f'{times} {reason}' for reason, times in reasons.items())}"
    return line if review.complete else f"INCOMPLETE REVIEW. {line}"


def _by(finding: Finding) -> str:
    return ", ".join([finding.reviewer, *finding.also_by])


def _plan(plan: Plan) -> str:
    lines = [f"{one_line(file, 500)}: {', '.join(reviewers)}" for file, reviewers in plan.files.items()]
    total = f"{count(len(plan.files), 'file')}, {count(plan.tasks, 'task')}"
    total += f", about {count(plan.tokens, 'token')}, {money(plan.cost)}"
    return "\n".join(
        [*lines, f"{total} (one model call a task; verification and further reading come on top)", *plan.exceeds]
    )


def _terminal(review: Review, _: str) -> str:
    blocks = []
    for finding in review.findings:
        # A bar starts every line of model text, so that none can pass for a CI runner's command.
        body = [f"  | {line}" for line in finding.explanation.splitlines()] + [
            f"  > {line}" for line in finding.evidence.splitlines()
        ]
        blocks.append(
            "\n".join([f"{one_line(finding.file, 500)}:{finding.line}: {finding.severity} ({_by(finding)})", *body])
        )
    gaps = "\n".join(
        f"not reviewed: {one_line(gap.file, 500)} ({one_line(gap.reason, 300)})" for gap in review.not_reviewed
    )
    return "\n\n".join(filter(None, [*blocks, gaps, _tally(review)]))


def _escaped(text: str) -> str:
    """One line in which nothing is Markdown, HTML, a link or a mention."""
    marked = re.sub(r"[\\`*_{}\[\]<>#|!~&$]|^[-+=]|(?<=^\d)[.)]|:(?=//)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))
    return marked.replace("@", "@\u200b")


def _markdown(review: Review, _: str) -> str:
    blocks = ["# Review", _escaped(_tally(review))]
    for finding in review.findings:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", finding.evidence))])
        title = f"## {finding.severity}: {_escaped(finding.file)}:{finding.line} ({_escaped(_by(finding))})"
        blocks += [title, _escaped(finding.explanation), f"{fence}\n{finding.evidence}\n{fence}"]
    if review.not_reviewed:
        blocks += [
            "## Not reviewed",
            "\n".join(f"- {_escaped(gap.file)}: {_escaped(gap.reason)}" for gap in review.not_reviewed),
        ]
    return "\n\n".join(blocks)


def _github(review: Review, prefix: str) -> str:
    lines = [
        annotation(
            _LEVELS[finding.severity].replace("note", "notice"),
            f"{finding.explanation}\n\n{finding.evidence}",
            file=prefix + finding.file,
            line=finding.line,
            title=f"{finding.severity} ({_by(finding)})",
        )
        for finding in review.findings
    ]
    lines += [annotation("error", f"not reviewed: {gap.reason}", file=prefix + gap.file) for gap in review.not_reviewed]
    return "\n".join([*lines, annotation("notice" if review.complete else "error", _tally(review))])


def _sarif(review: Review, prefix: str) -> str:
    def message(text: str) -> dict[str, str]:
        # In SARIF, brackets make links and braces make placeholders.
        return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", text).replace("{", "{{").replace("}", "}}")}

    def location(file: str, **more: Any) -> list[dict[str, Any]]:
        return [{"physicalLocation": {"artifactLocation": {"uri": quote(prefix + file)}, **more}}]

    seen: dict[str, int] = defaultdict(int)
    results = []
    for finding in review.findings:
        seen[fingerprint := digest([finding.file, finding.reviewer, finding.evidence])] += 1
        results.append(
            {
                "ruleId": finding.reviewer,
                "level": _LEVELS[finding.severity],
                "message": message(finding.explanation),
                "locations": location(
                    finding.file, region={"startLine": finding.line, "snippet": {"text": finding.evidence}}
                ),
                "partialFingerprints": {"evidence/v1": f"{fingerprint}:{seen[fingerprint]}"},
                "properties": {"severity": finding.severity},
            }
        )
    gaps = [
        {"level": "error", "message": message(f"not reviewed: {gap.reason}"), "locations": location(gap.file)}
        for gap in review.not_reviewed
    ]
    rules = [{"id": reviewer} for reviewer in sorted({finding.reviewer for finding in review.findings})]
    run = {
        "tool": {"driver": {"name": "deepagent", "version": version("deepagent-platform"), "rules": rules}},
        "invocations": [{"executionSuccessful": review.complete, "toolExecutionNotifications": gaps}],
        "results": results,
    }
    return to_json({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}, 2)


FORMATS: dict[str, Callable[[Review, str], str]] = {
    "terminal": _terminal,
    "markdown": _markdown,
    "json": lambda review, _: to_json(review, 2),
    "github": _github,
    "sarif": _sarif,
}


def render(review: Review, form: str, workspace: str) -> str:
    if review.plan and form != "json":
        return _plan(review.plan)
    # Code hosts want paths from the top of the repository.
    return FORMATS[form](
        review, f"{os.path.relpath(workspace, repository_of(workspace) or workspace)}/".removeprefix("./")
    )
