"""A user's Python functions and LangChain tools."""

import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import secrets
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools import Tool as SimpleTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from deepagent_platform.errors import ToolError, describe
from deepagent_platform.tools.base import Args, Caller, Tool, is_too_deep
from deepagent_platform.util.threads import in_thread


class Modules:
    """Imports from beside one config under a package name of its own, so that two configs share no module."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._package = f"deepagent_tools_{secrets.token_hex(4)}"
        self.stamps: dict[str, float] = {}

    def load(self, reference: str) -> Any:
        name, _, attribute = reference.partition(":")
        module = self._import(name)
        if module.__file__:
            self.stamps.setdefault(module.__file__, Path(module.__file__).stat().st_mtime)
        return getattr(module, attribute)

    def _import(self, name: str) -> ModuleType:
        importlib.invalidate_caches()
        if importlib.machinery.PathFinder.find_spec(name.partition(".")[0], [str(self._root)]) is None:
            return importlib.import_module(name)
        if self._package not in sys.modules:
            spec = importlib.machinery.ModuleSpec(self._package, None, is_package=True)
            spec.submodule_search_locations = [str(self._root)]
            sys.modules[self._package] = importlib.util.module_from_spec(spec)
            # Last, so that the module can import its neighbours and none of them can shadow a library.
            sys.path += {str(self._root)}.difference(sys.path)
        return importlib.import_module(f"{self._package}.{name}")


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if isinstance(value, BaseModel) else str(value)


def _without_exit(function: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """LangChain runs it as an asyncio task, in which `sys.exit` would end the whole event loop."""

    @functools.wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return await function(*args, **kwargs)
        except SystemExit as error:
            raise RuntimeError(repr(error)) from error

    return call


async def _invoke(tool: BaseTool, args: Args) -> Any:
    """A sync call gets a thread of its own, which `ainvoke` would not give it."""
    if isinstance(tool, StructuredTool | SimpleTool):
        return await (tool.ainvoke(args) if tool.coroutine else in_thread(tool.invoke, args))
    try:
        return await in_thread(tool.invoke, args)
    except NotImplementedError:  # a class of the user's that is only async
        return await tool.ainvoke(args)


def adapt(name: str, source: Any) -> Tool:
    """Make a tool of a function, sync or async, or of a LangChain tool."""
    if isinstance(source, BaseTool):
        tool = source
    else:
        kind = "coroutine" if inspect.iscoroutinefunction(source) else "func"
        tool = StructuredTool.from_function(name=name, description=inspect.getdoc(source) or name, **{kind: source})
    if isinstance(tool, StructuredTool | SimpleTool) and tool.coroutine:
        tool = tool.model_copy(update={"coroutine": _without_exit(tool.coroutine)})

    async def run(args: Args, _: Caller) -> Any:
        try:
            value = msgspec.json.decode(msgspec.json.encode(await _invoke(tool, args), enc_hook=_plain))
        except Exception as error:  # the user's code, which may raise our own kinds too
            raise ToolError(describe(error)) from error
        if is_too_deep(value):
            raise ToolError("its result is nested too deeply to keep")
        return value

    return Tool(name, tool.description, convert_to_openai_tool(tool)["function"]["parameters"], run, effect="external")
