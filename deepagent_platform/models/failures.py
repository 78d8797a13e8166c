"""Sorts the errors of any provider's client by what should be done about them."""

import email.utils
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from deepagent_platform.errors import describe
from deepagent_platform.util.text import one_line

Kind = Literal["busy", "temporary", "unreachable", "fatal", "too_long", "rejected", "bad_call"]

# The codes in the bodies of OpenAI, Anthropic, Google, Bedrock, Groq and llama.cpp, in lower case.
_KINDS_BY_CODE: dict[str, Kind] = {
    **dict.fromkeys(
        ["insufficient_quota", "billing_error", "billing_hard_limit_reached", "billing_not_active"], "fatal"
    ),
    **dict.fromkeys(["invalid_api_key", "api_key_invalid", "authentication_error", "model_not_found"], "fatal"),
    **dict.fromkeys(["unrecognizedclientexception", "expiredtokenexception", "resourcenotfoundexception"], "fatal"),
    **dict.fromkeys(["overloaded_error", "rate_limit_error", "rate_limit_exceeded", "resource_exhausted"], "busy"),
    **dict.fromkeys(["throttlingexception", "serviceunavailableexception", "modelnotreadyexception"], "busy"),
    **dict.fromkeys(["context_length_exceeded", "request_too_large", "exceed_context_size_error"], "too_long"),
    **dict.fromkeys(["tool_use_failed", "output_parse_failed"], "bad_call"),
}
# By module and name, so that no library is imported only to ask whether it raised an error.
_KINDS_BY_TYPE: list[tuple[str, str, Kind]] = [
    ("langchain_core.exceptions", "ContextOverflowError", "too_long"),
    ("langchain_core.exceptions", "ModelAuthenticationError", "fatal"),
    ("langchain_core.exceptions", "ModelNotFoundError", "fatal"),
    ("langchain_core.exceptions", "ModelRateLimitError", "busy"),
    ("langchain_core.exceptions", "ModelPermissionDeniedError", "rejected"),
    ("langchain_core.exceptions", "ModelInvalidRequestError", "rejected"),
    ("langchain_core.exceptions", "ModelRefusalError", "rejected"),
    ("botocore.exceptions", "NoCredentialsError", "fatal"),
]
_NOT_CONNECTED = [
    *((module, name) for module in ("httpx", "httpx2") for name in ("ConnectError", "ConnectTimeout", "ProxyError")),
    ("aiohttp", "ClientConnectorError"),
    ("aiohttp", "ConnectionTimeoutError"),
    ("aiohttp", "ClientHttpProxyError"),
    ("botocore.exceptions", "EndpointConnectionError"),
    ("socket", "gaierror"),
    ("builtins", "ConnectionRefusedError"),
]
_GATEWAY_TIMEOUTS = (504, 524)
# Providers give these two no type or code of their own, only a 400 with words.
_SAYS_SPENT = re.compile(r"credit balance|spend.limit|usage limits", re.IGNORECASE)
_SAYS_TOO_LONG = re.compile(
    r"context.(length|window|size)|(prompt|input) is too long|maximum context|too many (input )?tokens", re.IGNORECASE
)


@dataclass(frozen=True)
class ProviderError:
    """Why an attempt gave no reply."""

    kind: Kind
    message: str
    retry_after: float | None = None
    may_be_billed: bool = False
    """The request reached the model, and no refusal came back."""


def classify(error: Exception, secret: str | None) -> ProviderError:
    chain = list(_causes(error))
    status = next(filter(None, map(_status, chain)), None)
    body = next(filter(None, map(_body, chain)), None)
    said = _field(body, "message")
    # Without a status or a body, the client's own error says less than the one behind it.
    message = f"HTTP {status}: {said or error}" if status else describe(error if body else error.__cause__ or error)
    kind = _kind(chain, status, body, str(said or error))
    if secret:
        message = message.replace(secret, "[key]")
    may_be_billed = kind == "temporary" and status in (None, 200, *_GATEWAY_TIMEOUTS)
    return ProviderError(kind, one_line(message, 500), _retry_after(chain, body), may_be_billed)


def _kind(chain: list[BaseException], status: int | None, body: Any, said: str) -> Kind:
    by_code = [_KINDS_BY_CODE[code] for code in _codes(body) if code in _KINDS_BY_CODE]
    by_type = [kind for module, name, kind in _KINDS_BY_TYPE if _is_a(chain, module, name)]
    is_busy = status in (429, 503, 529) or "busy" in (*by_code, *by_type)
    if "fatal" in (*by_code, *by_type) or status in (401, 402, 404, 405) or status in range(300, 400):
        return "fatal"
    if _SAYS_SPENT.search(said):
        return "fatal"
    if is_busy:
        # One that is larger than a whole minute's allowance gets through after no wait.
        return "too_long" if status == 413 or said.startswith("Request too large") else "busy"
    if by_code:
        return by_code[0]
    if status == 413 or "too_long" in by_type or _SAYS_TOO_LONG.search(said):
        return "too_long"
    if by_type or (status in range(400, 500) and status not in (408, 409, 424, 499)):
        return "rejected"
    if status is None and any(_is_a(chain, module, name) for module, name in _NOT_CONNECTED):
        return "unreachable"
    return "temporary"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those behind it: adapters wrap the client's error, which has the status."""
    for _ in range(8):
        if error is None:
            return
        yield error
        error = error.__cause__


def _is_a(chain: list[BaseException], module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and any(isinstance(error, kind) for error in chain)


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore's
        return _http_status(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    candidates = (
        getattr(error, "status_code", None),
        getattr(error, "code", None),
        getattr(response, "status_code", None),
        _field(getattr(error, "body", None), "code"),  # gateways put the upstream's status in the body of a 200
    )
    return next(filter(None, map(_http_status, candidates)), None)


def _http_status(value: Any) -> int | None:
    return value if isinstance(value, int) and 300 <= value < 600 else None


def _body(error: BaseException) -> dict[str, Any] | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict) and "Error" in response:
        return {key.lower(): value for key, value in response["Error"].items()}
    bodies = (getattr(error, "body", None), getattr(error, "details", None))
    return next((body for body in bodies if isinstance(body, dict)), None)


def _field(body: Any, name: str) -> Any:
    inner = body.get("error", body) if isinstance(body, dict) else None
    return inner.get(name) if isinstance(inner, dict) else None


def _details(body: Any) -> list[dict[str, Any]]:
    details = _field(body, "details")
    return [detail for detail in details if isinstance(detail, dict)] if isinstance(details, list) else []


def _codes(body: Any) -> list[str]:
    codes = [_field(body, name) for name in ("code", "type", "status")]
    return [str(code).lower() for code in (*codes, *(detail.get("reason") for detail in _details(body))) if code]


def _retry_after(chain: list[BaseException], body: Any) -> float | None:
    responses = (getattr(error, "response", None) for error in chain)
    headers: Any = next(filter(None, (getattr(response, "headers", None) for response in responses)), {})
    delays = [detail["retryDelay"] for detail in _details(body) if "retryDelay" in detail]  # Google's, as in "20s"
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return float(milliseconds) / 1000
        value = headers.get("retry-after") or (str(delays[0]).removesuffix("s") if delays else "")
        if value[:1].isdigit():
            return float(value)
        return email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return None
