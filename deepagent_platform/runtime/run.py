"""Puts one run together from its parts. Each part is given only what it needs."""

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from deepagent_platform.agents.builder import AgentBuilder
from deepagent_platform.agents.capabilities.base import Capability
from deepagent_platform.agents.client import ModelClient
from deepagent_platform.agents.setup import AgentSetup
from deepagent_platform.config.registry import CurrentRegistry
from deepagent_platform.errors import require
from deepagent_platform.interpreter.process import Process
from deepagent_platform.models.budget import Budget
from deepagent_platform.models.interface import ModelHealth
from deepagent_platform.models.prefixes import SharedPrefixes
from deepagent_platform.models.quote import Amount
from deepagent_platform.runtime.options import RunOptions
from deepagent_platform.runtime.shared import Runtime
from deepagent_platform.sandbox.command import Shell
from deepagent_platform.scripts.api import ScriptApi
from deepagent_platform.scripts.capabilities import evaluation, saved_workflows
from deepagent_platform.scripts.history import Scripts
from deepagent_platform.store.journal import Journal
from deepagent_platform.tasks.cache import TaskCache
from deepagent_platform.tasks.delegation import Delegation
from deepagent_platform.tasks.dispatch import Dispatcher
from deepagent_platform.tasks.landing import Landing
from deepagent_platform.tasks.seats import Seats
from deepagent_platform.tools.approvals import Approvals
from deepagent_platform.tools.base import Tool
from deepagent_platform.tools.calls import ToolCalls
from deepagent_platform.tools.commands import Commands
from deepagent_platform.tools.files import FileTools
from deepagent_platform.tools.toolbox import Toolbox
from deepagent_platform.util.timing import StopSignal
from deepagent_platform.workspace.view import Workspace

if TYPE_CHECKING:
    from deepagent_platform.models.batches.queue import BatchQueue

_ALL_AT_ONCE = 50_000


class Run:
    """The parts of an open run, for its session to drive. None of them knows this object."""

    def __init__(
        self,
        runtime: Runtime,
        journal: Journal,
        registry: CurrentRegistry,
        options: RunOptions,
        process: Process | None = None,
    ) -> None:
        self.journal, self.registry = journal, registry
        self._to_close = ExitStack()
        start, totals = journal.state.start, journal.state.totals
        self.stop: StopSignal = StopSignal(lambda: journal.failure or self.budget.exhausted())
        self.budget = Budget(lambda: registry().config.limits, Amount(totals.tokens, totals.cost), self.stop)
        self.health = ModelHealth()
        self.workspace = Workspace(start.workspace, registry, journal)
        self.approvals = Approvals(registry, self.stop, options.get("approver"), options.get("allow", ()))
        file_tools = FileTools(self.workspace).by_name
        self.calls = ToolCalls(journal, registry, self.approvals, self.stop, self.workspace, file_tools)
        self._shell: Shell | None = None
        self.commands = Commands(journal, registry, self.workspace, self.stop, lambda: runtime.wrap_shell(self.sandbox))

        self.lead_builder = AgentBuilder(
            journal=journal,
            workspace=self.workspace,
            models=ModelClient(
                runtime.wrap_models(SharedPrefixes(runtime.local.gateway)), self.budget, self.health, journal.emit
            ),
            toolbox=Toolbox(
                file_tools | {"execute": self.commands.execute}, runtime.wrap_tools(runtime.local.tools), journal.emit
            ),
            calls=self.calls,
        )
        concurrency = registry().config.limits.concurrency
        seats = Seats(concurrency, runtime.task_slots, self.stop)
        self.task_builder = self._on_workers(runtime) if registry().temporal() else self.lead_builder
        self.batches: BatchQueue | None = None
        if start.options.get("batch"):
            self._use_batches(runtime, seats, may_send_twice=options.get("retry_failed", False))
        self.dispatcher = Dispatcher(
            journal=journal,
            registry=registry,
            builder=self.task_builder,
            approvals=self.approvals,
            stop=self.stop,
            cache=TaskCache(journal, self.calls, uses_earlier_runs=start.options.get("cache", False)),
            landing=Landing(journal, self.workspace, self.commands),
            seats=seats,
            concurrency=_ALL_AT_ONCE if self.batches else concurrency,
            retry_failed=options.get("retry_failed", False),
        )
        self.script_api = ScriptApi(journal, registry, self.workspace, self.lead_builder.toolbox, self.dispatcher)
        self.scripts = Scripts(self.script_api, self.calls, process)

    def sandbox(self) -> Shell:
        """Where its commands run: here, or on workers."""
        if self._shell is None:
            from deepagent_platform.sandbox.local import Sandbox

            self._shell = sandbox = Sandbox(self.workspace.root, self.registry)
            self._to_close.callback(sandbox.close)
        return self._shell

    def _on_workers(self, runtime: Runtime) -> AgentBuilder:
        require("temporalio", "temporal")
        from deepagent_platform.executors.temporal.executor import TemporalExecutor

        workers = TemporalExecutor(self.journal, self.registry, self.stop)
        self._to_close.callback(workers.close)
        self._shell = workers
        local = self.lead_builder
        return replace(
            local,
            models=replace(local.models, models=runtime.wrap_models(SharedPrefixes(workers))),
            toolbox=replace(local.toolbox, own_tools=workers),
        )

    def _use_batches(self, runtime: Runtime, seats: Seats, *, may_send_twice: bool) -> None:
        from deepagent_platform.models.batches.queue import BatchQueue, billed_in

        self.batches = BatchQueue(runtime.local.gateway, self.journal, seats.vacated, may_send_twice=may_send_twice)
        self._to_close.callback(self.batches.close)
        self.budget.spent += billed_in([batch.outcomes for batch in self.journal.state.batches.values()])
        models = replace(self.task_builder.models, models=runtime.wrap_models(self.batches))
        self.task_builder = replace(self.task_builder, models=models)

    async def lead_setup(self) -> AgentSetup:
        registry = self.registry()

        def leading(listed: list[Tool]) -> list[Capability]:
            capabilities = []
            if registry.config.interpreter:
                capabilities.append(evaluation(self.scripts, registry, listed))
            if registry.scripts_delegate:
                capabilities.append(saved_workflows(self.scripts, registry))
            if registry.subagents:
                capabilities.append(Delegation(self.dispatcher))
            return capabilities

        return await self.lead_builder.setup(registry, registry.lead, leading)

    def close(self) -> None:
        self.scripts.close()
        self.dispatcher.forget_setups()
        self._to_close.close()
