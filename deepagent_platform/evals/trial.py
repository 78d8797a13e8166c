"""Runs one sample once, through the paths that every run takes."""

import copy
import time
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from deepagent_platform.agents.instructions import instruction
from deepagent_platform.config.case_schema import Expectation
from deepagent_platform.config.loader import GENERAL_PURPOSE
from deepagent_platform.config.registry import Registry
from deepagent_platform.config.result_schema import closed
from deepagent_platform.config.schema import LEAD_TOOLS, WORKSPACE_TOOLS
from deepagent_platform.errors import DeepAgentError, ToolError, UsageError
from deepagent_platform.evals import staleness
from deepagent_platform.evals.cases import LoadedCase, Sample
from deepagent_platform.evals.expecting import Assessment, Observed, Problem, Verdict, assess, count_findings
from deepagent_platform.evals.recorder import RecordedModels, RecordedShell, RecordedTools, Recorder, Source, Take
from deepagent_platform.evals.recordings import Damaged, recording_path
from deepagent_platform.evals.scratch import Fixture, MemoryWriter
from deepagent_platform.events import Event, Replied, RunStarted, TaskQueued, ToolFinished
from deepagent_platform.runtime.outcome import Outcome
from deepagent_platform.runtime.run import Run
from deepagent_platform.runtime.session import Session
from deepagent_platform.runtime.shared import Runtime
from deepagent_platform.store.database import Store
from deepagent_platform.store.journal import Journal
from deepagent_platform.tasks.request import TaskRequest
from deepagent_platform.tools.commands import files_of, run_check
from deepagent_platform.util.text import as_text, cut_middle, fence_for, one_line
from deepagent_platform.workspace.diff import unified_diff

Status = Literal["passed", "failed", "not_recorded", "error"]
_JUDGED_BYTES = 15_000
_TEXT = {"type": "string"}
_FINDING = closed(
    file=_TEXT, line={"type": "integer"}, explanation=_TEXT, severity={"enum": ["low", "medium", "high", "critical"]}
)
_FINDINGS = closed(findings={"type": "array", "items": _FINDING})
_GRADE = closed(reason={"type": "string", "maxLength": 400}, meets_rubric={"type": "boolean"})


@dataclass(eq=False)
class Variant:
    """One config and model that the cases are run on."""

    name: str
    registry: Registry
    runtime: Runtime
    suffix: str = ""
    """What its recordings' names end in."""


@dataclass
class Result:
    sample: Sample
    status: Status
    assessment: Assessment
    cost: float | None = 0.0
    seconds: float | None = None
    """None unless something was really asked."""
    is_our_upgrade: bool = False
    agents: set[str] = field(default_factory=set)
    events: list[Event] = field(default_factory=list)
    """Those of a sample that did not pass."""
    run: str | None = None
    """Their id, once they are stored."""


class _NoVerdict(DeepAgentError):
    """The judge or the check gave none."""


@dataclass
class Trial:
    case: LoadedCase
    sample: Sample
    fixture: Fixture
    variant: Variant
    judging: Variant
    """The same for all variants, so that they are graded alike."""
    source: Source
    allow: Iterable[str]

    def __post_init__(self) -> None:
        self.path = recording_path(self.case.recordings, self.sample.slug, self.variant.suffix)
        self.take = Take(own=None)
        self._files = self.fixture.version(self.sample.spec)
        self._events: list[Event] = []
        self._outcome: Outcome | None = None

    def inputs_version(self, agents: set[str]) -> str:
        return staleness.inputs_version(self.case, self.sample, self._files, agents, self.variant.registry)

    async def run(self) -> Result:
        began, take = time.perf_counter(), self.take
        status: Status
        try:
            self._open_recording()
            assessment = await self._assessed()
            status = "failed" if assessment.problems else "passed"
        except DeepAgentError as error:
            status = (
                "not_recorded" if isinstance(error, Damaged) else "failed" if isinstance(error, UsageError) else "error"
            )
            assessment = Assessment([Problem("a result", str(error))])
        result = Result(self.sample, status, assessment, agents=staleness.agents_in(take.setups))
        if take.misses:
            self._explain_miss(result)
        elif take.trouble:
            result.status, result.assessment = "error", Assessment([Problem("a result", take.trouble)])
        if self._outcome:
            result.cost = None if self._outcome.totals.unpriced_tokens else self._outcome.totals.cost
        result.seconds = time.perf_counter() - began if take.has_paid else None
        has_nothing_to_show = result.status == "passed" or (take.misses and not take.steps and not take.own)
        result.events = [] if has_nothing_to_show else self._events
        return result

    def _open_recording(self) -> None:
        try:
            self.take.own = self.source.library.file(self.path) if self.source.reuses else None
        except Damaged:
            if not self.source.pays:
                raise

    def _explain_miss(self, result: Result) -> None:
        miss, own = min(self.take.misses.items())[1], self.take.own
        others = (
            each for path, each in self.source.library.everything().items() if path.is_relative_to(self.case.recordings)
        )
        is_new_row = bool(self.sample.row and not own)
        difference = "" if is_new_row else staleness.nearest_difference(miss, self.take, others)
        lines = [f"it differs from the nearest recorded one (-) so:\n{difference}"] if difference else []
        if own:
            is_same_input = own.inputs == self.inputs_version(staleness.agents_in(own.agents))
            is_upgraded = own.built_in != staleness.built_in_version()
            result.is_our_upgrade = is_same_input and is_upgraded
            result.agents |= staleness.agents_in(own.agents)
            if is_upgraded and not is_same_input:
                lines.append("(deepagent was upgraded since too, so some of that may be its own wording)")
        result.status = "not_recorded"
        result.assessment = Assessment([Problem(f"a recording of {miss.what}", "\n".join(lines))])

    async def _assessed(self) -> Assessment:
        spec = self.sample.spec
        with self.fixture.laid_out(spec) as workspace:
            async with self._session(self.variant, workspace, self._events) as session:
                self._outcome = outcome = await self._work(session)
                if outcome.status != "done":
                    if session.run.approvals.unasked:
                        tool = session.run.approvals.unasked[0].tool
                        self.take.trouble = (
                            f'"{tool}" needs approval, and a test asks nobody; pass --allow with its name'
                        )
                    return Assessment([Problem("a finished run", outcome.reason)], count_findings(spec.expect, None))
                seen = Observed(
                    outcome.answer,
                    outcome.totals,
                    _called(await session.journal.history()),
                    read=lambda path: session.run.workspace.read(path, None),
                    judge=lambda expected, value: self._judge(expected, value, session.run),
                    check=lambda name: self._check(name, session.run),
                )
                return await assess(spec.expect, seen)

    def _work(self, session: Session) -> Awaitable[Outcome]:
        case, spec = self.case, self.sample.spec
        if case.workflow:
            return session.workflow(case.workflow, spec.input if isinstance(spec.input, dict) else {})
        if not case.subagent:
            return session.ask(str(spec.input))
        schema = spec.response_schema
        own = session.registry.subagents[case.subagent].response_schema
        if schema is None and own is None and count_findings(spec.expect, None):
            schema = _FINDINGS
        return session.task(TaskRequest(str(spec.input), case.subagent, schema, context=spec.context))

    @asynccontextmanager
    async def _session(self, variant: Variant, workspace: str, events: list[Event]) -> AsyncIterator[Session]:
        registry, writer = variant.registry, MemoryWriter()
        title = one_line(f"test: {self.case.spec.name} {self.sample.row}", 200)
        options = {"settings": {}, "vars": {}, "presentation": {}, "repeatable": True}
        start = RunStarted(Store.new_id(), "test", title, workspace, options, config={})
        journal = await Journal.open(writer, start)
        recorder = Recorder(self.source, self.take, journal.state, registry, self._files)
        runtime = copy.copy(variant.runtime)
        runtime.wrap_models = lambda models: RecordedModels(recorder, models)
        runtime.wrap_tools = lambda tools: RecordedTools(recorder, tools)
        runtime.wrap_shell = lambda shell: RecordedShell(recorder, shell)
        # What the built-in tools do stays in the scratch folder, so nobody need approve it.
        harmless = [name for name in (*WORKSPACE_TOOLS, *LEAD_TOOLS) if name not in registry.custom_tools]
        run = Run(runtime, journal, lambda: registry, {"allow": [*harmless, *self.allow]})
        try:
            yield Session(run, streams=False)
        finally:
            run.close()
            await journal.close()
            events += writer.store.log

    async def _judge(self, expected: Expectation, value: Any, run: Run) -> Verdict:
        registry, spec, answer = self.judging.registry, self.sample.spec, as_text(value, 2)
        judge = "judge" if "judge" in registry.subagents else GENERAL_PURPOSE
        changes = {**run.journal.state.files.on_disk, **run.journal.state.virtual_files}
        background = {
            "An agent was given this": "\n\n".join(filter(None, [spec.context, as_text(spec.input)])),
            "Its files were": "\n".join(f"=== {path}\n{text}" for path, text in spec.files.items()),
            "It changed them so": "".join(unified_diff(path, change) for path, change in sorted(changes.items())),
        }
        sections = {heading: cut_middle(text.rstrip(), _JUDGED_BYTES) for heading, text in background.items()}
        sections[f"It left {expected.file} as" if expected.file else "It answered"] = answer or "(nothing)"
        fence = fence_for("\n".join(sections.values()))
        subject = "that file" if expected.file else "its answer, with its changes," if changes else "its answer"
        description = instruction("judge", sections=sections, subject=subject, rubric=expected.judge, fence=fence)
        async with self._session(self.judging, run.workspace.root, []) as session:
            outcome = await session.task(TaskRequest(description, judge, _GRADE))
        if outcome.status != "done":
            raise _NoVerdict(f"the judge gave no verdict: {outcome.reason}")
        return outcome.answer["meets_rubric"], f"{cut_middle(answer, 1000)}\n(the judge: {outcome.answer['reason']})"

    async def _check(self, name: str, run: Run) -> Verdict:
        """It is the test's own, so it really runs."""
        try:
            done = await run_check(run.sandbox(), self.judging.registry, name, files_of(run.workspace), agent="test")
        except ToolError as error:
            raise _NoVerdict(f'the check "{name}" could not be run: {error}') from None
        run.journal.emit(done)
        return done.ok, f"{done.verdict}:\n{cut_middle(done.output, 1500)}"


def _called(events: list[Event]) -> set[str]:
    called = set()
    for event in events:
        if isinstance(event, Replied):
            called |= {call.name for call in event.calls}
        elif isinstance(event, ToolFinished):
            called.add(event.name)
        elif isinstance(event, TaskQueued) and event.phase != Session.OWN_TASK:
            called |= {event.subagent, "task"}
    return called
