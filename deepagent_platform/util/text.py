"""Small text helpers that every layer shares."""

import difflib
import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_canonical = msgspec.json.Encoder(order="deterministic", enc_hook=str).encode
_encode = msgspec.json.Encoder(enc_hook=str).encode


def digest(value: Any) -> str:
    """A short fingerprint of bytes, text or JSON data; the order of keys does not matter."""
    data = value if isinstance(value, bytes) else value.encode() if isinstance(value, str) else _canonical(value)
    return hashlib.sha256(data).hexdigest()[:24]


def to_json(value: Any, indent: int = 0) -> str:
    data = _encode(value)
    return (msgspec.json.format(data, indent=indent) if indent else data).decode()


def as_text(value: Any, indent: int = 0) -> str:
    return value if isinstance(value, str) else to_json(value, indent)


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that was probably meant."""
    return next(iter(difflib.get_close_matches(name[:100].lower(), known, n=1)), None)


def suggest(name: str, known: Iterable[str]) -> str:
    """The tail of an error about an unknown name: the nearest known one, else the first few."""
    names = sorted(known)
    if meant := nearest(name, names):
        return f'; did you mean "{meant}"?'
    if not names:
        return ""
    return f"; choose from {', '.join(names[:16])}{', ...' if len(names) > 16 else ''}"


def printable(text: str) -> str:
    """Make control characters visible, so that a terminal shows them instead of obeying them."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def camel_case(name: str) -> str:
    return re.sub(r"[_-]+([a-zA-Z0-9])", lambda match: match[1].upper(), name)


def lines_of(text: str) -> list[str]:
    """Lines as editors number them; `str.splitlines` also breaks at form feeds."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def some(names: Sequence[str], most: int) -> str:
    """The first few names, and how many more there are."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def money(cost: float | None) -> str:
    return "unpriced" if cost is None else f"${cost:,.{4 if 0 < cost < 0.1 else 2}f}"


def fence_for(text: str) -> str:
    """Backticks that nothing in the text can close."""
    return "`" * max([3, *(len(marks) + 1 for marks in re.findall("`+", text))])


def annotation(level: str, message: str, **properties: object) -> str:
    """A GitHub Actions workflow command, escaped so that no text can start another."""

    def escape(value: object) -> str:
        return printable(str(value)).replace("%", "%25").replace("\n", "%0A")

    fields = ",".join(
        f"{key}={escape(value).replace(':', '%3A').replace(',', '%2C')}" for key, value in properties.items()
    )
    return f"::{level}{' ' if fields else ''}{fields}::{escape(message)}"


def cut_middle(text: str, most: int) -> str:
    """At most about `most` bytes. More of the end stays, because that is where a command says what failed."""
    data = text.encode()
    if len(data) <= most:
        return text
    head, tail = data[: most // 3], data[len(data) - most * 2 // 3 :]
    return f"{head.decode(errors='ignore')}\n[{len(data) - most:,} bytes cut]\n{tail.decode(errors='ignore')}"


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
