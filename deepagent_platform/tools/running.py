"""Runs one call of a tool, here or on a worker, so that nothing that it does can break or hang the run."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec

from deepagent_platform.errors import DeepAgentError, ToolError, describe
from deepagent_platform.events import Event
from deepagent_platform.tools.base import Args, Caller, Tool
from deepagent_platform.util.text import to_json
from deepagent_platform.util.timing import time_limit
from deepagent_platform.workspace.private_keys import hide_keys


async def run_tool(tool: Tool, args: Args, caller: Caller, seconds: float, emit: Callable[[Event], None]) -> Any:
    """The call's value. Raises ToolError for whatever goes wrong with it, and DeepAgentError for what ends more."""
    if not tool.is_timed:
        return await _guarded(tool, args, caller)
    try:
        async with time_limit(seconds, tool.name, emit):
            return await _guarded(tool, args, caller)
    except TimeoutError:
        doubt = ", so it may or may not have happened" if tool.effect == "external" else ""
        raise ToolError(f"{tool.name} gave no answer within limits.tool_seconds ({seconds:g} s){doubt}") from None


async def _guarded(tool: Tool, args: Args, caller: Caller) -> Any:
    try:
        value = await tool.run(args, caller)
        # The file tools hide keys as they read. Other tools can read any file, in any way.
        return _without_keys(value) if tool.effect == "external" else value
    except DeepAgentError:
        raise
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise ToolError(f"{tool.name} was cancelled from within") from None
    except ToolError as error:
        raise ToolError(hide_keys(str(error))) from None
    except (Exception, SystemExit) as error:
        if tool.effect == "resumable":
            raise  # it is the platform's own work, such as a script with its tasks and the caller's callbacks
        raise ToolError(hide_keys(describe(error))) from error


def _without_keys(value: Any) -> Any:
    if isinstance(value, str):
        return hide_keys(value)
    if isinstance(value, dict | list):
        # As JSON, so that a key is also found where it is a list of lines, or the fields of an object.
        text = to_json(value)
        hidden = hide_keys(text)
        return value if hidden is text else msgspec.json.decode(hidden)
    return value
