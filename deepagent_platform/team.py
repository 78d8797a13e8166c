"""The library's entry point. The command line and the editor server stand on it too."""

import asyncio
import importlib
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from deepagent_platform.config.loader import Loader, Overrides
from deepagent_platform.config.registry import Registry, changes
from deepagent_platform.config.schema import RESERVED_TOOLS
from deepagent_platform.config.shape import merge
from deepagent_platform.errors import StoreError, UsageError, require
from deepagent_platform.events import Event, Notice, RunStarted
from deepagent_platform.interpreter.process import Process
from deepagent_platform.outcome import Outcome
from deepagent_platform.store.database import RunInfo, Store
from deepagent_platform.store.journal import Journal
from deepagent_platform.text import one_line

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langgraph.graph.state import CompiledStateGraph

    from deepagent_platform.agents.context import Approver
    from deepagent_platform.agents.session import Session

Kind = Literal["run", "chat", "workflow"]
_GIVEN = "given"


class RunOptions(TypedDict, total=False):
    on_event: Callable[[Event], None]
    """Called, on the event loop, with each event."""
    approver: "Approver | None"
    """Asked before each call of a tool under `approve`. Without one, such a call stops the run."""
    allow: Iterable[str]
    """Tools under `approve` that need not ask in this run."""
    cache: bool
    """Answer tasks from earlier runs where nothing that they read has changed."""
    watch: bool
    """Reload the config when its files change."""
    stream_text: bool
    """Emit the lead's words as they arrive."""
    retry_failed: bool
    """On a resume, also try again the tasks that failed for a lasting cause."""


@dataclass(frozen=True)
class Team:
    """A config, ready to run. Get one from `load`."""

    path: Path
    overrides: Overrides = field(default_factory=Overrides)
    workspace: Path | None = None
    models: "Mapping[str, BaseChatModel]" = field(default_factory=dict)
    tools: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def _loader(self) -> Loader:
        return Loader(self.path, replace(self.overrides, extra_models=(*self.models,), extra_tools=(*self.tools,)))

    @cached_property
    def registry(self) -> Registry:
        return self._loader.load()

    def store(self) -> Store:
        return Store(self._loader.path.parent)

    def run(self, prompt: str, **options: Unpack[RunOptions]) -> Outcome:
        """Give the lead a prompt. Like all calls that run something, it raises Unfinished unless the run is done."""
        return asyncio.run(self.arun(prompt, **options))

    async def arun(self, prompt: str, **options: Unpack[RunOptions]) -> Outcome:
        async with self.session("run", **options) as session:
            return (await session.ask(prompt)).check()

    def workflow(self, name: str, args: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]) -> Outcome:
        """Run a saved workflow, with no lead."""
        return asyncio.run(self.aworkflow(name, args, **options))

    async def aworkflow(
        self, name: str, args: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Outcome:
        self.registry.workflow(name).bind(args or {})
        async with self.session("workflow", title=name, **options) as session:
            return (await session.workflow(name, {**(args or {})})).check()

    def resume(self, run: str | None = None, **options: Unpack[RunOptions]) -> Outcome:
        """Go on with a stored run; by default the latest that is not done."""
        return asyncio.run(self.aresume(run, **options))

    async def aresume(self, run: str | None = None, **options: Unpack[RunOptions]) -> Outcome:
        team, stored = self.reopened(run, unfinished=True)
        async with team.session(stored, **options) as session:
            return (await session.resume()).check()

    async def stream(self, prompt: str, **options: Unpack[RunOptions]) -> AsyncIterator[Event]:
        """The events of a run as they happen. Leaving the loop early interrupts the run."""
        queue: asyncio.Queue[Event | None] = asyncio.Queue()
        options["on_event"] = queue.put_nowait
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
        """The lead as a LangGraph graph, from `messages` and `todos` to `messages`, `todos` and `files`."""
        from deepagent_platform.graph import lead_graph

        return lead_graph(self, options)

    def reopened(
        self, run: str | None, *, kind: Kind | None = None, unfinished: bool = False
    ) -> "tuple[Team, RunInfo]":
        """A stored run, and this team with that run's options under its own."""
        with self.store() as store:
            stored = store.find(run, kind=kind, unfinished=unfinished)
            start = store.last_start(stored.number)
        settings, variables = merge(start.options["settings"], self.overrides.settings), start.options["vars"]
        overrides = replace(self.overrides, settings=settings, vars={**variables, **self.overrides.vars})
        return replace(self, overrides=overrides, workspace=self.workspace or Path(start.workspace)), stored

    @asynccontextmanager
    async def session(
        self,
        run: Kind | RunInfo = "chat",
        *,
        title: str = "",
        presentation: Mapping[str, Any] | None = None,
        process: Process | None = None,
        **options: Unpack[RunOptions],
    ) -> "AsyncIterator[Session]":
        """Open a new or stored run, for as many prompts as you like."""
        registry = self.registry
        workspace = self._checked_workspace()
        async with AsyncExitStack() as stack:
            if not (registry.config.interpreter or getattr(run, "kind", run) == "workflow"):
                if process:
                    process.end()
                process = None
            elif process is None:
                process = Process()  # first, so that it starts while the slow import below loads
            if process:
                stack.callback(process.end)
            importlib.import_module("deepagent_platform.agents.session")
            store = stack.enter_context(self.store())
            stored = {
                "settings": self.overrides.settings,
                "vars": self.overrides.vars,
                "cache": options.get("cache", False),
                "presentation": presentation or {},
            }
            start = RunStarted(
                store.new_id(),
                "run" if isinstance(run, RunInfo) else run,
                one_line(title, 200),
                workspace,
                stored,
                registry.digests,
            )
            journal = Journal(store, run if isinstance(run, RunInfo) else start)
            stack.callback(_close, journal)
            journal.listeners += filter(None, [options.get("on_event")])
            _announce(journal, start, is_new=not isinstance(run, RunInfo))
            session = await self._assemble(journal, process, options)
            stack.push_async_callback(session.aclose)
            if options.get("watch"):
                from deepagent_platform.config.watch import Watcher

                stack.callback(Watcher(self._loader, session.reloaded).close)
            yield session

    def _checked_workspace(self) -> str:
        """Also finds unset variables, before anything is stored or spent."""
        registry = self.registry
        if registry.temporal() is None:
            for name in registry.config.models:
                registry.model(name)
            for name in registry.config.tools:
                registry.tool(name)
        workspace = os.path.realpath(self.workspace or ".")
        if not os.path.isdir(workspace):
            raise UsageError(f"the workspace {self.workspace} is not a folder")
        return workspace

    async def _assemble(self, journal: Journal, process: Process | None, options: RunOptions) -> "Session":
        from deepagent_platform.agents.context import Context
        from deepagent_platform.agents.executor import LocalExecutor
        from deepagent_platform.agents.session import Session

        registry = self.registry
        for warning in registry.warnings:
            journal.emit(Notice(str(warning), "warning"))
        context = Context(registry, journal, LocalExecutor(journal.emit, self.models, self.tools))
        context.approver, context.allowed = options.get("approver"), frozenset(options.get("allow", ()))
        if temporal := registry.temporal():
            require("temporalio", "temporal")
            from deepagent_platform.distributed.executor import TemporalExecutor

            context.executor = TemporalExecutor(context, temporal)
        else:
            used = {name for agent in (registry.lead, *registry.subagents.values()) for name in agent.tools}
            for name in used.intersection(registry.config.tools):
                if registry.config.tools[name].python:
                    await context.local.tools(registry, name)
        return Session(
            context,
            process,
            cache=journal.state.start.options["cache"],
            retry_failed=options.get("retry_failed", False),
            streams=options.get("stream_text", False),
        )


def _announce(journal: Journal, start: RunStarted, *, is_new: bool) -> None:
    if is_new:
        for listener in journal.listeners:
            listener(start)
        return
    before = journal.state.start
    options = before.options | {key: value for key, value in start.options.items() if value}
    journal.emit(
        RunStarted(before.run, before.kind, before.title, start.workspace, options, start.config, resumed=True)
    )
    if changed := changes(before.config, start.config):
        journal.emit(Notice(f"the config is not as it was ({changed}); finished work is kept"))


def _close(journal: Journal) -> None:
    # The outcome has already told of a store that cannot be written.
    with suppress(StoreError):
        journal.close()
        if not (journal.state.lead.entries or journal.state.scripts):
            journal.store.delete([journal.store.find(journal.id)])


def load(
    path: str | os.PathLike[str] = "agents.yaml",
    *,
    workspace: str | os.PathLike[str] | None = None,
    model: "str | BaseChatModel | None" = None,
    models: "Mapping[str, BaseChatModel] | None" = None,
    tools: Iterable[Any] | Mapping[str, Any] = (),
    vars: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Team:
    """Load and check a config. Raises ConfigError with all its faults.

    `model` replaces the lead's, and `models` and `tools` (functions or LangChain tools) add to the config's by name.
    `settings` is laid over agents.yaml, as in `{"limits": {"max_cost": 2}}`.
    """
    chats, laid = {**(models or {})}, {**(settings or {})}
    if model is not None:
        laid["model"] = model if isinstance(model, str) else _GIVEN
        chats |= {} if isinstance(model, str) else {_GIVEN: model}
    named = (
        tools
        if isinstance(tools, Mapping)
        else {getattr(tool, "name", None) or getattr(tool, "__name__", "tool"): tool for tool in tools}
    )
    for name in set(named).intersection(RESERVED_TOOLS):
        raise UsageError(f'the tool name "{name}" is built in; rename it')
    team = Team(
        Path(path).absolute(),
        Overrides(laid, vars or {}),
        Path(workspace).absolute() if workspace else None,
        chats,
        named,
    )
    team.registry  # noqa: B018
    return team
