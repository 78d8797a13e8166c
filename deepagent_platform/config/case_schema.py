"""The keys of a case file, `evals/NAME.yaml`. Docstrings here become its JSON Schema and its reference."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from deepagent_platform.config.schema import Names, Positive, Rate, Section


class ExpectedFinding(Section):
    """A fault that a review should report."""

    file: str
    """Its file."""
    line: int | list[int] | str | None = None
    """Its line, or any of several. A finding may be two lines off. Default: any."""
    contains: str = ""
    """Text that its explanation should hold, in any case."""


class Expectation(Section):
    """What must hold of a case's result. A case passes if all of its expectations do."""

    at: str | None = None
    """The part of a typed result to look at, as in `findings.0.severity`. Default: all of it, as JSON."""
    file: str | None = None
    """Look at this file, as the case left it, in place of the result."""
    contains: str | None = None
    """It holds this text."""
    not_contains: str | None = None
    """It does not."""
    equals: Any = None
    """It is this value. Space around a text does not count."""
    matches: str | None = None
    """This regular expression is found in it."""
    judge: str | None = None
    """The subagent `judge` finds that it meets this rubric."""
    called: str | None = None
    """Some agent or script called this tool or subagent."""
    not_called: str | None = None
    """None did."""
    max_cost: Rate | None = None
    """It cost at most this many USD. A replay counts what the recording cost."""
    check: str | None = None
    """This check passes on the files as the case left them."""
    finding: ExpectedFinding | None = None
    """Its `findings` have this one."""
    no_findings: bool | None = None
    """Its `findings` are empty."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (given := self.model_fields_set - {"at", "file"}):
            raise ValueError('this expects nothing; add a key such as "contains" or "equals"')
        if self.at and self.file:
            raise ValueError('give either "at" or "file", not both')
        if (self.at or self.file) and not given & {"contains", "not_contains", "equals", "matches", "judge"}:
            raise ValueError('"at" and "file" go in the same item as contains, not_contains, equals, matches or judge')
        if empty := next((key for key in given - {"equals"} if getattr(self, key) == ""), None):
            raise ValueError(f'"{empty}" is empty, so it would show nothing')
        if self.no_findings is False:
            raise ValueError('"no_findings" can only be true; to expect a finding, use "finding"')
        return self


class Edit(Section):
    """A change to one of a case's files."""

    file: str
    """Its path in the workspace."""
    old: str
    """Text that it holds exactly once."""
    new: str
    """What takes its place."""


class Case(Section):
    """One input, and what is expected of it."""

    name: str
    """Unique in its file."""
    input: str | dict[str, Any] | None = None
    """The prompt or the task's description, or a workflow's arguments."""
    context: str = ""
    """For a subagent: text that goes ahead of the description, as in `task({context})`."""
    response_schema: dict[str, Any] | None = None
    """For a subagent: the JSON Schema of its result. Default: its own, or findings where the case expects some."""
    files: dict[str, str] = {}
    """The workspace's files, by path."""
    workspace: str | None = None
    """A folder, from the case file, of which the case gets a copy. `files` are laid over it."""
    before: dict[str, str] | None = None
    """Makes the workspace a git repository whose branch `main` has these files, for a review with `base: main`."""
    edits: tuple[Edit, ...] = ()
    """Changes to the files, as to plant a fault in real code. The branch `main` then has the files without them."""
    expect: tuple[Expectation, ...] = ()
    """At least one."""
    dataset: str | None = None
    """A table, from the case file. The case runs for each row, whose columns are Jinja variables in `input`, `context`,
    `files` and `expect`. `row` has them all, for names with spaces."""
    where: dict[str, Any] = {}
    """Take only the rows that have these values, or one of a list of values."""
    sample: Positive | None = None
    """Take only this many rows, chosen by `seed`."""
    seed: int = 0
    """The same seed chooses the same rows."""
    pass_rate: Annotated[float, Field(ge=0, le=1)] = 1
    """The share of its rows, and of its repeats, that must pass."""
    tags: Names = ()
    """Words by which `-k` finds it."""


class CaseFile(Section):
    """A file in `evals/`."""

    subagent: str | None = None
    """The subagent that its cases run. With neither this nor `workflow`, they run the lead."""
    workflow: str | None = None
    """The saved workflow that its cases run."""
    cases: tuple[Case, ...] = ()
    """At least one."""
