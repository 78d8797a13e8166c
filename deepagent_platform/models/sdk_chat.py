"""What our LangChain chat models on the providers' SDKs share.

They send plain JSON through the SDK's `post`, which skips its per-call type transforms: those cost more CPU
than all the rest of a task.
"""

import urllib.request
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import cached_property
from types import ModuleType
from typing import Any, ClassVar
from urllib.parse import urlsplit

import msgspec
from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field, SecretStr

from deepagent_platform.events import Usage
from deepagent_platform.threads import run_sync

Json = dict[str, Any]
OnText = Callable[[str], Awaitable[None]]
_CONNECT_SECONDS = 10
_HARMLESS_HEADERS = ("accept", "content-type", "user-agent", "anthropic-version")


_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError, msgspec.DecodeError)


class BrokenReply(Exception):
    """The server answered 200, but not with a whole reply."""

    def __init__(self, message: str, body: Any = None) -> None:
        super().__init__(message)
        self.body = body
        self.usage: Usage | None = None
        """What the server says that it used all the same."""
        self.billing: Json = {}


class OwnChat(BaseChatModel):
    """A chat model of ours. It takes `tools` in OpenAI's format as a keyword."""

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    async def aclose(self) -> None:
        """Release connections."""

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        async def once() -> ChatResult:
            try:
                return await self._agenerate(messages, stop, None, **kwargs)
            finally:
                await self.aclose()

        return run_sync(once())


class SdkChat(OwnChat):
    model: str
    base_url: str
    api_key: SecretStr | None = None
    params: Json = Field(default_factory=dict)
    is_private: bool = False
    """The address comes from the config, so nothing that the SDK found in the environment may go to it."""

    cap_key: str = "max_tokens"
    """What the server calls the limit on a reply."""

    sdk: ClassVar[ModuleType]
    path: ClassVar[str]

    @abstractmethod
    def connect(self, **options: Any) -> Any: ...

    @abstractmethod
    def key_header(self, key: str | None) -> Json: ...

    @abstractmethod
    def request(self, messages: list[BaseMessage], tools: Sequence[Json], stream: bool) -> Json: ...

    @abstractmethod
    def reply(self, body: Json) -> AIMessage: ...

    @abstractmethod
    def usage(self, body: Json) -> tuple[Usage, Json]:
        """A reply's tokens, and what else bears on its price."""

    @abstractmethod
    async def assemble(self, chunks: AsyncIterator[Json], on_text: OnText) -> Json:
        """Make a stream into the body that the server would have sent without one."""

    @cached_property
    def _connection(self) -> tuple[Any, Json]:
        url = urlsplit(self.base_url)
        proxy = None if urllib.request.proxy_bypass(url.netloc) else urllib.request.getproxies().get(url.scheme)
        limits = type(self.sdk.DEFAULT_CONNECTION_LIMITS)(max_connections=10_000, keepalive_expiry=4)
        http = self.sdk.DefaultAioHttpClient(limits=limits, proxy=proxy, follow_redirects=False)
        key = self.api_key.get_secret_value() if self.api_key else None
        timeout = self.sdk.Timeout(None, connect=_CONNECT_SECONDS)  # the gateway limits the whole request
        client = self.connect(
            api_key=key or "none", base_url=self.base_url, http_client=http, max_retries=0, timeout=timeout
        )
        unwanted = [name for name in client.default_headers if name.lower() not in _HARMLESS_HEADERS]
        headers = dict.fromkeys(unwanted if self.is_private else (), self.sdk.omit) | self.key_header(key)
        return client, {"headers": headers | self.params.get("extra_headers", {})}

    @cached_property
    def _body_params(self) -> Json:
        params = {key: value for key, value in self.params.items() if key not in ("extra_headers", "extra_body")}
        return {"model": self.model, **params, **self.params.get("extra_body", {})}

    async def aclose(self) -> None:
        if connection := self.__dict__.pop("_connection", None):
            await connection[0].close()

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        *,
        tools: Sequence[Json] = (),
        stream: bool = False,
        **kwargs: Any,
    ) -> ChatResult:
        client, options = self._connection
        content = msgspec.json.encode(self.request(messages, tools, stream) | self._body_params | kwargs)
        try:
            if stream and run_manager:
                chunks = await client.post(
                    self.path,
                    cast_to=object,
                    content=content,
                    options=options,
                    stream=True,
                    stream_cls=self.sdk.AsyncStream[object],
                )
                async with chunks:
                    body = await self.assemble(chunks, run_manager.on_llm_new_token)
            else:
                body = msgspec.json.decode(
                    await client.post(self.path, cast_to=bytes, content=content, options=options)
                )
            usage, billing = self.usage(body)
        except _MALFORMED as error:
            raise _malformed(error) from error
        try:
            message = self._checked_reply(body)
        except BrokenReply as broken:
            broken.usage, broken.billing = usage if usage.input or usage.output else None, billing
            raise
        message.response_metadata["billing"] = billing
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _checked_reply(self, body: Json) -> AIMessage:
        if body.get("error"):
            raise BrokenReply(f"the server reported {body['error']}", body)
        try:
            return self.reply(body)
        except _MALFORMED as error:
            raise _malformed(error) from error


def _malformed(error: Exception) -> BrokenReply:
    return BrokenReply(f"the reply is not in the provider's format ({type(error).__name__}: {error})")


def with_call_ids(parts: list[Json], kind: str, key: str, message: BaseMessage) -> list[Json]:
    """A reply's native parts, with the ids that its calls have now: unusable ones were replaced.

    Calls past the limit for one reply were dropped, and so are their parts.
    """
    ids = [call["id"] for call in getattr(message, "tool_calls", ())]
    if sorted(ids) == sorted(str(part[key]) for part in parts if part["type"] == kind):
        return list(parts)
    return [part | {key: ids.pop(0)} if part["type"] == kind else part for part in parts if ids or part["type"] != kind]


def ai_message(
    text: str, calls: Sequence[tuple[Any, Any, Any]], usage: Usage, finish: str | None, native: Json
) -> AIMessage:
    """Build a reply from (id, name, arguments) calls, whose arguments are JSON text or already an object."""
    valid, invalid = [], []
    for call_id, name, arguments in calls:
        call = {"id": str(call_id or ""), "name": str(name or "")}
        try:
            parsed = msgspec.json.decode(arguments or "{}") if isinstance(arguments, str) else arguments or {}
            valid.append(call | {"args": msgspec.convert(parsed, Json)})
        except (msgspec.MsgspecError, RecursionError) as error:
            invalid.append(call | {"args": str(arguments), "error": str(error)})
    return AIMessage(
        text,
        tool_calls=valid,
        invalid_tool_calls=invalid,
        additional_kwargs=native,
        response_metadata={"finish_reason": finish},
        usage_metadata={
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
            "input_token_details": {"cache_read": usage.cache_read, "cache_creation": usage.cache_write},
        },
    )
