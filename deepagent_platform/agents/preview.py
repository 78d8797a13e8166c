"""What an agent would be sent, found without calling a model or running a user's tool."""

import tempfile
from pathlib import Path

from deepagent_platform.agents.context import Context
from deepagent_platform.agents.dispatch import Dispatcher
from deepagent_platform.agents.executor import LocalExecutor
from deepagent_platform.agents.lead import lead_kit
from deepagent_platform.agents.scripts import Scripts
from deepagent_platform.config.registry import Registry
from deepagent_platform.events import SUBMIT, RunStarted
from deepagent_platform.store.database import Store
from deepagent_platform.store.journal import Journal
from deepagent_platform.tools.base import Args, Caller, Tool


async def _never(_: Args, __: Caller) -> None:
    raise AssertionError("a preview calls no tool")


class _NamesOnly(LocalExecutor):
    async def tools(self, registry: Registry, name: str) -> list[Tool]:
        return [Tool(name, "", {}, _never)]


async def preview(registry: Registry, name: str) -> tuple[str, list[str], str]:
    """The model, the tools' names and the system prompt, from the code that builds them for a run."""
    with tempfile.TemporaryDirectory() as scratch, Store(Path(scratch)) as store:
        journal = Journal(store, RunStarted("preview", "run", "", scratch, {}, {}))
        context = Context(registry, journal, _NamesOnly(journal.emit, {}, {}))
        dispatcher = Dispatcher(context, cache=False, retry_failed=False)
        if definition := registry.subagents.get(name):
            kit = await dispatcher.kit(registry, definition)
        else:
            kit = await lead_kit(context, dispatcher, Scripts(context, dispatcher, None))
        journal.close()
    return kit.profile.label, [*kit.tools, *[SUBMIT] * bool(definition and definition.response_schema)], kit.system
