"""The library's entry point. The command line and the editor server stand on it too."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from deepagent_platform.config.loader import Loader, Overrides
from deepagent_platform.config.registry import Registry
from deepagent_platform.config.schema import RESERVED_TOOLS
from deepagent_platform.config.shape import merge
from deepagent_platform.errors import UsageError
from deepagent_platform.events import Event
from deepagent_platform.interpreter.process import Process
from deepagent_platform.opening import Kind, open_session
from deepagent_platform.outcome import Outcome
from deepagent_platform.store.database import RunInfo, Store
from deepagent_platform.threads import run_sync
from deepagent_platform.workspace.location import workspace_now

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langgraph.graph.state import CompiledStateGraph

    from deepagent_platform.agents.context import Approver
    from deepagent_platform.agents.session import Session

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
    def loader(self) -> Loader:
        return Loader(self.path, replace(self.overrides, extra_models=(*self.models,), extra_tools=(*self.tools,)))

    @cached_property
    def registry(self) -> Registry:
        return self.loader.load()

    def store(self) -> Store:
        return Store(self.loader.path.parent)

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
        self.registry.workflow(name).bind(args or {})
        async with self.session("workflow", title=name, **options) as session:
            return (await session.workflow(name, {**(args or {})})).check()

    def resume(self, run: str | None = None, **options: Unpack[RunOptions]) -> Outcome:
        """Go on with a stored run; by default the latest that is not done."""
        return run_sync(self.aresume(run, **options))

    async def aresume(self, run: str | None = None, **options: Unpack[RunOptions]) -> Outcome:
        team, stored = self.reopened(run, unfinished=True)
        async with team.session(stored, **options) as session:
            return (await session.resume(is_named=run is not None)).check()

    async def stream(self, prompt: str, **options: Unpack[RunOptions]) -> AsyncIterator[Event]:
        """The events of a run as they happen. Leaving the loop early interrupts the run."""
        queue: asyncio.Queue[Event | None] = asyncio.Queue()
        listeners: list[Callable[[Event], None]] = [*filter(None, [options.get("on_event")]), queue.put_nowait]

        def tell(event: Event) -> None:
            for listener in listeners:
                listener(event)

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
        workspace = self.workspace or workspace_now(start, self.loader.path.parent)
        return replace(self, overrides=overrides, workspace=workspace), stored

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
        async with AsyncExitStack() as stack:
            yield await open_session(stack, self, run, title, presentation or {}, process, options)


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
