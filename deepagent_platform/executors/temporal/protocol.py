"""What travels between a caller and a worker. It holds names, never keys or addresses."""

import zlib
from collections.abc import Container
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from temporalio.client import Client, TLSConfig

from deepagent_platform.config.registry import Registry
from deepagent_platform.config.schema import Temporal
from deepagent_platform.errors import RunStopped, ToolError, describe
from deepagent_platform.events import AnyEvent, Failure
from deepagent_platform.models.quote import Amount
from deepagent_platform.util.text import digest, one_line
from deepagent_platform.workspace.disk import read_disk
from deepagent_platform.workspace.view import Workspace

VERSION = 3
# Temporal refuses payloads of 2 MiB.
MAX_PAYLOAD_BYTES = 1_900_000


class StepRequest(msgspec.Struct):
    """One piece of work: `profile` of a model, `tools` behind a name, `ask` a model, `call` a tool, or
    `run` a command."""

    kind: str
    name: str
    payload: Any = None
    seconds: float | None = None
    files: str | None = None
    allowance: Amount | None = None
    """What the caller has reserved for an `ask`."""
    is_alone: bool = False
    unchecked: list[str] = []
    """The paths that `files` leaves out."""
    version: int = VERSION


class StepResult(msgspec.Struct):
    """`failure.code` is a task's error code, `tool`, `too_long`, `stop` for what ends the whole run, or
    `needs_more`, with the quote that did not fit the allowance as the `value`."""

    value: Any = None
    failure: Failure | None = None
    seconds: float = 0
    events: list[AnyEvent] = []


M = TypeVar("M", StepRequest, StepResult)


def pack(message: StepRequest | StepResult) -> bytes:
    return zlib.compress(msgspec.json.encode(message), 1)


def unpack(data: bytes, kind: type[M]) -> M:
    return msgspec.json.decode(zlib.decompress(data), type=kind)


def too_large(data: bytes, what: str) -> str | None:
    if len(data) <= MAX_PAYLOAD_BYTES:
        return None
    return f"{what} is {len(data):,} bytes compressed; the limit through Temporal is {MAX_PAYLOAD_BYTES:,}"


def files_digest(workspace: Workspace, without: Container[str] = ()) -> str:
    """Of the workspace on disk, without the config: a worker has its own."""
    versions = []
    for path in workspace.listing("").files:
        if path not in without and not workspace.guard.is_own(path) and "__pycache__/" not in path:
            try:
                versions.append((path, digest(read_disk(workspace.full(path), path) or b"")))
            except ToolError:
                versions.append((path, ""))
    return digest(versions)


async def connect(registry: Registry, settings: Temporal) -> Client:
    def pem(name: str | None) -> bytes | None:
        return Path(registry.root, name).read_bytes() if name else None

    key = registry.env.get(settings.api_key_env or "")
    if settings.api_key_env and not key:
        raise RunStopped(
            f"Temporal needs a key: export {settings.api_key_env}, or put it in the .env beside the config"
        )
    try:
        tls = TLSConfig(
            server_root_ca_cert=pem(settings.tls_ca_file),
            client_cert=pem(settings.tls_cert_file),
            client_private_key=pem(settings.tls_key_file),
        )
        is_secure = settings.tls or key or settings.tls_ca_file or settings.tls_cert_file
        return await Client.connect(
            settings.address, namespace=settings.namespace, api_key=key, tls=tls if is_secure else False
        )
    except (RuntimeError, OSError, ValueError) as error:
        raise RunStopped(
            f'cannot connect to Temporal at {settings.address}; start one with "temporal server start-dev", '
            f"or check executor.temporal ({one_line(describe(error), 300)})"
        ) from None
