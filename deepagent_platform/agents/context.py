"""What all parts of a run share, and the rules that hold across it: budgets and approvals."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from langchain_core.runnables import RunnableLambda

from deepagent_platform.agents.executor import Executor, LocalExecutor
from deepagent_platform.config.registry import Registry
from deepagent_platform.config.schema import FILE_TOOLS
from deepagent_platform.errors import RunStopped, ToolError
from deepagent_platform.models.budget import Budget
from deepagent_platform.models.pacing import Brake
from deepagent_platform.models.request import Amount
from deepagent_platform.store.journal import Journal
from deepagent_platform.tools.base import Caller, Tool
from deepagent_platform.tools.files import FileTools
from deepagent_platform.workspace.view import Workspace

T = TypeVar("T")


@dataclass(frozen=True)
class Approval:
    """A call that waits for a person."""

    agent: str
    call: str
    tool: str
    args: dict[str, Any]


Approver = Callable[[Approval], Awaitable[bool]]


class Context:
    def __init__(self, registry: Registry, journal: Journal, local: LocalExecutor) -> None:
        self.registry = registry
        """The live one: a reload replaces it."""
        self.journal, self.state, self.emit = journal, journal.state, journal.emit
        self.workspace = Workspace(Path(journal.state.start.workspace), lambda: self.registry, journal)
        self.file_tools = FileTools(self.workspace).by_name
        self.brake: Brake = Brake(lambda: journal.failure or self.budget.exhausted())
        totals = self.state.totals
        self.budget = Budget(lambda: self.registry.config.limits, Amount(totals.tokens, totals.cost), self.brake)
        self.local = local
        self.executor: Executor = local
        self.approver: Approver | None = None
        self.allowed: frozenset[str] = frozenset()
        self.is_traced = False
        self._asking = asyncio.Lock()

    async def tools(self, executor: Executor, registry: Registry, names: Iterable[str]) -> list[Tool]:
        found = []
        for name in names:
            found += [self.file_tools[name]] if name in FILE_TOOLS else await executor.tools(registry, name)
        return found

    async def approve(self, gates: tuple[str, ...], caller: Caller, tool: str, args: dict[str, Any]) -> None:
        """Ask a person if the config says so. Raises ToolError on a no."""
        listed = [gate for gate in gates if gate in self.registry.config.approve]
        if not listed or self.allowed.intersection(gates):
            return
        if self.approver is None:
            reason = f'"{tool}" needs approval, and nobody is here to ask; resume in a terminal, or allow it'
            raise self.brake.pull(RunStopped(reason, f"--allow {listed[0]}"))
        with caller.clock.paused():
            async with self._asking:
                self.brake.check()
                if not await self.approver(Approval(caller.agent, caller.call, tool, args)):
                    raise ToolError(f"the person declined this call of {tool}")

    async def traced(self, name: str, args: Any, work: Callable[[], Awaitable[T]]) -> T:
        """Make `work` a span of its own, when LangSmith or a caller's callbacks are listening."""
        if not self.is_traced:
            return await work()

        async def span(_: Any) -> T:
            return await work()

        return await RunnableLambda[Any, T](span, name=name).ainvoke(args)


async def together(works: Iterable[Awaitable[object]]) -> None:
    """Let all finish, so that none loses paid work to another's error; then raise the first error."""
    for outcome in await asyncio.gather(*works, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
