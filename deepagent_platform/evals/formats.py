"""A test's summary in each output format."""

from collections import Counter
from collections.abc import Callable
from xml.etree import ElementTree

from deepagent_platform.evals.staleness import OUR_UPGRADE
from deepagent_platform.evals.summary import SHOWN_FAILURES, CaseSummary, Comparison, Summary, VariantSummary
from deepagent_platform.evals.trial import Status
from deepagent_platform.util.text import annotation, count, money, one_line, printable, table, to_json

_WORDS: dict[Status, str] = {
    "passed": "passed",
    "failed": "FAILED",
    "not_recorded": "NOT RECORDED",
    "error": "NO RESULT",
}


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def _rate(case: CaseSummary) -> str:
    if case.total < 2 or case.status in ("not_recorded", "error"):
        return ""
    spread = f", 95% interval {case.interval[0]:.0%} to {case.interval[1]:.0%}" if case.interval else ""
    needed = f"; needs {case.required:.0%}" if case.required < 1 else ""
    return f": {case.passed:,} of {case.total:,} ({case.pass_rate:.0%}{spread}{needed})"


def _marked(text: str) -> list[str]:
    """A bar starts every line of a model's text, so that none can pass for a CI runner's command."""
    return [f"  | {line}" for line in text.splitlines()]


def _details(case: CaseSummary, command: str) -> list[str]:
    lines = [f"  expected {each.expected}, came {each.came}: {count(each.times, 'time')}" for each in case.confusions]
    failures = [failure for failure in case.failures if failure.status == case.status]
    # All rows lack their recordings, or a result, for the same reason.
    shown = failures[: SHOWN_FAILURES if case.status == "failed" else 1]
    for failure in shown:
        for problem in failure.problems:
            row, expected = f"{failure.row}: " if failure.row else "", one_line(problem.expected, 500)
            lines.append(
                f"  {row}needs {expected}" if failure.status == "not_recorded" else f"  {row}expected {expected}; came:"
            )
            lines += _marked(problem.came)
        if failure.is_our_upgrade:
            lines.append(f"  {OUR_UPGRADE}")
        if failure.run and command:
            lines.append(f"  open with: {command.format(run=failure.run)}")
    if len(failures) > len(shown):
        lines.append(f"  and {len(failures) - len(shown):,} more; --format json has all")
    return lines


def _heading(case: CaseSummary) -> str:
    flickers = ", flickers" if case.flickers else ""
    return f"{_WORDS[case.status]} {case.file}:{case.line}: {one_line(case.name, 200)}{_rate(case)}{flickers}"


def _tally(variant: VariantSummary) -> list[str]:
    statuses = Counter(case.status for case in variant.cases)
    counts = ", ".join(f"{statuses[status]:,} {word.lower()}" for status, word in _WORDS.items() if statuses[status])
    lines = [f"{count(len(variant.cases), 'case')}: {counts}"]
    if scores := variant.findings:
        precision = f"precision {_percent(scores.precision)} ({scores.right:,} of {scores.reported:,} reported)"
        recall = f"recall {_percent(scores.recall)} ({scores.found:,} of {scores.expected:,} expected)"
        partly = ", of the cases that ran" if statuses["error"] or statuses["not_recorded"] else ""
        lines.append(f"findings{partly}: {precision}, {recall}")
    if flickering := [case.name for case in variant.cases if case.flickers]:
        lines.append(f"flickers: {one_line(', '.join(flickering), 2000)}")
    return lines


def _side_by_side(variants: list[VariantSummary]) -> str:
    has_findings = any(variant.findings for variant in variants)
    rows = [
        [
            "",
            "cases passed",
            "pass rate, with rows",
            *(["precision", "recall"] if has_findings else []),
            "cost",
            "time each",
        ]
    ]
    for variant in variants:
        rates = [
            variant.pass_rate,
            *(getattr(variant.findings, key, None) for key in ("precision", "recall") if has_findings),
        ]
        # A rate of only some of the cases would not compare with the others.
        is_whole = all(case.status in ("passed", "failed") for case in variant.cases)
        scores = [_percent(rate if is_whole else None) for rate in rates]
        seconds = "replayed" if variant.seconds is None else f"{variant.seconds:.2f} s"
        passed = f"{variant.passed:,} of {len(variant.cases):,}"
        rows.append([variant.name, passed, *scores, money(variant.cost), seconds])
    return table(rows)


def _compared(comparison: Comparison) -> list[str]:
    groups = {
        "won": comparison.won,
        "lost": comparison.lost,
        f"not at {comparison.ref}": comparison.new,
        "no result on one side": comparison.not_compared,
    }
    lines = [f"{word}: {one_line(title, 300)}" for word, titles in groups.items() for title in titles]
    verdict = "a regression" if comparison.is_regression else "no regression"
    if comparison.won and not comparison.is_regression:
        verdict = f"{count(len(comparison.won), 'case')} won, and no regression"
    if comparison.lost:
        verdict += f", since {count(len(comparison.lost), 'case')} went from passing to failing"
    if comparison.not_compared and not comparison.is_regression:
        verdict = f"not compared, since {count(len(comparison.not_compared), 'case')} gave no result"
    lines.append(f"against {comparison.ref}: {verdict}")
    if comparison.better or comparison.worse:
        chance = "beyond chance" if comparison.is_beyond_chance else "too few to rule out chance"
        split = f"{comparison.better:,} better and {comparison.worse:,} worse"
        lines.append(f"single results: {split}, which is {chance} (sign test, p = {comparison.p:.2g})")
    return lines


def _conclusion(summary: Summary) -> list[str]:
    variants = summary.variants
    lines = _tally(variants[0]) if len(variants) == 1 else [_side_by_side(variants)]
    if summary.comparison:
        lines += [line for line in _tally(variants[-1]) if line.startswith("flickers")] + _compared(summary.comparison)
    elif len(variants) > 1:
        lines.append(f"the cheapest model that passes: {summary.cheapest or 'none with a known price does'}")
    failures = [failure for variant in variants for case in variant.cases for failure in case.failures]
    unrecorded = [failure for failure in failures if failure.status == "not_recorded"]
    if unrecorded and all(failure.is_our_upgrade for failure in unrecorded):
        lines.append(OUR_UPGRADE)
    elif summary.comparison and summary.comparison.not_compared:
        lines.append(f"--against {summary.comparison.ref} --record records both sides; commit what it writes")
    elif unrecorded:
        lines.append("--record calls the model for what is not recorded, and for nothing else")
    if summary.stop:
        lines.append(f"stopped: {one_line(summary.stop, 1000)}")
    return lines


def _reported(summary: Summary) -> list[VariantSummary]:
    """Of a comparison, only the working copy's cases are listed."""
    return summary.variants[-1:] if summary.comparison else summary.variants


def _failed_before(case: CaseSummary, summary: Summary) -> bool:
    return bool(summary.comparison and case.title in summary.comparison.still_failing)


def _text(summary: Summary, command: str) -> str:
    lines = []
    explained: set[tuple[str, ...]] = set()
    for variant in (variants := _reported(summary)):
        if len(variants) > 1:
            lines.append(f"== {variant.name}")
        is_short = len(variant.cases) <= 30
        for case in variant.cases:
            if is_short or case.status != "passed" or case.total > 1:
                details = _details(case, command)
                if (
                    case.status == "not_recorded"
                    and len(cause := tuple(line for line in details if line.startswith("  |"))) > 1
                ):
                    details = ["  for the same change as above"] if cause in explained else details
                    explained.add(cause)
                lines += [_heading(case), *details]
    return "\n".join([*lines, "", *_conclusion(summary)]).strip()


def _github(summary: Summary, _: str) -> str:
    """It names no stored run, since those go with the runner."""
    failed = [
        annotation(
            "warning" if _failed_before(case, summary) else "error",
            "\n".join([_heading(case), *_details(case, "")]),
            file=case.file,
            line=case.line,
            title=case.name,
        )
        for variant in _reported(summary)
        for case in variant.cases
        if case.status != "passed"
    ]
    return "\n".join([annotation("error" if summary.exit_code else "notice", "\n".join(_conclusion(summary))), *failed])


def _junit_kind(case: CaseSummary, summary: Summary) -> str | None:
    """A failure that does not fail the test is `skipped`: one that the ref has too, or a losing model's."""
    if case.status == "failed" and (
        _failed_before(case, summary) or (len(summary.variants) > 1 and not summary.exit_code)
    ):
        return "skipped"
    return {"passed": None, "error": "error"}.get(case.status, "failure")


def _junit(summary: Summary, command: str) -> str:
    def legal(text: str) -> str:
        return printable(text).replace("\ufffe", "").replace("\uffff", "")

    root = ElementTree.Element("testsuites")
    for variant in _reported(summary):
        kinds = Counter(_junit_kind(case, summary) for case in variant.cases)
        counts = {
            "tests": len(variant.cases),
            "failures": kinds["failure"],
            "errors": kinds["error"],
            "skipped": kinds["skipped"],
        }
        suite = ElementTree.SubElement(
            root, "testsuite", {key: str(n) for key, n in counts.items()}, name=legal(variant.name)
        )
        for case in variant.cases:
            seconds = f"{(case.seconds or 0) * case.total:.3f}"
            element = ElementTree.SubElement(
                suite, "testcase", name=legal(case.name), classname=legal(case.file), time=seconds
            )
            if kind := _junit_kind(case, summary):
                problem = ElementTree.SubElement(element, kind, message=legal(_heading(case)))
                problem.text = legal("\n".join(_details(case, command)))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode")


FORMATS: dict[str, Callable[[Summary, str], str]] = {
    "text": _text,
    "json": lambda summary, _: to_json(summary, 2),
    "junit": _junit,
    "github": _github,
}
"""Each takes the command that opens a stored `{run}`."""
