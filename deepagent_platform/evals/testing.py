"""Runs cases side by side on one or several variants of a config, under one budget."""

import asyncio
import dataclasses
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from deepagent_platform.config.faults import ConfigError
from deepagent_platform.config.loader import Loader, Overrides
from deepagent_platform.config.registry import Registry
from deepagent_platform.config.shape import merge
from deepagent_platform.errors import StoreError, ToolError, UsageError
from deepagent_platform.evals import recordings, staleness
from deepagent_platform.evals.cases import FOLDER, RECORDINGS, LoadedCase, slug_of
from deepagent_platform.evals.recorder import Source
from deepagent_platform.evals.scratch import Fixture
from deepagent_platform.evals.trial import Result, Trial, Variant
from deepagent_platform.events import Notice, RunFinished, RunStarted
from deepagent_platform.models.budget import Budget
from deepagent_platform.models.quote import Amount
from deepagent_platform.runtime.shared import Runtime
from deepagent_platform.store.database import Store
from deepagent_platform.util.timing import StopSignal
from deepagent_platform.workspace.git import git, repository_of

# Each has an interpreter's process of its own.
_SCRIPTS_AT_ONCE = 8
_KEPT_RUNS = 200
WORKING = "working copy"


@dataclass(frozen=True)
class Settings:
    record: bool = False
    live: bool = False
    repeat: int = 1
    against: str | None = None
    models: Sequence[str] = ()
    allow: Sequence[str] = ()
    replay: bool = False

    @property
    def pays(self) -> bool:
        return self.record or self.live or (self.against is not None and not self.replay)


@dataclass
class Results:
    """All that is known so far. It is filled as the test goes, so an interrupted one can still report."""

    cases: list[LoadedCase]
    by_variant: dict[str, dict[LoadedCase, list[Result]]] = field(default_factory=dict)
    planned: int = 0
    finished: int = 0
    paid: Amount = field(default_factory=Amount)
    written: int = 0
    removed: int = 0
    lacks_recordings: bool = False
    """A comparison used answers that the working copy's recordings do not have."""
    stop: str = ""
    """Why no more was paid for, if that was cut short."""


def load_registry(config: Path, overrides: Overrides, model: str | None) -> Registry:
    """Tests run in this process, whatever the executor."""
    settings = merge(overrides.settings, {"executor": {"temporal": None}} | ({"model": model} if model else {}))
    return Loader(config, dataclasses.replace(overrides, settings=settings)).load()


@contextmanager
def _checked_out(config: Path, ref: str) -> Iterator[Path]:
    """The config's path in a copy of its repository at a ref, with the working copy's `.env`."""
    home = config.parent.resolve()
    if (top := repository_of(str(home))) is None:
        raise UsageError(f"--against needs the config to be in a git repository, and {home} is in none")
    with tempfile.TemporaryDirectory(prefix="deepagent-against-") as folder:
        try:
            # A CI job's clone has its branches only under origin/.
            names = (f"{prefix}{ref}^{{commit}}" for prefix in ("", "origin/"))
            commits = (git(top, "rev-parse", "--verify", "--quiet", "--end-of-options", name) for name in names)
            if not (commit := next(filter(None, commits), None)):
                branch = shlex.quote("{0}:refs/remotes/origin/{0}".format(ref.removeprefix("origin/")))
                raise UsageError(f'--against: no branch or commit "{ref}"; in CI, run first: git fetch origin {branch}')
            git(
                top,
                "read-tree",
                commit.decode().strip(),
                options=("-c", "core.splitIndex=false"),
                index=f"{folder}/index",
            )
            git(top, "checkout-index", "--all", f"--prefix={folder}/tree/", index=f"{folder}/index")
        except ToolError as error:
            raise UsageError(f"--against: {error}") from None
        old = Path(folder, "tree", home.relative_to(top), config.name)
        if not old.is_file():
            raise UsageError(f"--against: {ref} has no {config.name} here")
        if (home / ".env").exists():
            (old.parent / ".env").unlink(missing_ok=True)
            (old.parent / ".env").symlink_to(home / ".env")
        yield old


class Test:
    def __init__(
        self, registry: Registry, overrides: Overrides, settings: Settings, tell: Callable[[Notice], None]
    ) -> None:
        """`registry` is the working copy's, with the first of the models."""
        self._registry, self._overrides, self._settings, self._tell = registry, overrides, settings, tell
        self._budget = Budget(lambda: registry.config.limits, Amount(), StopSignal())
        self._fixtures: dict[Path | None, Fixture] = {}

    async def run(self, results: Results) -> None:
        settings, root = self._settings, self._registry.root
        async with AsyncExitStack() as stack:
            variants = [self._variant(self._registry, next(iter(settings.models), None))]
            for model in settings.models[1:]:
                variants.append(self._variant(load_registry(self._registry.path, self._overrides, model), model))
            judging = variants[0]
            folders = [root / FOLDER / RECORDINGS, *(case.recordings for case in results.cases)]
            if settings.against:
                old = stack.enter_context(_checked_out(self._registry.path, settings.against))
                variants = [self._old_variant(old, judging), dataclasses.replace(judging, name=WORKING)]
                folders.append(old_recordings := old.parent / FOLDER / RECORDINGS)
            for variant in variants:
                variant.runtime.task_slots = judging.runtime.task_slots
                await stack.enter_async_context(variant.runtime.borrowed())
            source = Source(
                library=recordings.Library(folders, Store(root)),
                budget=self._budget,
                tell=self._tell,
                reuses=not settings.live,
                pays=settings.pays,
                keeps=settings.record or not settings.live,
                needs_prices=self._overrides.needs_prices,
            )
            try:
                trials = await self._run_all(results, variants, judging, source)
                if settings.against and settings.record:
                    self._save_for_comparing(trials, results, source.library, old_recordings)
                elif settings.against and not settings.live:
                    results.lacks_recordings = any(
                        trial.take.is_unrecorded for trial, _ in trials if trial.variant is variants[-1]
                    )
            finally:
                results.paid, results.stop = self._budget.spent, str(self._budget.stop.reason or "")

    def _variant(self, registry: Registry, model: str | None) -> Variant:
        runtime = Runtime(registry.root, models={}, tools={})
        runtime.task_slots.limit = registry.config.limits.concurrency
        return Variant(model or registry.lead.model, registry, runtime, slug_of(model) if model else "")

    def _old_variant(self, config: Path, working: Variant) -> Variant:
        model = next(iter(self._settings.models), None)
        try:
            variant = self._variant(load_registry(config, self._overrides, model), model)
        except ConfigError as error:
            faults = "\n".join(f"{Path(fault.file).name}:{fault.line}: {fault.message}" for fault in error.faults)
            raise UsageError(f"--against: the config at {self._settings.against} has faults:\n{faults}") from None
        # One gateway, so that a provider's rate limit holds for both, and an embedded model is loaded once.
        variant.runtime.local.gateway = working.runtime.local.gateway
        return dataclasses.replace(variant, name=self._settings.against or "")

    def _fixture(self, case: LoadedCase) -> Fixture:
        if case.folder not in self._fixtures:
            self._fixtures[case.folder] = Fixture(case.folder, self._registry)
        return self._fixtures[case.folder]

    def _save_for_comparing(
        self, trials: list[tuple[Trial, Result]], results: Results, library: recordings.Library, at_the_ref: Path
    ) -> None:
        """Keep the ref's answers that neither side's recordings hold, as for a new case, so that CI can replay them."""
        old = [(trial, result) for trial, result in trials if trial.variant.name == self._settings.against]
        held = {key for trial, _ in trials if trial.variant.name == WORKING for key in trial.take.keys}
        for path, recording in library.everything().items():
            held.update(step.key for step in recording.steps if path.is_relative_to(at_the_ref))
        for trial, result in old:
            path = recordings.recording_path(trial.case.recordings, trial.sample.slug, f"{trial.variant.suffix}~before")
            if trial.take.keys - held:
                results.written += _save(trial, result, library, path)
            elif path.exists():
                path.unlink()
                results.removed += 1

    async def _run_all(
        self, results: Results, variants: list[Variant], judging: Variant, source: Source
    ) -> list[tuple[Trial, Result]]:
        """Of a comparison, it gives the trials that came to a verdict."""
        settings = self._settings
        plan = []
        compared: list[tuple[Trial, Result]] = []
        for variant in variants:
            results.by_variant[variant.name] = {
                case: [] for case in results.cases if _has_target(variant.registry, case)
            }
        for case in results.cases:
            fixture = self._fixture(case)
            # The variants take turns, so that a test which is cut short has still compared like with like.
            plan += [
                (case, sample, fixture, variant)
                for sample in case.samples * settings.repeat
                for variant in variants
                if case in results.by_variant[variant.name]
            ]
        results.planned = len(plan)
        waiting, scripts = iter(plan), asyncio.Semaphore(_SCRIPTS_AT_ONCE)

        async def lane() -> None:
            for case, sample, fixture, variant in waiting:
                trial = Trial(case, sample, fixture, variant, judging, source, settings.allow)
                async with AsyncExitStack() as stack:
                    if not case.subagent:
                        await stack.enter_async_context(scripts)
                    result = await trial.run()
                if result.status in ("passed", "failed"):
                    if settings.against:
                        compared.append((trial, result))
                    if settings.record and variant.name != settings.against:
                        results.written += _save(trial, result, source.library, trial.path)
                results.by_variant[variant.name][case].append(result)
                results.finished += 1

        lanes = [asyncio.create_task(lane()) for _ in range(min(len(plan), self._registry.config.limits.concurrency))]
        try:
            await asyncio.gather(*lanes)
        finally:
            for each in lanes:
                each.cancel()
            await asyncio.gather(*lanes, return_exceptions=True)
        return compared


def _has_target(registry: Registry, case: LoadedCase) -> bool:
    return case.subagent in (None, *registry.subagents) and case.workflow in (None, *registry.workflows)


def _save(trial: Trial, result: Result, library: recordings.Library, path: Path) -> bool:
    recording = trial.take.finished()
    recording.inputs, recording.built_in = trial.inputs_version(result.agents), staleness.built_in_version()
    return library.save(path, recording)


def prune_recordings(cases: list[LoadedCase], root: Path | None) -> int:
    """Remove what no case of these files uses. With the config's `root`, they are all the files that there are."""
    slugs: dict[Path, set[str]] = {folder: set() for folder in (root / FOLDER / RECORDINGS).glob("*/")} if root else {}
    for case in cases:
        slugs.setdefault(case.recordings, set()).update(sample.slug for sample in case.samples)
    return sum(recordings.prune(folder, used) for folder, used in slugs.items() if folder.is_dir())


def store_runs(failures: Iterable[Result], root: Path) -> None:
    """Store these results' runs, for `deepagent show`. Only the latest runs of tests are kept."""
    chosen = [result for result in failures if result.events][:_KEPT_RUNS]
    with suppress(StoreError), Store(root) as store:  # a read-only checkout can still be tested
        for result in chosen:
            start, *rest = result.events
            assert isinstance(start, RunStarted)
            finish = next((event for event in reversed(rest) if isinstance(event, RunFinished)), None)
            number, lock = store.create(start)
            with lock:
                store.append(number, rest, (start.title, finish.status, finish.totals) if finish else None)
            result.run = start.run
        if chosen:
            store.delete(store.runs("kind = 'test'")[_KEPT_RUNS:])
