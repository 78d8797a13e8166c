"""What the providers on the official SDKs share.

They send plain JSON through the SDK's `post`, which skips its per-call type transforms: those cost more CPU
than all the rest of a task.
"""

import urllib.request
from abc import abstractmethod
from collections.abc import AsyncIterator
from types import ModuleType
from typing import Any, ClassVar
from urllib.parse import urlsplit

import msgspec

from deepagent_platform.events import Usage
from deepagent_platform.models.catalog import ADDRESSES, ModelEntry, request_params
from deepagent_platform.models.providers.base import BrokenReply, Completion, Json, OnText, Provider
from deepagent_platform.models.request import Request

_CONNECT_SECONDS = 10
_HARMLESS_HEADERS = ("accept", "content-type", "user-agent", "anthropic-version")
_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError, msgspec.DecodeError)


class SdkProvider(Provider):
    sdk: ClassVar[ModuleType]
    path: ClassVar[str]
    cap_key = "max_tokens"
    """What the server calls the limit on a reply."""

    def __init__(self, model: ModelEntry) -> None:
        self.model, self.span_name = model, type(self).__name__
        self.params = {"model": model.name, **request_params(model.config)}
        address = model.address or ADDRESSES[model.provider]
        limits = type(self.sdk.DEFAULT_CONNECTION_LIMITS)(max_connections=10_000, keepalive_expiry=4)
        self.client = self.connect(
            api_key=model.key or "none",
            base_url=address,
            http_client=self.sdk.DefaultAioHttpClient(limits=limits, proxy=_proxy_for(address), follow_redirects=False),
            max_retries=0,
            timeout=self.sdk.Timeout(None, connect=_CONNECT_SECONDS),  # the gateway limits the whole request
        )
        headers: Json = {}
        if model.config.base_url:
            # Nothing that the SDK found in the environment may go to an address from the config.
            found = [name for name in self.client.default_headers if name.lower() not in _HARMLESS_HEADERS]
            headers = dict.fromkeys(found, self.sdk.omit)
        self.options = {"headers": headers | self.key_header(model.key) | model.config.params.get("extra_headers", {})}

    @abstractmethod
    def connect(self, **options: Any) -> Any:
        """The SDK's client."""

    @abstractmethod
    def key_header(self, key: str | None) -> Json: ...

    @abstractmethod
    def body(self, request: Request, *, stream: bool) -> Json: ...

    @abstractmethod
    def completion(self, body: Json) -> Completion: ...

    @abstractmethod
    def usage(self, body: Json) -> tuple[Usage, Json]:
        """A reply's tokens, and what else bears on its price."""

    @abstractmethod
    async def assemble(self, chunks: AsyncIterator[Json], on_text: OnText) -> Json:
        """Make a stream into the body that the server would have sent without one."""

    def params_for(self, request: Request) -> Json:
        return self.params

    async def aclose(self) -> None:
        await self.client.close()

    def payload(self, request: Request, cap: int | None, *, stream: bool = False) -> Json:
        body = self.body(request, stream=stream) | self.params_for(request)
        if cap:
            body[self.cap_key] = cap
        return body

    async def complete(self, request: Request, cap: int | None, on_text: OnText | None) -> Completion:
        content = msgspec.json.encode(self.payload(request, cap, stream=on_text is not None))
        try:
            reply = await self._post(content, on_text)
        except _MALFORMED as error:
            raise _malformed(error) from error
        return self.read(reply)

    def read(self, reply: Json) -> Completion:
        """Raises BrokenReply."""
        try:
            usage, billing = self.usage(reply)
        except _MALFORMED as error:
            raise _malformed(error) from error
        try:
            completion = self._read(reply)
        except BrokenReply as broken:
            if usage.input or usage.output:
                broken.usage, broken.billing = usage, billing
            raise
        completion.usage, completion.billing = usage, billing
        return completion

    async def _post(self, content: bytes, on_text: OnText | None) -> Any:
        if on_text is None:
            return msgspec.json.decode(
                await self.client.post(self.path, cast_to=bytes, content=content, options=self.options)
            )
        chunks = await self.client.post(
            self.path,
            cast_to=object,
            content=content,
            options=self.options,
            stream=True,
            stream_cls=self.sdk.AsyncStream[object],
        )
        async with chunks:
            return await self.assemble(chunks, on_text)

    def _read(self, body: Json) -> Completion:
        if body.get("error"):
            raise BrokenReply(f"the server reported {body['error']}", body)
        try:
            return self.completion(body)
        except _MALFORMED as error:
            raise _malformed(error) from error


def _malformed(error: Exception) -> BrokenReply:
    return BrokenReply(f"the reply is not in the provider's format ({type(error).__name__}: {error})")


def _proxy_for(address: str) -> str | None:
    url = urlsplit(address)
    if urllib.request.proxy_bypass(url.netloc):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
