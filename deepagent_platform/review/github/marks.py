"""The hidden marks that start our comments. With them the pull request itself remembers what was said."""

import base64
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from deepagent_platform.review.github.client import Client
from deepagent_platform.review.result import Finding, Remembered

_MARK = re.compile(r"<!-- deepagent-(summary|finding)((?: [\w+/=-]+)*) -->")
_LONGEST_MEMORY = 20_000
_MOST_UNPACKED = 2_000_000
_KEPT_CHARACTERS = 600

Comment = dict[str, Any]


def _mark(kind: str, words: Iterable[str]) -> str:
    return f"<!-- deepagent-{kind} {' '.join(words)}".rstrip() + " -->"


def of_finding(finding: Finding) -> str:
    return _mark("finding", [finding.id, *finding.anchors])


def of_summary(findings: Iterable[Remembered]) -> str:
    """It holds as many of the findings as fit, for a later review that has no store."""
    kept = [
        {key: getattr(finding, key) for key in Remembered.__struct_fields__}
        | {"explanation": finding.explanation[:_KEPT_CHARACTERS], "evidence": finding.evidence[:_KEPT_CHARACTERS]}
        for finding in findings
    ]
    while len(packed := base64.b64encode(zlib.compress(msgspec.json.encode(kept))).decode()) > _LONGEST_MEMORY:
        kept = kept[: len(kept) * 3 // 4]
    return _mark("summary", [packed])


def remembered_in(words: list[str]) -> list[Remembered]:
    with suppress(ValueError, zlib.error, msgspec.MsgspecError):
        data = zlib.decompressobj().decompress(base64.b64decode("".join(words)), _MOST_UNPACKED)
        return msgspec.json.decode(data, type=list[Remembered])
    return []


def ours(client: Client, url: str, kind: str) -> list[tuple[Comment, list[str]]]:
    """Our comments, with the words of their marks. Anyone can write a mark, so the author counts too.

    So does only a comment's start: the rest can quote anything.
    """
    found = []
    for comment in client.pages(url):
        author, mark = comment.get("user") or {}, _MARK.match(comment.get("body") or "")
        is_ours = author.get("login") == client.login if client.login else author.get("type") == "Bot"
        if is_ours and mark and mark[1] == kind:
            found.append((comment, mark[2].split()))
    return found
