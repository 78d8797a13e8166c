"""What all the runs of a team borrow: the gateway, the tools and their servers, task slots and the store writer."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deepagent_platform.executors.local import LocalExecutor
from deepagent_platform.models.interface import WrapModels
from deepagent_platform.sandbox.command import Shell
from deepagent_platform.store.writer import StoreWriter
from deepagent_platform.tools.toolbox import OwnTools
from deepagent_platform.util.slots import Slots

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel


class Runtime:
    """Runs may be on any threads and event loops. Connections belong to a loop, and close with its last borrower."""

    def __init__(
        self,
        root: Path,
        models: "Mapping[str, BaseChatModel]",
        tools: Mapping[str, Any],
        wrap_models: WrapModels | None = None,
    ) -> None:
        self.local = LocalExecutor(models, tools)
        self.writer = StoreWriter(root)
        self.task_slots = Slots(1)
        self.wrap_models: WrapModels = wrap_models or (lambda models: models)
        self.wrap_tools: Callable[[OwnTools], OwnTools] = lambda tools: tools
        self.wrap_shell: Callable[[Callable[[], Shell]], Shell] = lambda open_shell: open_shell()
        self._borrowers: Counter[asyncio.AbstractEventLoop] = Counter()

    @asynccontextmanager
    async def borrowed(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        self._borrowers[loop] += 1
        try:
            yield
        finally:
            self._borrowers[loop] -= 1
            if not self._borrowers[loop]:
                del self._borrowers[loop]
                await asyncio.gather(self.local.aclose(), self.writer.disconnect())
