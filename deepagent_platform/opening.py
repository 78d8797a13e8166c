"""Opens a run: its interpreter, its journal, its executor and the session on top."""

import importlib
import os
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from deepagent_platform.config.registry import Registry, changes
from deepagent_platform.errors import StoreError, UsageError, require
from deepagent_platform.events import LEAD, Notice, Replied, RunStarted, Usage
from deepagent_platform.interpreter.process import Process
from deepagent_platform.models.request import Amount
from deepagent_platform.store.database import RunInfo, Store
from deepagent_platform.store.journal import Journal
from deepagent_platform.text import one_line

if TYPE_CHECKING:
    from deepagent_platform.agents.context import Context
    from deepagent_platform.agents.session import Session
    from deepagent_platform.team import RunOptions, Team

Kind = Literal["run", "chat", "workflow"]
_MAY_HOLD_SECRETS = ("models", "tools", "executor")


async def open_session(
    stack: AsyncExitStack,
    team: "Team",
    run: Kind | RunInfo,
    title: str,
    presentation: Mapping[str, Any],
    process: Process | None,
    options: "RunOptions",
) -> "Session":
    """All that it opens is closed with `stack`."""
    registry = team.registry
    _check_variables(registry)
    workspace = os.path.realpath(team.workspace or ".")
    if not os.path.isdir(workspace):
        raise UsageError(f"the workspace {team.workspace} is not a folder")
    if registry.config.interpreter or getattr(run, "kind", run) == "workflow":
        process = process or Process()
        stack.callback(process.end)
    elif process:
        process.end()
        process = None
    # The slow import comes after the interpreter's start, which it hides, and before a run is on record.
    importlib.import_module("deepagent_platform.agents.session")
    kept = {
        "settings": {key: value for key, value in team.overrides.settings.items() if key not in _MAY_HOLD_SECRETS},
        "vars": team.overrides.vars,
        "cache": options.get("cache", False),
        "presentation": presentation,
    }
    store = stack.enter_context(team.store())
    if isinstance(run, RunInfo):
        journal = Journal(store, run)
    else:
        journal = Journal(
            store,
            RunStarted(
                Store.new_id(), run, one_line(title, 200), workspace, kept, registry.digests, home=_home(registry)
            ),
        )
    stack.push(lambda _, error, __: _close(journal, is_misuse=isinstance(error, UsageError)))
    journal.listeners += filter(None, [options.get("on_event")])
    if isinstance(run, RunInfo):
        _take_up(journal, registry, workspace, kept)
    else:
        for listener in journal.listeners:
            listener(journal.state.start)
    return await _assemble(stack, team, journal, process, options)


def _home(registry: Registry) -> str:
    return os.path.realpath(registry.root)


def _check_variables(registry: Registry) -> None:
    """Find unset ones before anything is spent. With workers, most entries are theirs to fill in."""
    if registry.temporal() is None:
        for name in registry.config.models:
            registry.model(name)
        for name in registry.config.tools:
            registry.tool(name)


def _take_up(journal: Journal, registry: Registry, workspace: str, given: Mapping[str, Any]) -> None:
    before = journal.state.start
    options = before.options | {key: value for key, value in given.items() if value}
    report = Path(options["presentation"].get("output") or "/")
    if report.is_relative_to(before.workspace):
        moved = Path(workspace, report.relative_to(before.workspace))
        options["presentation"] = {**options["presentation"], "output": str(moved)}
    journal.emit(
        RunStarted(
            before.run,
            before.kind,
            before.title,
            workspace,
            options,
            registry.digests,
            resumed=True,
            home=_home(registry),
        )
    )
    if workspace != before.workspace:
        journal.emit(Notice(f"the workspace is now {workspace}; it was {before.workspace}"))
    if changed := changes(before.config, registry.digests):
        journal.emit(Notice(f"the config is not as it was ({changed}); finished work is kept"))


async def _assemble(
    stack: AsyncExitStack, team: "Team", journal: Journal, process: Process | None, options: "RunOptions"
) -> "Session":
    from deepagent_platform.agents.context import Context
    from deepagent_platform.agents.executor import LocalExecutor
    from deepagent_platform.agents.limits import require_prices
    from deepagent_platform.agents.reloading import Reloader
    from deepagent_platform.agents.session import Session

    registry = team.registry
    for warning in registry.warnings:
        journal.emit(Notice(str(warning), "warning"))
    context = Context(registry, journal, LocalExecutor(journal.emit, team.models, team.tools))
    context.approver, context.allowed = options.get("approver"), frozenset(options.get("allow", ()))
    if temporal := registry.temporal():
        require("temporalio", "temporal")
        from deepagent_platform.distributed.executor import TemporalExecutor

        context.executor = TemporalExecutor(context, temporal)
    else:
        _count_lost_requests(context)
        # A Python tool that cannot be imported should not be found out halfway through a paid run.
        used = {name for agent in (registry.lead, *registry.subagents.values()) for name in agent.tools}
        for name, source in registry.config.tools.items():
            if source.python and name in used:
                await context.local.tools(registry, name)
    session = Session(
        context,
        process,
        cache=journal.state.start.options["cache"],
        retry_failed=options.get("retry_failed", False),
        streams=options.get("stream_text", False),
    )
    stack.push_async_callback(session.aclose)
    # A run that printed a higher --max-cost as the way on is not turned away for following that advice.
    was_advised = "--max-cost" in (journal.state.last_stop.resume_flags if journal.state.last_stop else "")
    if team.overrides.needs_prices and not was_advised:
        await require_prices(context, has_lead=journal.state.start.kind != "workflow")
    if options.get("watch"):
        from deepagent_platform.config.watch import Watcher

        stack.callback(Watcher(team.loader, Reloader(context).take).close)
    return session


def _count_lost_requests(context: "Context") -> None:
    """A killed process leaves requests that the provider may still bill. Workers' requests are not lost with it."""
    journal, budget = context.journal, context.budget
    tokens, cost = journal.noted_spending()
    if (lost := Amount(tokens, cost) - budget.spent).tokens > 0:
        usage = Usage(lost.tokens, 0)
        journal.emit(Replied(LEAD, "", "", [], usage, lost.cost if lost.cost > 0 else None, "aside", estimated=True))
        budget.spent += lost.at_least(Amount())
    budget.on_change = lambda amount: journal.note_spending(amount.tokens, amount.cost)


def _close(journal: Journal, *, is_misuse: bool) -> None:
    """A run that did nothing is not kept: `deepagent resume` would take it for the one to go on with."""
    state = journal.state
    has_worked = state.tasks or state.totals.tokens or any(talk.has_effects for talk in state.talks.values())
    # The outcome has already told of a store that cannot be written.
    with suppress(StoreError):
        journal.close()
        if not (state.lead.entries or state.scripts) or (is_misuse and not has_worked and not state.start.resumed):
            journal.store.delete([journal.store.find(journal.id)])
