"""What every report says of a finding and of the files left out, as plain lines."""

from collections import Counter, defaultdict

from deepagent_platform.review.result import Dropped, Finding, Gap, Proof
from deepagent_platform.util.text import count, one_line

_NAMED_FILES = 40
_OUTPUT_LINES = 25


def notes(finding: Finding) -> list[str]:
    lines = []
    if finding.also_at:
        lines.append(f"Also at {', '.join(finding.also_at)}.")
    if finding.is_removed:
        lines.append("The change removes the quoted code.")
    if proof := finding.proof:
        lines.append(_verdict(proof))
    if fix := finding.fix:
        lines.append(f"A fix is drafted: {fix.summary}" if fix.kept else f"No fix: {fix.summary}")
    if finding.dismissal:
        lines.append("This change dismisses it, which counts once the base has that entry.")
    return lines


def _verdict(proof: Proof) -> str:
    if not proof.proved:
        return f"Not proved: {proof.reason}"
    if proof.base_exit_code is None:
        return "Proved: a test fails for this reason."
    on_base = "fails otherwise" if proof.base_exit_code else "passes"
    return f"Proved: a test fails for this reason, and {on_base} on the base."


def transcript(proof: Proof | None) -> str:
    """The command that was run, and the end of its output. Empty if none was."""
    if not (proof and proof.command and proof.exit_code is not None):
        return ""
    lines = proof.output.strip().splitlines()
    # The line that shows the fault stays, wherever it is.
    telling = [line for line in lines[:-_OUTPUT_LINES] if proof.expect in line][:1]
    shown = [*telling, "[...]", *lines[-_OUTPUT_LINES:]] if len(lines) > _OUTPUT_LINES else lines
    return "\n".join([f"$ {proof.command}", *(line[:300] for line in shown), f"[exit code {proof.exit_code}]"])


def dropped_line(dropped: Dropped) -> str:
    claim = one_line(dropped.explanation, 300)
    return f"{dropped.file}:{dropped.line}: {dropped.severity} ({dropped.reviewer}): {claim} [{dropped.reason}]"


def by_reason(gaps: list[Gap]) -> dict[str, str]:
    """The files with each reason. Where they are many, their folders stand for them."""
    groups: dict[str, list[str]] = defaultdict(list)
    for gap in gaps:
        groups[gap.reason].append(gap.file)
    return {reason: _named(paths) for reason, paths in groups.items()}


def _named(paths: list[str]) -> str:
    if len(paths) <= _NAMED_FILES:
        return ", ".join(paths)
    parents = [path.split("/")[:-1] for path in paths]
    for depth in range(max(1, *map(len, parents)), 0, -1):
        folders = Counter("/".join(parent[:depth]) or "." for parent in parents)
        if len(folders) <= _NAMED_FILES:
            break
    return ", ".join(f"{count(number, 'file')} in {folder}/" for folder, number in folders.items())
