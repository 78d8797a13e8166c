"""The one path of a tool call, whether a model or a script makes it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from deepagent_platform.config.registry import CurrentRegistry
from deepagent_platform.config.schema import WEB_FETCH
from deepagent_platform.errors import ToolError
from deepagent_platform.events import Effect, Read, ToolFinished, ToolStarted
from deepagent_platform.store.journal import Journal
from deepagent_platform.tools.approvals import Approvals
from deepagent_platform.tools.base import Args, Caller, Tool
from deepagent_platform.tools.images import has_images, separated
from deepagent_platform.tools.running import run_tool
from deepagent_platform.tools.skills import skill_tool
from deepagent_platform.util.text import digest, some
from deepagent_platform.util.threads import in_thread
from deepagent_platform.util.timing import StopSignal
from deepagent_platform.util.tracing import span
from deepagent_platform.workspace.view import Workspace

_IN_DOUBT = "the run was cut off during this call, so it may or may not have happened; check before you repeat it"


class ResultSpace:
    """The bytes that the results of one reply's calls may take, each and together."""

    def __init__(self, each: int, together: int, calls: int) -> None:
        self._each, self._together, self._open = each, together, calls
        self._left = together
        # Half is kept back in equal shares, so that the last results to come are not left with nothing.
        self._share = together // (2 * calls)

    def fit(self, output: str) -> str:
        self._open -= 1
        room = min(self._each, self._left - self._open * self._share)
        data = output.encode()
        self._left -= min(room, len(data))
        if len(data) <= room:
            return output
        advice = "ask for less at a time"
        if room < self._each:
            advice = f"the results of one reply may take {self._together:,} bytes together, so make fewer calls at once"
        # The end stays, because that is where a page says how to read on, and a script what failed.
        tail = min(1500, room // 4)
        head, end = data[: room - tail], data[len(data) - tail :]
        gap = f"\n[{len(data) - room:,} bytes cut; {advice}]\n"
        return head.decode(errors="ignore") + gap + end.decode(errors="ignore")


@dataclass(frozen=True)
class ToolCalls:
    journal: Journal
    registry: CurrentRegistry
    approvals: Approvals
    stop: StopSignal
    workspace: Workspace
    file_tools: dict[str, Tool]

    async def call(self, tool: Tool, args: Any, caller: Caller, space: ResultSpace | None = None) -> ToolFinished:
        """Check, approve, run and record a call. A model's result is cut to fit `space`."""
        effect = tool.effect
        is_task = caller.agent in self.journal.state.tasks
        if effect == "write" and self.registry().config.workspace.write and not is_task:
            effect = "external"
        read = None
        images: list[str] = []
        try:
            args = tool.checked(args)
            if caller.call not in self.journal.state.conversations[caller.agent].started:
                await self._start(tool, args, caller, effect)
            elif effect == "external" and not tool.reattaches:
                raise ToolError(_IN_DOUBT)
            output, ok = await span(tool.name, args, lambda: self.output_of(tool, args, caller, images))
            if effect == "read" and self._can_be_repeated(tool, caller):
                read = Read(tool.name, args, digest(output))
        except ToolError as error:
            output, ok = _failed(error, caller), False
        if space:
            output = space.fit(output)
        sees_the_disk = tool.effect == "external" and tool.name != WEB_FETCH
        if sees_the_disk and not caller.is_script and (note := self.unseen_changes(caller.agent)):
            output = f"{output}\n[{note}]"
        finished = ToolFinished(
            caller.agent, caller.call, tool.name, output, ok=ok, effect=effect, read=read, images=images
        )
        self.journal.emit(finished)
        return finished

    def _can_be_repeated(self, tool: Tool, caller: Caller) -> bool:
        """Whether a look says anything of the workspace later. One at a task's own changes would never hold again."""
        layer = self.journal.state.files.of_tasks.get(caller.agent)
        return not (layer and layer.changes) and not (caller.is_script and tool.name == "read_file")

    def unseen_changes(self, agent: str) -> str | None:
        """What an agent must know of a Python or MCP tool's result, while the disk lacks changes that it sees."""
        if paths := list(self.workspace.of(agent).changes()):
            return f"Python and MCP tools see the disk, so they did not see the pending changes to {some(paths, 5)}"
        return None

    async def _start(self, tool: Tool, args: Args, caller: Caller, effect: Effect) -> None:
        await self.approvals.require((tool.name,) if tool.gates is None else tool.gates, caller, tool.name, args)
        if effect in ("external", "resumable"):
            self.stop.check()
            self.journal.emit(ToolStarted(caller.agent, caller.call, tool.name, args))
            with caller.clock.paused():
                await self.journal.commit()

    async def output_of(
        self, tool: Tool, args: Any, caller: Caller, images: list[str] | None = None
    ) -> tuple[Any, bool]:
        """What a call gives, and whether it succeeded; `images` gains its own. Nothing is asked or recorded."""
        try:
            value = await run_tool(tool, args, caller, self.registry().config.limits.tool_seconds, self.journal.emit)
        except ToolError as error:
            return _failed(error, caller), False
        if caller.is_script:
            return value, True
        if not has_images(value):
            return tool.show(value, args) or "(no output)", True
        text, own = await in_thread(separated, value)
        if images is not None:
            images += own
        return text, True

    async def still_hold(self, reads: Iterable[Read]) -> bool:
        """Whether a model's looks at the workspace would all show the same now."""
        for read in reads:
            tool = self.file_tools.get(read.tool) or skill_tool([*self.registry().skills.values()])
            output, _ = await self.output_of(tool, read.args, Caller(""))
            if digest(output) != read.digest:
                return False
        return True


def _failed(error: ToolError, caller: Caller) -> str:
    return str(error) if caller.is_script else f"Error: {error}"
