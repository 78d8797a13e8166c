"""Opens a run: its journal, its parts and the session on top."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from deepagent_platform.config.grants import granted_entries
from deepagent_platform.config.registry import Registry, changes
from deepagent_platform.config.schema import Config
from deepagent_platform.errors import StoreError, UsageError
from deepagent_platform.events import LEAD, Notice, Replied, RunStarted, Usage
from deepagent_platform.interpreter.process import Process
from deepagent_platform.models.interface import Scope
from deepagent_platform.models.providers.connect import import_sdk
from deepagent_platform.models.quote import Amount
from deepagent_platform.runtime.applying import require_checks
from deepagent_platform.runtime.limits import require_prices
from deepagent_platform.runtime.live_config import LiveConfig, RunConfig
from deepagent_platform.runtime.options import RunKind, RunOptions
from deepagent_platform.runtime.run import Run
from deepagent_platform.runtime.session import Session
from deepagent_platform.runtime.shared import Runtime
from deepagent_platform.store.database import RunInfo, Store
from deepagent_platform.store.journal import Journal
from deepagent_platform.util.text import one_line

_MAY_HOLD_SECRETS = ("models", "tools", "executor")


@dataclass(frozen=True)
class Opening:
    """Which run to open, and how."""

    run: RunKind | RunInfo
    workspace: Path | None
    options: RunOptions
    title: str = ""
    presentation: Mapping[str, Any] = field(default_factory=dict)
    """How the command shows the answer. It is stored, so that a resume shows it the same way."""
    process: Process | None = None
    """An interpreter that was started ahead."""
    warning: str | None = None


@asynccontextmanager
async def open_session(runtime: Runtime, config: LiveConfig, opening: Opening) -> AsyncIterator[Session]:
    options = opening.options
    async with AsyncExitStack() as stack:
        if opening.process:
            stack.callback(opening.process.end)
        faults = config.refresh() if options.get("watch") else None
        registry = config.registry
        _check_variables(registry)
        start = _start_event(config, opening)
        await stack.enter_async_context(runtime.borrowed())
        runtime.task_slots.limit = registry.config.limits.concurrency

        journal = await Journal.open(runtime.writer, opening.run if isinstance(opening.run, RunInfo) else start)
        stack.push_async_exit(lambda _, error, __: _close(journal, is_misuse=isinstance(error, UsageError)))
        if on_event := options.get("on_event"):
            journal.listeners.append(on_event)
        if isinstance(opening.run, RunInfo):
            _take_up(journal, start)
        elif on_event:
            on_event(journal.state.start)
        for warning in filter(None, [opening.warning, *registry.warnings]):
            journal.emit(Notice(str(warning), "warning"))

        run_config = RunConfig(registry, runtime.local.tools, journal.emit)
        if faults:
            run_config.take(faults)
        run = Run(runtime, journal, run_config.current, options, opening.process)
        stack.callback(run.close)
        await _prepare(run, runtime, needs_prices=config.loader.overrides.needs_prices)
        if options.get("watch"):
            stack.enter_context(config.watching(run_config.take))
        yield Session(run, streams=options.get("stream_text", False))


def _check_variables(registry: Registry) -> None:
    """Find unset ones before anything is spent. With workers, most entries are theirs to fill in."""
    if registry.temporal() is None:
        for name in registry.config.models:
            registry.model(name)
        for name in granted_entries([registry.lead, *registry.subagents.values()]).intersection(registry.config.tools):
            registry.tool(name)


def _start_event(config: LiveConfig, opening: Opening) -> RunStarted:
    workspace, overrides = os.path.realpath(opening.workspace or "."), config.loader.overrides
    if not os.path.isdir(workspace):
        raise UsageError(f"the workspace {opening.workspace} is not a folder")
    kept = {
        "settings": {key: value for key, value in overrides.settings.items() if key not in _MAY_HOLD_SECRETS},
        "vars": overrides.vars,
        "cache": opening.options.get("cache", False),
        "batch": opening.options.get("batch", False),
        "checks": list(opening.options.get("checks", ())),
        "presentation": opening.presentation,
    }
    return RunStarted(
        run=Store.new_id(),
        kind="run" if isinstance(opening.run, RunInfo) else opening.run,
        title=one_line(opening.title, 200),
        workspace=workspace,
        options=kept,
        config=config.registry.digests,
        home=os.path.realpath(config.registry.root),
    )


def _take_up(journal: Journal, now: RunStarted) -> None:
    """Start a stored run again: it keeps its name and its options, under those that are given now."""
    before = journal.state.start
    options = before.options | {key: value for key, value in now.options.items() if value}
    report = Path(options["presentation"].get("output") or "/")
    if options["presentation"].get("output") and report.is_relative_to(before.workspace):
        moved = Path(now.workspace, report.relative_to(before.workspace))
        options["presentation"] = {**options["presentation"], "output": str(moved)}
    journal.emit(replace(now, run=before.run, kind=before.kind, title=before.title, options=options, resumed=True))
    if now.workspace != before.workspace:
        journal.emit(Notice(f"the workspace is now {now.workspace}; it was {before.workspace}"))
    # Settings that the person has just typed are no news to them.
    typed = [key for key, value in options["settings"].items() if value != before.options["settings"].get(key)]
    if "model" in typed and before.kind == "chat":
        return
    if not before.config.keys() >= now.config.keys() & Config.model_fields.keys():
        journal.emit(
            Notice("an earlier release began this run, so changes to the config cannot be told; finished work is kept")
        )
    elif changed := changes(
        before.config | ({"limits": now.config["limits"]} if "limits" in typed else {}), now.config
    ):
        journal.emit(Notice(f"the config is not as it was ({changed}); finished work is kept"))


async def _prepare(run: Run, runtime: Runtime, *, needs_prices: bool) -> None:
    registry, state = run.registry(), run.journal.state
    has_lead = state.start.kind != "workflow"
    if registry.temporal() is None:
        _count_lost_requests(run)
        # A Python tool that cannot be imported should not be found out halfway through a paid run.
        used = {name for agent in (registry.lead, *registry.subagents.values()) for name in agent.tools}
        for name, source in registry.config.tools.items():
            if source.python and name in used:
                await runtime.local.tools.resolve(registry, name, run.journal.emit)
    # A run that printed a higher --max-cost as the way on is not turned away for following that advice.
    was_advised = state.last_stop and "--max-cost" in state.last_stop.resume_flags.split()
    if needs_prices and not was_advised:
        await require_prices(run, has_lead=has_lead)
    if run.batches and has_lead:
        # A workflow finds this out at its first task, but the lead has been paid by then.
        for model in {agent.model for agent in registry.subagents.values()}:
            await run.batches.lane(model, Scope(registry, run.budget, run.health, run.journal.emit))
    if registry.config.workspace.write:
        run.dispatcher.landing.recover()
    if checks := state.start.options.get("checks"):
        require_checks(checks, registry)
        await run.commands.prepare()
    await run.dispatcher.cache.open()
    if not has_lead and registry.temporal() is None:
        run.scripts.start_interpreter()
        # Until the interpreter is up, there is nothing else to do.
        for model in {agent.model for agent in registry.subagents.values()}:
            import_sdk(runtime.local.gateway.entry(model, registry))


def _count_lost_requests(run: Run) -> None:
    """A killed process leaves requests that the provider may still bill. Workers' requests are not lost with it."""
    journal, budget = run.journal, run.budget
    lost = (Amount(*journal.noted_spending()) - budget.spent).at_least(Amount())
    if lost.tokens:
        usage, cost = Usage(input=lost.tokens), lost.cost or None
        journal.emit(Replied(LEAD, model="", text="", calls=[], usage=usage, cost=cost, stop="aside", estimated=True))
        budget.spent += lost
    budget.on_change = lambda amount: journal.note_spending(amount.tokens, amount.cost)


async def _close(journal: Journal, *, is_misuse: bool) -> None:
    """A run that did nothing is not kept: `deepagent resume` would take it for the one to go on with."""
    state = journal.state
    has_worked = state.tasks or state.totals.tokens or any(each.has_effects for each in state.conversations.values())
    is_empty = not (state.lead.entries or state.scripts)
    # The outcome has already told of a store that cannot be written.
    with suppress(StoreError):
        await journal.close(delete=is_empty or (is_misuse and not has_worked and not state.start.resumed))
