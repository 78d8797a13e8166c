"""`deepagent test --watch`: tells which cases a save touches."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from pathlib import Path

import watchfiles

from deepagent_platform.config.faults import ConfigError
from deepagent_platform.config.loader import Loader
from deepagent_platform.config.registry import Registry
from deepagent_platform.config.watch import Watcher
from deepagent_platform.evals.cases import RECORDINGS, LoadedCase
from deepagent_platform.evals.recorder import tool_code
from deepagent_platform.evals.scratch import Fixture
from deepagent_platform.evals.staleness import inputs_version
from deepagent_platform.evals.testing import Results
from deepagent_platform.events import LEAD
from deepagent_platform.store.database import STORE_FOLDER
from deepagent_platform.util.text import digest


class Versions:
    """What each case rested on when it last ran."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, str], tuple[set[str], str]] = {}

    def note(self, results: Results, registry: Registry) -> None:
        for case in results.cases:
            own = [result for by_case in results.by_variant.values() for result in by_case.get(case, ())]
            agents = {case.subagent or (LEAD if not case.workflow else "")}.union(*(result.agents for result in own))
            self._known[case.place.path, case.spec.name] = (agents, _version(case, agents, registry))

    def is_touched(self, case: LoadedCase, registry: Registry) -> bool:
        agents, version = self._known.get((case.place.path, case.spec.name), (set(), ""))
        return version != _version(case, agents, registry)


def _version(case: LoadedCase, agents: set[str], registry: Registry) -> str:
    fixture = Fixture(case.folder, registry)
    inputs = [inputs_version(case, each, fixture.version(each.spec), agents, registry) for each in case.samples]
    tools = [tool_code(name, registry) for name in registry.config.tools] if _has_own_tools(agents, registry) else []
    return digest([inputs, tools, [sample.spec.model_dump() for sample in case.samples], case.subagent, case.workflow])


def _has_own_tools(agents: set[str], registry: Registry) -> bool:
    used = [registry.subagents.get(name, registry.lead) for name in agents]
    return any(not registry.is_built_in(tool) for agent in used for tool in agent.tools)


def watched_paths(cases: Iterable[LoadedCase]) -> set[Path]:
    paths = set()
    for case in cases:
        home = case.place.path.parent
        paths |= {home, case.folder or home, (home / (case.spec.dataset or "")).resolve()}
    return paths


async def saves(loader: Loader, paths: set[Path]) -> AsyncGenerator[None, None]:
    """Yields once at the start, and then after each save of the config or below the paths."""
    saved = asyncio.Event()

    def matters(_: watchfiles.Change, path: str) -> bool:
        return not {RECORDINGS, STORE_FOLDER, ".git"} & set(Path(path).parts[-4:])

    async def watch_cases() -> None:
        async for _ in watchfiles.awatch(*filter(Path.exists, paths), watch_filter=matters, step=20):
            saved.set()

    with suppress(ConfigError):
        loader.load()
    watcher, watching = Watcher(loader, lambda _: saved.set()), asyncio.create_task(watch_cases())
    try:
        while True:
            saved.clear()
            yield
            await saved.wait()
    finally:
        watching.cancel()
        await asyncio.gather(watching, return_exceptions=True)
        watcher.close()
