"""Where Gemini's LangChain model needs more than the adapter gives any other."""

import base64
from typing import Any

from google.genai import types
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable

from deepagent_platform.models.providers.base import NO_GEMINI_SIGNATURE
from deepagent_platform.models.providers.langchain_adapter import LangChainProvider
from deepagent_platform.models.request import Request

# The SDK takes bytes, and writes them out as these words again.
_UNSIGNED = base64.urlsafe_b64decode(NO_GEMINI_SIGNATURE)


class Gemini(LangChainProvider):
    def defaults(self) -> dict[str, Any]:
        # LangChain would send 0.7 to a name such as gemini-flash-latest, whose version it cannot tell.
        return super().defaults() | {"temperature": None}

    def with_tools(self, chat: BaseChatModel, request: Request) -> Runnable[Any, Any]:
        """`bind_tools` would turn a free-form object into a string, and fail on an enum of numbers."""
        functions = [
            types.FunctionDeclaration(
                name=function["name"],
                description=function.get("description"),
                parameters_json_schema=function["parameters"],
            )
            for function in (tool["function"] for tool in request.tools)
        ]
        forced = {"tool_choice": "any"} if request.must_call else {}
        return chat.bind(tools=[types.Tool(function_declarations=functions)], **forced)

    def streaming(self, chat: BaseChatModel) -> tuple[BaseChatModel, dict[str, Any]]:
        """It hands an option `stream` on to the SDK, which refuses it."""
        return chat.model_copy(update={"streaming": True}), {}

    def messages(self, request: Request) -> list[BaseMessage]:
        messages = super().messages(request)
        for message in messages:
            if isinstance(message, AIMessage) and message.tool_calls:
                # A signature of the call's own, if it has one, takes the place of this.
                stand_in = {"type": "function_call_signature", "signature": _UNSIGNED, "index": 0}
                text = [{"type": "text", "text": message.content}] if message.content else []
                message.content = [stand_in, *(text if isinstance(message.content, str) else message.content)]
        return messages
