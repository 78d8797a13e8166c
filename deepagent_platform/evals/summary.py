"""What a test's results add up to. This is also its JSON report."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean

import msgspec

from deepagent_platform.config.faults import shown
from deepagent_platform.evals.cases import LoadedCase, Sample
from deepagent_platform.evals.expecting import Problem
from deepagent_platform.evals.statistics import CHANCE, interval, sign_test
from deepagent_platform.evals.testing import WORKING, Results, Settings
from deepagent_platform.evals.trial import Result, Status

SHOWN_FAILURES = 3
_CONFUSIONS = 5
_NO_VERDICT = {"error", "not_recorded"}


class Failure(msgspec.Struct):
    row: str
    status: Status
    problems: list[Problem]
    run: str | None
    is_our_upgrade: bool


class Confusion(msgspec.Struct):
    expected: str
    came: str
    times: int


class CaseSummary(msgspec.Struct):
    name: str
    file: str
    line: int
    status: Status
    passed: int
    total: int
    pass_rate: float
    required: float
    interval: tuple[float, float] | None
    """For a dataset, at 95%."""
    flickers: bool
    """The same input passed in one repeat, and failed in another."""
    confusions: list[Confusion]
    cost: float | None
    seconds: float | None
    failures: list[Failure]

    @property
    def title(self) -> str:
        return f"{self.file}:{self.line}: {self.name}"


class FindingScores(msgspec.Struct):
    precision: float | None
    recall: float | None
    reported: int
    right: int
    expected: int
    found: int


class VariantSummary(msgspec.Struct):
    name: str
    passed: int
    """How many cases did."""
    pass_rate: float | None
    """Over all cases, rows and repeats that have a result."""
    cost: float | None
    """Of one pass over the cases, whether it was paid now or recorded. A judge's grading is not in it."""
    seconds: float | None
    """The mean for one sample, of those that were not replayed."""
    findings: FindingScores | None
    cases: list[CaseSummary]


class Comparison(msgspec.Struct):
    ref: str
    won: list[str]
    lost: list[str]
    still_failing: list[str]
    new: list[str]
    """Cases whose subagent or workflow the ref does not have."""
    not_compared: list[str]
    """Cases that have no result on one side."""
    better: int
    """How many results, one for each case, row and repeat, went from failing to passing."""
    worse: int
    p: float
    is_beyond_chance: bool
    is_regression: bool


class Summary(msgspec.Struct):
    exit_code: int
    variants: list[VariantSummary]
    comparison: Comparison | None
    cheapest: str | None
    """Of several models, the cheapest with a price that passes every case."""
    paid_tokens: int
    paid: float
    stop: str


def _sum_of_costs(costs: list[float | None]) -> float | None:
    return None if None in costs else round(sum(cost or 0 for cost in costs), 9)


def _mean_seconds(results: list[Result]) -> float | None:
    seconds = [result.seconds for result in results if result.seconds is not None]
    return round(fmean(seconds), 3) if seconds else None


def _outcomes(results: list[Result]) -> dict[Sample, list[bool]]:
    outcomes: dict[Sample, list[bool]] = defaultdict(list)
    for result in results:
        if result.status in ("passed", "failed"):
            outcomes[result.sample].append(result.status == "passed")
    return outcomes


def status_of(case: LoadedCase, results: list[Result], repeat: int) -> Status:
    """A row that was not run is never made up for by `pass_rate`."""
    statuses = Counter(result.status for result in results)
    if statuses["error"] or len(results) < len(case.samples) * repeat:
        return "error"
    if statuses["not_recorded"]:
        return "not_recorded"
    return "passed" if statuses["passed"] >= case.spec.pass_rate * len(results) - 1e-9 else "failed"


def failures_of(case: LoadedCase, results: list[Result]) -> list[Result]:
    """What kept it from a verdict comes first, then each row once, and then the repeats."""
    order = {sample: index for index, sample in enumerate(case.samples)}
    seen: Counter[Sample] = Counter()
    ranked = []
    for result in (result for result in results if result.status != "passed"):
        seen[result.sample] += 1
        ranked.append(((result.status == "failed", seen[result.sample], order[result.sample]), result))
    return [result for _, result in sorted(ranked, key=lambda pair: pair[0])]


def worth_storing(results: Results, repeat: int) -> Iterator[Result]:
    for by_case in reversed(results.by_variant.values()):
        for case, own in by_case.items():
            if status_of(case, own, repeat) != "passed":
                yield from failures_of(case, own)[:SHOWN_FAILURES]


def _case(case: LoadedCase, results: list[Result], repeat: int) -> CaseSummary:
    passed, failures = sum(result.status == "passed" for result in results), failures_of(case, results)
    confusions = Counter(result.assessment.confusion for result in failures if result.assessment.confusion)
    rates = {sample: fmean(own) for sample, own in _outcomes(results).items()}
    cost = _sum_of_costs([result.cost for result in results])
    return CaseSummary(
        name=case.spec.name,
        file=shown(case.place.path),
        line=case.place.line,
        status=status_of(case, results, repeat),
        passed=passed,
        total=len(results),
        pass_rate=passed / max(1, len(results)),
        required=case.spec.pass_rate,
        # Repeats of a row say nothing of other rows, so they do not narrow it.
        interval=interval(sum(rates.values()), len(rates)) if case.spec.dataset and rates else None,
        flickers=any(0 < rate < 1 for rate in rates.values()),
        confusions=[
            Confusion(*pair, times) for pair, times in confusions.most_common(_CONFUSIONS) if case.spec.dataset
        ],
        cost=cost and cost / repeat,
        seconds=_mean_seconds(results),
        failures=[
            Failure(each.sample.row, each.status, each.assessment.problems, each.run, each.is_our_upgrade)
            for each in failures
        ],
    )


def _finding_scores(results: list[Result]) -> FindingScores | None:
    counts = [result.assessment.findings for result in results if result.assessment.findings]
    if not counts:
        return None
    reported, right, expected, found = (
        sum(getattr(each, key) for each in counts) for key in ("reported", "right", "expected", "found")
    )
    precision, recall = right / reported if reported else None, found / expected if expected else None
    return FindingScores(precision, recall, reported, right, expected, found)


def _variant(name: str, by_case: dict[LoadedCase, list[Result]], repeat: int) -> VariantSummary:
    cases = [_case(case, own, repeat) for case, own in by_case.items()]
    results = [result for own in by_case.values() for result in own]
    verdicts = [verdict for own in _outcomes(results).values() for verdict in own]
    return VariantSummary(
        name=name,
        passed=sum(case.status == "passed" for case in cases),
        pass_rate=fmean(verdicts) if verdicts else None,
        cost=_sum_of_costs([case.cost for case in cases]),
        seconds=_mean_seconds(results),
        findings=_finding_scores(results),
        cases=cases,
    )


def _comparison(ref: str, results: Results, repeat: int) -> Comparison:
    old, now = results.by_variant[ref], results.by_variant[WORKING]
    changes: dict[tuple[Status, Status], list[str]] = defaultdict(list)
    better = worse = 0
    for case in old:
        changes[status_of(case, old[case], repeat), status_of(case, now[case], repeat)].append(case.title)
        before, after = _outcomes(old[case]), _outcomes(now[case])
        pairs = [pair for sample in before for pair in zip(before[sample], after[sample], strict=False)]
        better, worse = better + pairs.count((False, True)), worse + pairs.count((True, False))
    p, lost = sign_test(better, worse), changes["passed", "failed"]
    return Comparison(
        ref=ref,
        won=changes["failed", "passed"],
        lost=lost,
        still_failing=changes["failed", "failed"],
        new=[case.title for case in now if case not in old],
        not_compared=[title for statuses, titles in changes.items() if _NO_VERDICT & {*statuses} for title in titles],
        better=better,
        worse=worse,
        p=p,
        is_beyond_chance=p < CHANCE,
        is_regression=bool(lost) or (p < CHANCE and worse > better),
    )


def summarize(results: Results, settings: Settings) -> Summary:
    repeat = settings.repeat
    variants = [_variant(name, by_case, repeat) for name, by_case in results.by_variant.items()]
    comparison = _comparison(settings.against, results, repeat) if settings.against else None
    passing = [variant for variant in variants if variant.passed == len(variant.cases)]
    priced = [variant for variant in passing if variant.cost is not None]
    statuses = {case.status for variant in variants for case in variant.cases}
    if comparison:
        new = [case for case in results.by_variant[WORKING] if case.title in comparison.new]
        fails = (
            comparison.is_regression
            or bool(comparison.not_compared)
            or any(status_of(case, results.by_variant[WORKING][case], repeat) != "passed" for case in new)
        )
    else:
        fails = not passing or "not_recorded" in statuses
    return Summary(
        exit_code=3 if "error" in statuses else int(fails),
        variants=variants,
        comparison=comparison,
        cheapest=min(priced, key=lambda each: each.cost or 0).name if priced and len(settings.models) > 1 else None,
        paid_tokens=results.paid.tokens,
        paid=results.paid.cost,
        stop=results.stop,
    )
