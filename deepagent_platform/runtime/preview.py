"""What an agent would be sent, found without calling a model or running a user's tool."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from deepagent_platform.config.registry import Registry
from deepagent_platform.config.schema import ExecutorConfig
from deepagent_platform.events import SUBMIT, Event, RunStarted
from deepagent_platform.runtime.run import Run
from deepagent_platform.runtime.shared import Runtime
from deepagent_platform.store.journal import Journal
from deepagent_platform.tools.base import Args, Caller, Tool
from deepagent_platform.tools.custom import CustomTools


@dataclass(frozen=True)
class Preview:
    model: str
    tools: list[str]
    system_prompt: str


async def _never(_: Args, __: Caller) -> None:
    raise AssertionError("a preview calls no tool")


class _NamesOnly(CustomTools):
    async def resolve(self, registry: Registry, name: str, emit: Callable[[Event], None]) -> list[Tool]:
        return [Tool(name, "", {}, _never)]


async def preview(registry: Registry, name: str, workspace: Path) -> Preview:
    """`name` is a subagent's, or "lead". The code that builds it for a run builds it here."""
    registry = replace(registry, config=registry.config.model_copy(update={"executor": ExecutorConfig()}))
    with tempfile.TemporaryDirectory() as scratch:
        runtime = Runtime(Path(scratch), models={}, tools={})
        runtime.local.tools = _NamesOnly({})
        async with runtime.borrowed():
            start = RunStarted("preview", "run", title="", workspace=str(workspace), options={}, config={})
            journal = await Journal.open(runtime.writer, start)
            run, definition = Run(runtime, journal, lambda: registry, {}), registry.subagents.get(name)
            setup = await (run.dispatcher.setup(registry, definition) if definition else run.lead_setup())
            await journal.close()
    tools = [*setup.tools, SUBMIT] if definition and definition.response_schema else [*setup.tools]
    return Preview(setup.profile.label, tools, setup.system)
