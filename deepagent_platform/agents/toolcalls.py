"""The one path of a tool call, whether a model or a script makes it."""

from typing import Any

from deepagent_platform.agents.context import Context
from deepagent_platform.errors import ToolError
from deepagent_platform.events import Read, ToolFinished, ToolStarted
from deepagent_platform.text import digest
from deepagent_platform.tools.base import Caller, Tool
from deepagent_platform.tools.running import run_tool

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


async def call_tool(
    context: Context, tool: Tool, args: Any, caller: Caller, space: ResultSpace | None = None
) -> ToolFinished:
    """Check, approve, run and record a call. A model's result is cut to fit `space`."""
    effect = tool.effect
    if effect == "write" and context.registry.config.workspace.write:
        effect = "external"
    read = None
    try:
        args = tool.checked(args)
        if caller.call not in context.state.talks[caller.agent].started:
            await context.approve((tool.name,) if tool.gates is None else tool.gates, caller, tool.name, args)
            if effect in ("external", "resumable"):
                context.brake.check()
                context.emit(ToolStarted(caller.agent, caller.call, tool.name, args))
                await context.journal.commit()
        elif effect == "external" and not tool.reattaches:
            raise ToolError(_IN_DOUBT)
        output, ok = await context.traced(tool.name, args, lambda: output_of(context, tool, args, caller))
        if effect == "read" and not (caller.is_script and tool.name == "read_file"):
            read = Read(tool.name, args, digest(output))
    except ToolError as error:
        output, ok = _failed(error, caller), False
    if space:
        output = space.fit(output)
    context.emit(finished := ToolFinished(caller.agent, caller.call, tool.name, output, ok, effect, read))
    return finished


async def still_holds(context: Context, read: Read) -> bool:
    """Whether a model's look at the workspace would show the same now."""
    output, _ = await output_of(context, context.file_tools[read.tool], read.args, Caller(""))
    return digest(output) == read.digest


async def output_of(context: Context, tool: Tool, args: Any, caller: Caller) -> tuple[Any, bool]:
    """What a call gives its caller, and whether it succeeded. Nothing is asked or recorded."""
    try:
        value = await run_tool(tool, args, caller, context.registry.config.limits.tool_seconds, context.emit)
    except ToolError as error:
        return _failed(error, caller), False
    return value if caller.is_script else tool.show(value, args) or "(no output)", True


def _failed(error: ToolError, caller: Caller) -> str:
    return str(error) if caller.is_script else f"Error: {error}"
