"""A review in each output format."""

import os
import re
from collections.abc import Callable
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from deepagent_platform.review import markdown, wording
from deepagent_platform.review.result import Finding, Gap, Review
from deepagent_platform.util.text import annotation, count, digest, money, one_line, to_json
from deepagent_platform.workspace.git import repository_of

_LEVELS = {"low": "note", "medium": "warning", "high": "error", "critical": "error"}
_GITLAB_LEVELS = {"low": "minor", "medium": "major", "high": "critical", "critical": "blocker"}
_LONGEST_LINE = 4000


def _left_out(review: Review) -> list[str]:
    lines = [f"not reviewed: {files} ({why})" for why, files in wording.by_reason(review.not_reviewed).items()]
    lines += [f"skipped: {files} ({why})" for why, files in wording.by_reason(review.skipped).items()]
    return [one_line(line, _LONGEST_LINE) for line in lines]


def _plan(review: Review) -> str:
    plan = review.plan
    assert plan
    lines = [f"{one_line(file, 500)}: {', '.join(reviewers)}" for file, reviewers in plan.files.items()]
    total = f"{count(len(plan.files), 'file')}, {count(plan.tasks, 'task')}"
    total += f", about {count(plan.tokens, 'token')}, {money(plan.cost)}"
    total += " (one model call a task; verification and further reading come on top, and --cache is not counted)"
    return "\n".join([*lines, *_left_out(review), total, *plan.exceeds])


def _history(review: Review) -> list[str]:
    lines = [f"fixed: {each.file}:{each.line} {each.id}: {each.explanation}" for each in review.fixed]
    lines += [f"dismissed: {each.file}:{each.line} {each.id}: {each.dismissal}" for each in review.dismissed]
    lines += [f"dropped: {wording.dropped_line(dropped)}" for dropped in review.notable_drops]
    return [one_line(line, 1000) for line in lines]


def _in_full(finding: Finding) -> str:
    return "\n\n".join(filter(None, [finding.explanation, *wording.notes(finding), wording.transcript(finding.proof)]))


def _terminal(review: Review, _: str) -> str:
    blocks = []
    for finding in review.findings:
        head = f"{one_line(finding.file, 500)}:{finding.line}: {finding.severity} ({finding.by})"
        # A mark starts every line of model text, so that none can pass for a CI runner's command.
        marked = [
            ("|", finding.explanation),
            (">", finding.evidence),
            ("*", "\n".join(wording.notes(finding))),
            ("|", wording.transcript(finding.proof) if finding.proof and finding.proof.proved else ""),
        ]
        body = [f"  {mark} {line}" for mark, text in marked for line in text.splitlines()]
        blocks.append("\n".join([f"{head} {finding.id}, {finding.status}", *body]))
    if any(finding.proof and finding.proof.edits for finding in review.findings):
        blocks.append('"deepagent show --html" has each test, and its output')
    return "\n\n".join(filter(None, [*blocks, "\n".join(_history(review) + _left_out(review)), review.tally()]))


def _github(review: Review, prefix: str) -> str:
    """GitHub keeps ten annotations of each level, so what concerns the whole review comes first, as one."""
    summary = "\n".join([review.tally(), *_left_out(review), *_history(review)])
    findings = [
        annotation(
            _LEVELS[finding.severity].replace("note", "notice"),
            f"{_in_full(finding)}\n\n{finding.evidence}",
            file=prefix + finding.file,
            line=finding.line,
            title=f"{finding.severity} ({finding.by}) {finding.id}",
        )
        for finding in review.findings
    ]
    return "\n".join([annotation("notice" if review.complete else "error", summary), *findings])


def _gitlab(review: Review, prefix: str) -> str:
    def issue(check: str, severity: str, text: str, file: str, line: int = 1, name: str = "") -> dict[str, Any]:
        return {
            "description": text,
            "check_name": check,
            "fingerprint": name or digest([check, file, line, text]),
            "severity": severity,
            "location": {"path": prefix + file, "lines": {"begin": max(1, line)}},
        }

    issues = [
        issue(
            each.reviewer, _GITLAB_LEVELS[each.severity], f"{_in_full(each)} ({each.id})", each.file, each.line, each.id
        )
        for each in review.findings
    ]
    if not (review.complete or review.not_reviewed):
        issues.append(issue("not-reviewed", "major", review.tally(), "."))
    issues += [issue("not-reviewed", "major", f"Not reviewed: {gap.reason}", gap.file) for gap in review.not_reviewed]
    issues += [issue("skipped", "info", f"Skipped: {gap.reason}", gap.file) for gap in review.skipped]
    issues += [
        issue("dropped", "info", f"Dropped: {wording.dropped_line(each)}", each.file, each.line)
        for each in review.notable_drops
    ]
    return to_json(issues, 2)


def _sarif_message(text: str) -> dict[str, str]:
    # In SARIF, brackets make links and braces make placeholders.
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", text).replace("{", "{{").replace("}", "}}")}


def _sarif_rule(reviewer: str, description: str) -> dict[str, Any]:
    advice = 'A model reported this. If it is wrong, run: deepagent dismiss ID --reason "..."'
    return {
        "id": reviewer,
        "shortDescription": _sarif_message(one_line(description, 200)),
        "fullDescription": _sarif_message(one_line(f"The reviewer {reviewer}: {description}", 1000)),
        "help": _sarif_message(advice),
    }


def _sarif(review: Review, prefix: str) -> str:
    def location(file: str, **more: Any) -> list[dict[str, Any]]:
        return [{"physicalLocation": {"artifactLocation": {"uri": quote(prefix + file)}, **more}}]

    def notification(level: str, what: str, gap: Gap) -> dict[str, Any]:
        return {"level": level, "message": _sarif_message(f"{what}: {gap.reason}"), "locations": location(gap.file)}

    results = [
        {
            "ruleId": finding.reviewer,
            "level": _LEVELS[finding.severity],
            "message": _sarif_message(f"{_in_full(finding)} ({finding.id})"),
            "locations": location(
                finding.file, region={"startLine": finding.line, "snippet": {"text": finding.evidence}}
            ),
            "partialFingerprints": {"primaryLocationLineHash": f"{finding.id}:1"},
            "properties": {"severity": finding.severity, "id": finding.id},
        }
        for finding in review.findings
    ]
    notifications = [
        *(notification("error", "not reviewed", gap) for gap in review.not_reviewed),
        *(
            notification("warning", "dropped", Gap(each.file, wording.dropped_line(each)))
            for each in review.notable_drops
        ),
        *(notification("note", "skipped", gap) for gap in review.skipped),
    ]
    names = sorted({finding.reviewer for finding in review.findings})
    rules = [_sarif_rule(name, review.reviewers.get(name, name)) for name in names]
    run = {
        "tool": {"driver": {"name": "deepagent", "version": version("deepagent-platform"), "rules": rules}},
        "invocations": [{"executionSuccessful": review.complete, "toolExecutionNotifications": notifications}],
        "results": results,
    }
    return to_json({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}, 2)


FORMATS: dict[str, Callable[[Review, str], str]] = {
    "terminal": _terminal,
    "markdown": markdown.report,
    "json": lambda review, _: to_json(review, 2),
    "github": _github,
    "gitlab": _gitlab,
    "sarif": _sarif,
}
JSON_FORMATS = ("json", "gitlab", "sarif")


def path_prefix(workspace: str) -> str:
    """Code hosts want paths from the top of the repository."""
    return f"{os.path.relpath(workspace, repository_of(workspace) or workspace)}/".removeprefix("./")


def render(review: Review, form: str, workspace: str) -> str:
    return _plan(review) if review.plan and form != "json" else FORMATS[form](review, path_prefix(workspace))
