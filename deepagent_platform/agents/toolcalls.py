"""The one path of a tool call, whether a model or a script makes it."""

from typing import Any

from deepagent_platform.agents.context import Context
from deepagent_platform.events import Read, ToolFinished, ToolStarted
from deepagent_platform.text import digest
from deepagent_platform.tools.base import Caller, Tool, ToolError

_IN_DOUBT = "the run was cut off during this call, so it may or may not have happened; check before you repeat it"


async def call_tool(context: Context, tool: Tool, args: Any, caller: Caller, room: int | None = None) -> ToolFinished:
    """Check, approve, run and record a call. A model gets at most `room` characters of its result."""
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
        output, ok = await context.traced(tool.name, args, lambda: _run(tool, args, caller))
        if effect == "read" and not caller.is_script:
            read = Read(tool.name, args, digest(output))
    except ToolError as error:
        output, ok = _failed(error, caller), False
    if room and len(output) > room:
        # The end stays, because that is where a page says how to read on, and a script what failed.
        tail = min(1500, room // 4)
        gap = f"\n[{len(output) - room:,} characters cut; ask for less at a time]\n"
        output = output[: room - tail] + gap + output[-tail:]
    context.emit(finished := ToolFinished(caller.agent, caller.call, tool.name, output, ok, effect, read))
    return finished


async def still_holds(context: Context, read: Read) -> bool:
    """Whether a look at the workspace would show the same now."""
    output, _ = await _run(context.file_tools[read.tool], read.args, Caller(""))
    return digest(output) == read.digest


async def _run(tool: Tool, args: Any, caller: Caller) -> tuple[Any, bool]:
    try:
        value = await tool.run(args, caller)
    except ToolError as error:
        return _failed(error, caller), False
    return value if caller.is_script else tool.show(value, args) or "(no output)", True


def _failed(error: ToolError, caller: Caller) -> str:
    return str(error) if caller.is_script else f"Error: {error}"
