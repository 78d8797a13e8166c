"""A review as Markdown in which a model's or a file's text is only text."""

import re

from deepagent_platform.review import wording
from deepagent_platform.review.result import Edit, Finding, Review
from deepagent_platform.util.text import fence_for


def escaped(text: str) -> str:
    """One line in which nothing is HTML, a link, a mention or a reference to an issue, or any Markdown but code."""
    pieces = re.split(r"((?<!`)`[^`]+`(?!`))", " ".join(text.split()))
    return "".join(piece if index % 2 else _plain(piece) for index, piece in enumerate(pieces))


def _plain(text: str) -> str:
    marked = re.sub(r"[\\`*_{}\[\]<>#|!~&$]|^[-+=/]|(?<=^\d)[.)]|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
    return re.sub(r"@|#(?=\d)|GH(?=-\d)", "\\g<0>\u200b", marked)


def fenced(text: str, language: str = "") -> str:
    fence = fence_for(text)
    body = text.removesuffix("\n") + "\n" if text else ""
    return f"{fence}{language}\n{body}{fence}"


def _patches(edits: list[Edit]) -> str:
    return fenced("".join(edit.patch for edit in edits), "diff")


def title(finding: Finding) -> str:
    place = f"{escaped(finding.file)}:{finding.line}"
    return f"{finding.severity}: {place} ({escaped(finding.by)}) {escaped(finding.id)}, {finding.status}"


def details(finding: Finding, *, with_evidence: bool = True, with_fix: bool = True, folds: bool = False) -> list[str]:
    def part(heading: str, block: str) -> str:
        return f"<details><summary>{heading}</summary>\n\n{block}\n\n</details>" if folds else f"{heading}:\n\n{block}"

    blocks = [escaped(finding.explanation)]
    if with_evidence:
        blocks.append(fenced(finding.evidence))
    blocks += map(escaped, wording.notes(finding))
    if finding.proof and finding.proof.edits:
        blocks.append(part("The test", _patches(finding.proof.edits)))
    if transcript := wording.transcript(finding.proof):
        blocks.append(part("The test's output", fenced(transcript)))
    if with_fix and finding.fix and finding.fix.kept and finding.fix.edits:
        blocks.append(part("The fix", _patches(finding.fix.edits)))
    return blocks


def _brief(finding: Finding, text: str) -> str:
    return f"{finding.file}:{finding.line} {finding.id}: {text}"


def sections(review: Review) -> dict[str, list[str]]:
    """All but the findings, as the items of lists."""
    lines = {
        "Not reviewed": [f"{files}: {reason}" for reason, files in wording.by_reason(review.not_reviewed).items()],
        "Not looked at again": [_brief(finding, finding.explanation) for finding in review.not_rechecked],
        "Fixed": [_brief(finding, finding.explanation) for finding in review.fixed],
        "Dismissed": [_brief(finding, finding.dismissal) for finding in review.dismissed],
        "Dropped, though severe": [*map(wording.dropped_line, review.notable_drops)],
        "Skipped": [f"{reason}: {files}" for reason, files in wording.by_reason(review.skipped).items()],
    }
    return {heading: [f"- {escaped(line)}" for line in items] for heading, items in lines.items() if items}


def report(review: Review, _: str) -> str:
    blocks = ["# Review", escaped(review.tally())]
    for finding in review.findings:
        blocks += [f"## {title(finding)}", *details(finding)]
    for heading, items in sections(review).items():
        blocks += [f"## {heading}", "\n".join(items)]
    return "\n\n".join(blocks)
