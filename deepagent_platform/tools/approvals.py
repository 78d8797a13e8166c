"""Asks a person before a call, where the config says so."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from deepagent_platform.config.registry import CurrentRegistry
from deepagent_platform.errors import RunStopped, ToolError
from deepagent_platform.tools.base import Caller
from deepagent_platform.util.timing import StopSignal


@dataclass(frozen=True)
class Approval:
    """A call that waits for a person."""

    agent: str
    call: str
    tool: str
    args: dict[str, Any]


@dataclass(frozen=True)
class Declined:
    """A no, with what the agent is told of its reason."""

    reason: str


Approver = Callable[[Approval], Awaitable[bool | Literal["always"] | Declined]]
"""Gives "always" to allow the tool for the rest of the session."""


class NobodyToAsk(Exception):
    """An approver raises this to stop the run, as if there were none."""


class Approvals:
    def __init__(
        self, registry: CurrentRegistry, stop: StopSignal, approver: Approver | None, allowed: Iterable[str]
    ) -> None:
        self._registry, self._stop, self._approver = registry, stop, approver
        self.allowed = frozenset(allowed)
        self.unasked: list[Approval] = []
        """The calls that stopped the run, because nobody was there to ask."""
        self._always: set[str] = set()
        self._asking = asyncio.Lock()

    async def require(self, gates: tuple[str, ...], caller: Caller, tool: str, args: dict[str, Any]) -> None:
        """`gates` are the names under `approve` that cover the call. Raises ToolError on a no."""
        listed = [gate for gate in gates if gate in self._registry().config.approve]
        if not listed or self.allowed.intersection(gates):
            return
        approval = Approval(caller.agent, caller.call, tool, args)
        try:
            with caller.clock.paused():
                verdict = await self._ask(approval)
        except NobodyToAsk:
            self.unasked.append(approval)
            reason = f'"{tool}" needs approval, and nobody is here to ask; resume in a terminal, or allow it'
            raise self._stop.set(RunStopped(reason, f"--allow {listed[0]}")) from None
        if verdict is not True:
            why = f", and said: {verdict.reason}" if isinstance(verdict, Declined) and verdict.reason else ""
            raise ToolError(f"the person declined this call of {tool}{why}")

    async def _ask(self, approval: Approval) -> bool | Declined:
        if self._approver is None:
            raise NobodyToAsk
        async with self._asking:
            if approval.tool in self._always:
                return True
            if not self.unasked:
                self._stop.check()
            answer = await self._approver(approval)
        if answer == "always":
            self._always.add(approval.tool)
        return answer if isinstance(answer, Declined) else bool(answer)
