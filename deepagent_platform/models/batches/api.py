"""The batch APIs of Anthropic and OpenAI, behind one interface. Their SDKs' errors pass through."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec

from deepagent_platform.models.providers.base import Json
from deepagent_platform.models.providers.sdk import SdkProvider

_MOST_LISTED = 5000
_STATUS_OF_ERROR = {"invalid_request_error": 400, "request_too_large": 413, "permission_error": 403}


class TooManyToSearch(Exception):
    """The account has more recent batches than are looked through."""


class LineError(Exception):
    """A request of a batch failed. It is sorted like the same error of a single request."""

    def __init__(self, status_code: int, body: Json) -> None:
        super().__init__(str(body))
        self.status_code, self.body = status_code, body


@dataclass
class Progress:
    has_ended: bool
    done: int
    was_cancelled: bool = False
    refusal: str = ""
    """Why the provider did not take the batch as a whole."""
    is_too_large: bool = False
    files: list[str] = field(default_factory=list)
    """Those that hold its results."""


class BatchApi(Protocol):
    most_requests: int
    most_bytes: int

    def line(self, custom_id: str, body: Json) -> bytes: ...

    async def probe(self) -> None:
        """Raises if the server has no such API."""

    async def submit(self, name: str, lines: list[bytes]) -> str:
        """Gives the provider's id for the batch."""

    async def candidates(self, name: str, size: int, since: float) -> list[str]:
        """The batches that may be the one which was submitted under this name."""

    async def progress(self, remote: str) -> Progress: ...

    def results(self, remote: str, progress: Progress) -> AsyncIterator[tuple[str, Json | LineError | None]]:
        """By custom id: a reply's body, an error, or None for a request that was never run."""

    async def clean_up(self, name: str, remote: str | None) -> None: ...


def batch_api(provider: SdkProvider) -> BatchApi:
    return _Anthropic(provider) if provider.model.provider == "anthropic" else _OpenAI(provider)


class _Api:
    def __init__(self, provider: SdkProvider) -> None:
        self._provider, self._client = provider, provider.client
        self._options = {"extra_headers": provider.options["headers"], "timeout": 600}

    async def _lines(self, path: str) -> list[Json]:
        data = await self._client.get(path, cast_to=bytes, options=self._provider.options | {"timeout": 600})
        return [msgspec.json.decode(line) for line in data.split(b"\n") if line.strip()]


async def _limited(listing: Any) -> AsyncIterator[Any]:
    seen = 0
    async for item in listing:
        if (seen := seen + 1) > _MOST_LISTED:
            raise TooManyToSearch(f"the account has over {_MOST_LISTED:,} recent batches or files")
        yield item


class _Anthropic(_Api, BatchApi):
    most_requests, most_bytes = 100_000, 250_000_000

    def line(self, custom_id: str, body: Json) -> bytes:
        return msgspec.json.encode(
            {"custom_id": custom_id, "params": {key: body[key] for key in body if key != "stream"}}
        )

    async def probe(self) -> None:
        await self._client.messages.batches.list(limit=1, **self._options)

    async def submit(self, name: str, lines: list[bytes]) -> str:
        content, options = b'{"requests":[' + b",".join(lines) + b"]}", self._provider.options | {"timeout": 600}
        answer = await self._client.post("/v1/messages/batches", cast_to=bytes, content=content, options=options)
        return str(msgspec.json.decode(answer)["id"])

    async def candidates(self, name: str, size: int, since: float) -> list[str]:
        """A batch has no name here. Which of these it is shows only in the ids of its results."""
        found = []
        async for batch in _limited(self._client.messages.batches.list(limit=100, **self._options)):
            if batch.created_at.timestamp() < since:
                break
            if sum(batch.request_counts.to_dict().values()) == size:
                found.append(batch.id)
        return found

    async def progress(self, remote: str) -> Progress:
        batch = await self._client.messages.batches.retrieve(remote, **self._options)
        counts = batch.request_counts
        return Progress(batch.processing_status == "ended", counts.succeeded + counts.errored, bool(counts.canceled))

    async def results(self, remote: str, progress: Progress) -> AsyncIterator[tuple[str, Json | LineError | None]]:
        # Not at the address that the batch names, which could take the key elsewhere.
        for line in await self._lines(f"/v1/messages/batches/{remote}/results"):
            result = line["result"]
            if result["type"] == "errored":
                kind = result["error"].get("error", result["error"]).get("type")
                yield line["custom_id"], LineError(_STATUS_OF_ERROR.get(kind, 500), result["error"])
            else:
                yield line["custom_id"], result.get("message")

    async def clean_up(self, name: str, remote: str | None) -> None:
        """Nothing was uploaded."""


class _OpenAI(_Api, BatchApi):
    most_requests, most_bytes = 50_000, 195_000_000

    def line(self, custom_id: str, body: Json) -> bytes:
        request = {"custom_id": custom_id, "method": "POST", "url": f"/v1{self._provider.path}", "body": body}
        return msgspec.json.encode(request)

    async def probe(self) -> None:
        await self._client.batches.list(limit=1, **self._options)

    async def submit(self, name: str, lines: list[bytes]) -> str:
        upload = (f"{name}.jsonl", b"\n".join([*lines, b""]))
        file = await self._client.files.create(file=upload, purpose="batch", **self._options)
        batch = await self._client.batches.create(
            input_file_id=file.id,
            endpoint=f"/v1{self._provider.path}",
            completion_window="24h",
            metadata={"name": name},
            **self._options,
        )
        return str(batch.id)

    async def candidates(self, name: str, size: int, since: float) -> list[str]:
        async for batch in _limited(self._client.batches.list(limit=100, **self._options)):
            if (batch.metadata or {}).get("name") == name:
                return [batch.id]
            if batch.created_at < since:
                break
        return []

    async def progress(self, remote: str) -> Progress:
        batch = await self._client.batches.retrieve(remote, **self._options)
        counts, errors = batch.request_counts, (batch.errors.data if batch.errors else None) or []
        return Progress(
            has_ended=batch.status in ("completed", "failed", "expired", "cancelled"),
            done=counts.completed + counts.failed if counts else 0,
            was_cancelled=batch.status == "cancelled",
            refusal=(errors and errors[0].message) or "it gave no reason" if batch.status == "failed" else "",
            is_too_large=any(error.code in ("token_limit_exceeded", "too_many_tasks") for error in errors),
            files=[file for file in (batch.output_file_id, batch.error_file_id) if file],
        )

    async def results(self, remote: str, progress: Progress) -> AsyncIterator[tuple[str, Json | LineError | None]]:
        for file in progress.files:
            for line in await self._lines(f"/files/{file}/content"):
                response = line.get("response")
                if response and response["status_code"] != 200:
                    yield line["custom_id"], LineError(response["status_code"], response.get("body") or {})
                else:
                    yield line["custom_id"], response and response["body"]

    async def clean_up(self, name: str, remote: str | None) -> None:
        if remote:
            batch = await self._client.batches.retrieve(remote, **self._options)
            files = [batch.input_file_id, batch.output_file_id, batch.error_file_id]
        else:
            listing = _limited(self._client.files.list(purpose="batch", **self._options))
            files = [file.id async for file in listing if file.filename == f"{name}.jsonl"]
        for file in filter(None, files):
            with suppress(self._provider.sdk.NotFoundError):
                await self._client.files.delete(file, **self._options)
