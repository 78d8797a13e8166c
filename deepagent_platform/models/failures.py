"""Sorts the errors of any provider's client by what should be done about them."""

import email.utils
import re
import time
from dataclasses import dataclass
from typing import Any, Literal

from deepagent_platform.errors import describe
from deepagent_platform.text import one_line

Kind = Literal["busy", "passing", "unreachable", "fatal", "too_long", "rejected"]
_SPENT = re.compile(r"insufficient_quota|credit balance|billing_|spend.limit|usage limits", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"context.(length|window|size)|prompt is too long|maximum context|too many tokens", re.IGNORECASE
)
_BUSY = re.compile(r"overloaded_error|rate_limit")
_GATEWAY_TIMEOUTS = (504, 524)
_NO_CONNECTION = re.compile(r"^\w*(Connect(or\w*Error|Error|Timeout)|Proxy)")
_NETWORK = re.compile(r"Connect|Timeout|Transport|Network|Protocol|Payload|ReadError")


@dataclass(frozen=True)
class Trouble:
    kind: Kind
    message: str
    retry_after: float | None = None
    may_be_billed: bool = False
    """The request reached the model, and no refusal came back."""


def _retry_after(headers: Any) -> float | None:
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return float(milliseconds) / 1000
        value = headers.get("retry-after") or ""
        return (
            float(value) if value[:1].isdigit() else email.utils.parsedate_to_datetime(value).timestamp() - time.time()
        )
    except ValueError:
        return None


def _said(body: Any) -> str | None:
    inner = body.get("error", body) if isinstance(body, dict) else None
    return str(inner["message"]) if isinstance(inner, dict) and inner.get("message") else None


def classify(error: Exception, secret: str | None) -> Trouble:
    status = next(
        (code for name in ("status_code", "code") if isinstance(code := getattr(error, name, None), int)), None
    )
    body = getattr(error, "body", None)
    evidence = f"{error} {body}"
    message = f"HTTP {status}: {_said(body) or error}" if status else describe(error)
    kind: Kind
    if _SPENT.search(evidence) or status in (401, 402, 404, 405) or (status and 300 <= status < 400):
        kind = "fatal"
    elif status == 429 and "Request too large" in evidence:
        kind = "too_long"  # larger than a whole minute's allowance, so no wait would help
    elif status in (429, 503, 529) or (status in (None, 200) and _BUSY.search(evidence)):
        kind = "busy"
    elif status == 413 or _TOO_LONG.search(evidence):
        kind = "too_long"
    elif status and 400 <= status < 500 and status not in (408, 409):
        kind = "rejected"
    elif status is None and any(_NETWORK.search(base.__name__) for base in type(error).__mro__):
        kind, message = "unreachable", describe(error.__cause__ or error)
    else:
        kind = "passing"
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    message = one_line(message.replace(secret, "[key]") if secret else message, 500)
    if kind == "unreachable":
        may_be_billed = not _NO_CONNECTION.search(message)
    else:
        may_be_billed = kind == "passing" and status in (None, 200, *_GATEWAY_TIMEOUTS)
    return Trouble(kind, message, _retry_after(headers), may_be_billed)
