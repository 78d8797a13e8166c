"""The text of our comments."""

import re
from collections.abc import Container

from deepagent_platform.review import markdown, wording
from deepagent_platform.review.github import marks
from deepagent_platform.review.result import Finding, Review
from deepagent_platform.util.text import one_line

# GitHub takes 65,536 characters.
_LONGEST = 60_000
_STATUS = re.compile(r"\A> \*\*.*\*\*\n\n")


def _within_limit(blocks: list[str], ending: str = "") -> str:
    """Whole blocks only: a cut one could leave a fence open, and with it the text after it unescaped."""
    kept, size = [], len(ending)
    for block in blocks:
        length = len(block.encode("utf-16-le", errors="replace")) // 2 + 2
        if size + length <= _LONGEST:
            kept.append(block)
            size += length
    if len(kept) < len(blocks):
        kept.append("Some of this did not fit in a comment. The job's output has it all.")
    return "\n\n".join(filter(None, [*kept, ending]))


def _how_to_dismiss(name: str) -> str:
    command = f'`deepagent dismiss {name} --reason "..."`'
    return f"<sub>If a finding is wrong: {command}, and get that entry into the base branch.</sub>"


def on_a_line(finding: Finding, suggestion: str | None, *, is_elsewhere: bool) -> str:
    """It `is_elsewhere` if only one of its duplicates lies in the diff."""
    place = f" at {markdown.escaped(finding.file)}:{finding.line}" if is_elsewhere else ""
    blocks = [
        marks.of_finding(finding),
        f"**{finding.severity}** ({markdown.escaped(finding.by)}){place}",
        *markdown.details(finding, with_evidence=is_elsewhere, with_fix=suggestion is None, folds=True),
    ]
    if suggestion is not None:
        blocks.append(markdown.fenced(suggestion, "suggestion"))
    return _within_limit(blocks, _how_to_dismiss(finding.id))


def with_status(body: str, status: str) -> str:
    """A comment on a line, headed by what has become of its finding. With no `status`, it is as it was posted."""
    mark, _, rest = body.partition("\n\n")
    return "\n\n".join(filter(None, [mark, status and f"> **{status}**", _STATUS.sub("", rest)]))


def _in_brief(finding: Finding) -> list[str]:
    return [one_line(text, 200) for text in (finding.explanation, *wording.notes(finding))]


def summary(review: Review, commit: str, on_lines: Container[str]) -> str:
    """The findings `on_lines` have a comment that says it all."""
    blocks = [
        marks.of_summary([*review.findings, *review.not_rechecked]),
        f"## Review of {markdown.escaped(commit[:7])}",
        markdown.escaped(review.tally()),
    ]
    sections = markdown.sections(review)
    # What was not reviewed comes first, so that it is never what is cut.
    if gaps := sections.pop("Not reviewed", None):
        blocks += ["### Not reviewed", *gaps]
    if review.findings:
        blocks.append("### Findings")
    blocks += [
        f"- {markdown.title(finding)}: {markdown.escaped(' '.join(_in_brief(finding)))}"
        for finding in review.findings
        if finding.id in on_lines
    ]
    for finding in review.findings:
        if finding.id not in on_lines:
            blocks += [f"#### {markdown.title(finding)}", *markdown.details(finding, folds=True)]
    for heading, items in sections.items():
        blocks += [f"### {heading}", *items]
    return _within_limit(blocks, _how_to_dismiss("ID") if review.findings else "")
