"""Holds a sample's result against what is expected of it."""

import posixpath
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import regex

from deepagent_platform.config.case_schema import Expectation, ExpectedFinding
from deepagent_platform.config.document import scalar
from deepagent_platform.errors import ToolError
from deepagent_platform.events import Totals
from deepagent_platform.util.text import as_text, cut_middle, money, one_line, some, to_json

_LINES_OFF = 2
_SHOWN_BYTES = 1500
_REGEX_SECONDS = 2
Verdict = tuple[bool, str]
"""Whether it holds, and what came."""


class Problem(msgspec.Struct):
    expected: str
    came: str


class FindingCounts(msgspec.Struct):
    expected: int = 0
    found: int = 0
    """Of those expected."""
    reported: int = 0
    right: int = 0
    """Of those reported."""


@dataclass
class Observed:
    answer: Any
    totals: Totals
    called: set[str]
    read: Callable[[str], str]
    judge: Callable[[Expectation, Any], Awaitable[Verdict]]
    check: Callable[[str], Awaitable[Verdict]]


@dataclass
class Assessment:
    problems: list[Problem] = field(default_factory=list)
    findings: FindingCounts | None = None
    confusion: tuple[str, str] | None = None
    """What the first failed `equals` expected, and what came."""


class _Absent(Exception):
    """The result has no such part."""


def _pick(value: Any, at: str | None) -> Any:
    for step in re.findall(r"[^.\[\]]+", at or ""):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and re.fullmatch(r"-?\d+", step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            raise _Absent(f'no "{step}" in {_shown(value)}')
    return value


def _shown(value: Any) -> str:
    return cut_middle(as_text(value), _SHOWN_BYTES)


def _equals(value: Any, expected: Any) -> bool:
    """A table's cell is text, whatever it stands for, and YAML makes a number of what may be meant as text."""
    if isinstance(value, str):
        return value.strip() == as_text(expected).strip()
    if isinstance(expected, str):
        if to_json(value) == expected.strip():
            return True
        expected = scalar(expected.strip())
    return bool(value == expected) and isinstance(value, bool) == isinstance(expected, bool)


def _texts_in(value: Any) -> list[str]:
    """A typed result is searched as JSON, and in each of its texts, where quotes and line breaks are not escaped."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _texts_in(item)]
    return [value] if isinstance(value, str) else []


def _of_the_value(kind: str, wanted: Any, value: Any) -> Verdict:
    texts, came = [as_text(value), *_texts_in(value)], _shown(value)
    if kind == "equals":
        return _equals(value, wanted), came
    if kind == "matches":
        try:
            return any(regex.search(wanted, text, timeout=_REGEX_SECONDS) for text in texts), came
        except TimeoutError:
            return False, "the pattern takes too long on the result; simplify it"
    is_there = any(wanted in text for text in texts)
    if kind == "contains" and not is_there and any(wanted.lower() in text.lower() for text in texts):
        came += f"\n(it is there in another case; for any case, write matches: (?i){re.escape(wanted)})"
    return is_there == (kind == "contains"), came


def _findings_in(answer: Any) -> list[dict[str, Any]]:
    findings = _pick(answer, "findings")
    if not (isinstance(findings, list) and all(isinstance(finding, dict) for finding in findings)):
        raise _Absent(f"its findings are no list of objects: {_shown(findings)}")
    return findings


def _is_it(expected: ExpectedFinding, finding: dict[str, Any]) -> bool:
    lines, line = [int(number) for number in re.findall(r"\d+", as_text(expected.line or ""))], finding.get("line")
    return (
        posixpath.normpath(str(finding.get("file")).lstrip("/")) == posixpath.normpath(expected.file)
        and (not lines or (isinstance(line, int) and any(abs(line - wanted) <= _LINES_OFF for wanted in lines)))
        and expected.contains.lower() in as_text(finding.get("explanation", finding)).lower()
    )


def _listed(findings: list[dict[str, Any]]) -> str:
    lines = [
        f"{each.get('file')}:{each.get('line')}: {one_line(as_text(each.get('explanation', '')), 200)}"
        for each in findings
    ]
    return "\n".join(lines[:10]) or "no findings"


def _matched(expected: list[ExpectedFinding], findings: list[dict[str, Any]]) -> set[int]:
    """The indexes of the expected findings that were reported. One finding stands for at most one of them."""
    holders: dict[int, int] = {}

    def assign(wanted: int, tried: set[int]) -> bool:
        for index, finding in enumerate(findings):
            if index not in tried and _is_it(expected[wanted], finding):
                tried.add(index)
                if index not in holders or assign(holders[index], tried):
                    holders[index] = wanted
                    return True
        return False

    return {wanted for wanted in range(len(expected)) if assign(wanted, set())}


def count_findings(expectations: tuple[Expectation, ...], answer: Any) -> FindingCounts | None:
    """None unless the case is about findings. A run with no result has found nothing."""
    expected = [each.finding for each in expectations if each.finding]
    if not (expected or any(each.no_findings for each in expectations)):
        return None
    try:
        findings = _findings_in(answer)
    except _Absent:
        findings = []
    right = sum(any(_is_it(wanted, finding) for wanted in expected) for finding in findings)
    return FindingCounts(len(expected), len(_matched(expected, findings)), len(findings), right)


async def _verdict(kind: str, expectation: Expectation, seen: Observed, all_: tuple[Expectation, ...]) -> Verdict:
    wanted = getattr(expectation, kind)
    if kind in ("called", "not_called"):
        return (wanted.replace(".", "_") in seen.called or wanted in seen.called) == (kind == "called"), (
            f"calls of {some(sorted(seen.called), 20) or 'nothing'}"
        )
    if kind == "max_cost":
        if seen.totals.unpriced_tokens:
            return False, 'its model has no known price; give it a "price", and record it again'
        return seen.totals.cost <= wanted, money(seen.totals.cost)
    if kind == "check":
        return await seen.check(wanted)
    if kind in ("finding", "no_findings"):
        findings, expected = _findings_in(seen.answer), [each.finding for each in all_ if each.finding]
        if kind == "no_findings":
            return not findings, _listed(findings)
        return any(expected[index] is wanted for index in _matched(expected, findings)), _listed(findings)
    try:
        value = seen.read(expectation.file) if expectation.file else _pick(seen.answer, expectation.at)
    except ToolError as error:
        return False, str(error)
    return await seen.judge(expectation, value) if kind == "judge" else _of_the_value(kind, wanted, value)


async def assess(expectations: tuple[Expectation, ...], seen: Observed) -> Assessment:
    result = Assessment(findings=count_findings(expectations, seen.answer))
    for expectation in expectations:
        for kind, wanted in expectation.model_dump(exclude_unset=True, exclude={"at", "file"}).items():
            try:
                holds, came = await _verdict(kind, expectation, seen, expectations)
            except _Absent as absent:
                holds, came = False, str(absent)
            if holds:
                continue
            where = f" at {place}" if (place := expectation.at or expectation.file) else ""
            result.problems.append(Problem(f"{kind}{where}: {as_text(wanted)}", came))
            if kind == "equals":
                result.confusion = result.confusion or (one_line(as_text(wanted), 60), one_line(came, 60))
    return result
