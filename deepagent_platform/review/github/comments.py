"""The text of our comments. Each starts with a hidden mark, so the pull request itself remembers what was said."""

import re
from collections.abc import Container, Iterable

from deepagent_platform.review import markdown
from deepagent_platform.review.result import Finding, Review
from deepagent_platform.util.text import one_line

# GitHub takes 65,536 characters.
_LONGEST = 60_000
_MOST_REMEMBERED = 1000
_MARK = re.compile(r"<!-- deepagent-(summary|finding)((?: [\w.%-]+)*) -->")


def mark_of(body: str | None, kind: str) -> list[str] | None:
    """Only the start of a comment counts: the rest can quote anything."""
    found = _MARK.match(body or "")
    return found[2].split() if found and found[1] == kind else None


def _mark(kind: str, words: Iterable[str]) -> str:
    return f"<!-- deepagent-{kind} {' '.join(words)}".rstrip() + " -->"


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
    return f'<sub>If a finding is wrong: `deepagent dismiss {name} --reason "..."`</sub>'


def on_a_line(finding: Finding, suggestion: str | None) -> str:
    blocks = [
        _mark("finding", [finding.id, *finding.anchors]),
        f"**{finding.severity}** ({markdown.escaped(finding.by)})",
        *markdown.details(finding, with_evidence=False, with_fix=suggestion is None),
    ]
    if suggestion is not None:
        blocks.append(markdown.fenced(suggestion, "suggestion"))
    return _within_limit(blocks, _how_to_dismiss(finding.id))


def summary(review: Review, commit: str, on_lines: Container[str], remembered: list[str], gone: list[str]) -> str:
    """`on_lines` have a comment that says it all. `gone` were reported before, and are known only by their ids."""
    blocks = [
        _mark("summary", remembered[:_MOST_REMEMBERED]),
        f"## Review of {markdown.escaped(commit[:7])}",
        markdown.escaped(review.tally()),
    ]
    sections = markdown.sections(review)
    if gone:
        sections.setdefault("Fixed", []).append(f"- {', '.join(gone)}")
    # What was not reviewed comes first, so that it is never what is cut.
    if gaps := sections.pop("Not reviewed", None):
        blocks += ["### Not reviewed", *gaps]
    if review.findings:
        blocks.append("### Findings")
    blocks += [
        f"- {markdown.title(finding)}: {markdown.escaped(one_line(finding.explanation, 200))}"
        for finding in review.findings
        if finding.id in on_lines
    ]
    for finding in review.findings:
        if finding.id not in on_lines:
            blocks += [f"#### {markdown.title(finding)}", *markdown.details(finding)]
    for heading, items in sections.items():
        blocks += [f"### {heading}", *items]
    return _within_limit(blocks, _how_to_dismiss("ID") if review.findings else "")
