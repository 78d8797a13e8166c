"""Model calls and the user's tools in this process. A worker is this too, behind Temporal."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from deepagent_platform.models.gateway import Gateway
from deepagent_platform.tools.custom import CustomTools

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel


class LocalExecutor:
    """The loop around these steps always runs in the caller, so limits, approvals and the cache exist once."""

    def __init__(self, models: "Mapping[str, BaseChatModel]", tools: Mapping[str, Any]) -> None:
        self.gateway = Gateway(models)
        self.tools = CustomTools(tools)

    async def aclose(self) -> None:
        """Close the connections and servers of this event loop."""
        await asyncio.gather(self.tools.aclose(), self.gateway.aclose())
