"""The library's entry point. The command line and the editor server stand on it too."""

import asyncio
import copy
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, Unpack

from deepagent_platform.config.loader import Loader, Overrides
from deepagent_platform.config.registry import Registry
from deepagent_platform.config.schema import RESERVED_TOOLS
from deepagent_platform.config.shape import merge
from deepagent_platform.errors import UsageError
from deepagent_platform.events import Event, RunStarted
from deepagent_platform.interpreter.process import Process
from deepagent_platform.models.interface import WrapModels
from deepagent_platform.runtime.live_config import LiveConfig
from deepagent_platform.runtime.opening import Opening, open_session
from deepagent_platform.runtime.options import RunKind, RunOptions
from deepagent_platform.runtime.outcome import Outcome
from deepagent_platform.runtime.session import Session
from deepagent_platform.runtime.shared import Runtime
from deepagent_platform.store.database import RunInfo, Store
from deepagent_platform.util.text import count, one_line
from deepagent_platform.util.threads import in_thread, run_sync
from deepagent_platform.workspace.location import workspace_now

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langgraph.graph.state import CompiledStateGraph

_GIVEN = "given"


class Team:
    """A config, ready to run. Get one from `load`. All its runs share its limits, models, tools and servers."""

    def __init__(
        self,
        path: Path,
        overrides: Overrides,
        workspace: Path | None = None,
        *,
        models: "Mapping[str, BaseChatModel] | None" = None,
        tools: Mapping[str, Any] | None = None,
        wrap_models: WrapModels | None = None,
    ) -> None:
        models, tools = models or {}, tools or {}
        loader = Loader(path, replace(overrides, extra_models=(*models,), extra_tools=(*tools,)))
        self.workspace, self.root = workspace, loader.path.parent
        self._config = LiveConfig(loader)
        self._runtime = Runtime(self.root, models, tools, wrap_models)
        self._held = AsyncExitStack()

    async def __aenter__(self) -> Self:
        """Keep connections and MCP servers open from one run to the next."""
        await self._held.enter_async_context(self._runtime.borrowed())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._held.aclose()

    @property
    def registry(self) -> Registry:
        return self._config.registry

    def reloaded(self) -> Registry:
        """The config as it is on disk now, or the last good one. It needs a running event loop."""
        self._config.refresh()
        return self.registry

    def store(self) -> Store:
        return Store(self.root)

    def run(self, prompt: str, **options: Unpack[RunOptions]) -> Outcome:
        """Give the lead a prompt. Like all calls that run something, it raises Unfinished unless the run is done."""
        return run_sync(self.arun(prompt, **options))

    async def arun(self, prompt: str, **options: Unpack[RunOptions]) -> Outcome:
        async with self.session("run", **options) as session:
            return (await session.ask(prompt)).check()

    def workflow(self, name: str, args: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]) -> Outcome:
        """Run a saved workflow, with no lead."""
        return run_sync(self.aworkflow(name, args, **options))

    async def aworkflow(
        self, name: str, args: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Outcome:
        async with self.session("workflow", title=name, **options) as session:
            session.journal.title = one_line(session.registry.workflow(name).title(args or {}), 200)
            return (await session.workflow(name, dict(args or {}))).check()

    def resume(self, run: str | None = None, **options: Unpack[RunOptions]) -> Outcome:
        """Go on with a stored run; by default the latest that is not done."""
        return run_sync(self.aresume(run, **options))

    async def aresume(self, run: str | None = None, **options: Unpack[RunOptions]) -> Outcome:
        async with self._stored_session(run, options) as session:
            return (await session.resume()).check()

    async def stream(self, prompt: str, **options: Unpack[RunOptions]) -> AsyncIterator[Event]:
        """The events of a run as they happen. Leaving the loop early interrupts the run."""
        queue: asyncio.Queue[Event | None] = asyncio.Queue()
        on_event = options.get("on_event")

        def tell(event: Event) -> None:
            if on_event:
                on_event(event)
            queue.put_nowait(event)

        options["on_event"] = tell
        work = asyncio.create_task(self.arun(prompt, **options))
        work.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while event := await queue.get():
                yield event
            work.result()
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    def graph(self, **options: Unpack[RunOptions]) -> "CompiledStateGraph[Any, Any, Any, Any]":
        """The lead as a LangGraph graph, with `messages`, `todos` and `files` in its state."""
        from deepagent_platform.runtime.graph import lead_graph

        def open_run(run: str | None, options: RunOptions) -> AbstractAsyncContextManager[Session]:
            return self._stored_session(run, options) if run else self.session("run", **options)

        return lead_graph(open_run, options)

    def session(
        self,
        run: RunKind | RunInfo = "chat",
        *,
        title: str = "",
        presentation: Mapping[str, Any] | None = None,
        process: Process | None = None,
        warning: str | None = None,
        **options: Unpack[RunOptions],
    ) -> AbstractAsyncContextManager[Session]:
        """Open a new or stored run, for as many prompts as you like."""
        opening = Opening(
            run, self.workspace, options, title=title, presentation=presentation or {}, process=process, warning=warning
        )
        return open_session(self._runtime, self._config, opening)

    def reopened(self, run: str | None, *, kind: RunKind | None = None, unfinished: bool = False) -> "Reopened":
        """A stored run, and this team with that run's options under its own. It blocks."""
        with self.store() as store:
            stored = store.find(run, kind=kind, unfinished=unfinished)
            if stored.kind == "test":
                raise UsageError(f'run {stored.id} was a test, whose workspace is gone; "deepagent show" opens it')
            start = store.last_start(stored.number)
            newer = store.runs("updated > ? AND kind != 'test'", stored.updated) if unfinished and not run else []
        warning = None
        if newer:
            passed = f"{count(len(newer), 'newer run')} passed over as done"
            warning = f'resuming {stored.id} ("{one_line(stored.title, 60)}"); {passed}'
        return Reopened(self._with_options_of(start), stored, warning)

    def _with_options_of(self, start: RunStarted) -> "Team":
        own = self._config.loader.overrides
        settings, variables = merge(start.options["settings"], own.settings), {**start.options["vars"], **own.vars}
        team = copy.copy(self)
        team.workspace = self.workspace or workspace_now(start, self.root)
        if (settings, variables) != (own.settings, own.vars):
            team._config = LiveConfig(Loader(self._config.loader.path, replace(own, settings=settings, vars=variables)))
        return team

    @asynccontextmanager
    async def _stored_session(self, run: str | None, options: RunOptions) -> AsyncIterator[Session]:
        team, stored, warning = await in_thread(lambda: self.reopened(run, unfinished=True))
        async with team.session(stored, warning=warning, **options) as session:
            yield session


class Reopened(NamedTuple):
    team: Team
    run: RunInfo
    warning: str | None
    """For the person, if they named no run and this is not the latest."""


def load(
    path: str | os.PathLike[str] = "agents.yaml",
    *,
    workspace: str | os.PathLike[str] | None = None,
    model: "str | BaseChatModel | None" = None,
    models: "Mapping[str, BaseChatModel] | None" = None,
    tools: Iterable[Any] | Mapping[str, Any] = (),
    vars: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    wrap_models: WrapModels | None = None,
) -> Team:
    """Load and check a config. Raises ConfigError with all its faults.

    `model` replaces the lead's, and `models` and `tools` (functions or LangChain tools) add to the config's by name.
    `settings` is laid over agents.yaml, as in `{"limits": {"max_cost": 2}}`. `wrap_models` is given the `Models`
    that a run would use, and returns those to use instead.
    """
    models, settings = dict(models or {}), dict(settings or {})
    if isinstance(model, str):
        settings["model"] = model
    elif model is not None:
        settings["model"], models[_GIVEN] = _GIVEN, model
    if not isinstance(tools, Mapping):
        tools = {getattr(tool, "name", None) or getattr(tool, "__name__", "tool"): tool for tool in tools}
    for name in set(tools).intersection(RESERVED_TOOLS):
        raise UsageError(f'the tool name "{name}" is built in; rename it')
    team = Team(
        Path(path).absolute(),
        Overrides(settings, vars or {}),
        Path(workspace).absolute() if workspace else None,
        models=models,
        tools=tools,
        wrap_models=wrap_models,
    )
    team.registry  # noqa: B018
    return team
