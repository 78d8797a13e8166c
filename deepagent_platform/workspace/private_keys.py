"""Finds private keys in any text, and puts placeholders in their place.

Only the key's own characters are hidden, line by line. So line numbers hold, and no code can be kept from a reviewer
by putting it between a key's first and last lines.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

Span = tuple[int, int]
PLACEHOLDER = re.compile(r"\[hidden private key, part \d+\]")

# What may lie between two lines of a key: indentation, quotes, comment marks, a log's prefix, armor headers.
_LONGEST_GAP = 300
_BEGIN = re.compile(
    r"BEGIN(?: |%20|\+)(?:[A-Z0-9 +%]{0,40}PRIVATE(?: |%20|\+)KEY(?: BLOCK)? ?|OpenVPN Static key V1)-{4,5}"
)
_END = re.compile(r"-{4,5} ?(?:END|BEGIN)")
# An escaped line break, or else a word of base64 as JSON, XML or a URL may spell it.
_WORD = re.compile(
    r"\\+[nrt]|%0[ADad]|&#x?\w+;|((?:[\w+/=]|-(?!---)|\\+/|\\+u00(?:2[BbFf]|3[Dd])|%2[BbFf]|%3[Dd])+)", re.A
)
_LINE_START = re.compile(r"""(?:[\s"'`#*>+,-]|//|\\+[nr]|%0[ADad]|&#x?\w+;)*""")
_LINE_END = re.compile(r"""[ \t]*(?:[\r\n"'`\\&]|%0|-{4}|$)""")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z]).{40}|[0-9a-f]{32}$")
_PUTTY = re.compile(r"Private-Lines: \d+")
# How base64 spells "PRIVATE KEY-" at each of its three alignments, as in a Kubernetes secret.
_ENCODED_PEM = ("UFJJVkFURSBLRVkt", "BSSVZBVEUgS0VZL", "QUklWQVRFIEtFWS")
# How base64 spells the start of a key that has lost its BEGIN line: PKCS#8 and PKCS#1 RSA, P-256, Ed25519, OpenSSH.
_BARE_KEY = (
    "IBADANBgkqhkiG9w0BAQEFAAS",
    "IBAAKCA",
    "IBAAKBgQ",
    "AgEAMBMGByqGSM49",
    "MHcCAQEEI",
    "MC4CAQAwBQYDK2V",
    "b3BlbnNzaC1rZXktdjE",
)
_BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
# Keys that are single values: a word that must be in the text, and a pattern whose group is the secret.
_VALUES = [
    ("AGE-SECRET-KEY-", re.compile(r"AGE-SECRET-KEY-(?:PQ-)?1([0-9A-Z]{50,})")),
    ("PrivateKey", re.compile(r"PrivateKey *= *([A-Za-z0-9+/]{43}=)")),  # WireGuard
    ("kty", re.compile(r"""\b(?:d|p|q|dp|dq|qi)\\*["']? *: *\\*["']?([\w-]{40,})""")),  # JSON Web Keys
    ("KeyValue>", re.compile(r"<(?:D|P|Q|DP|DQ|InverseQ|X)>\s*([A-Za-z0-9+/=]{20,})")),  # .NET's XML
]
_ANY_KEY = ("PRIVATE", "Static key", "Private-Lines", *_ENCODED_PEM, *_BARE_KEY, *(word for word, _ in _VALUES))
_ANY_KEY_AS_BYTES = [word.encode() for word in _ANY_KEY]


class KeyDamaged(Exception):
    """A changed text cannot get its keys back as they were."""


@dataclass(frozen=True)
class Hidden:
    text: str
    """The text with placeholders."""
    parts: dict[str, str]
    """What each placeholder stands for, in order."""

    def restore(self, changed: str) -> str:
        """`changed` with the keys put back. Raises KeyDamaged unless they are whole, and would be hidden again."""
        if PLACEHOLDER.findall(changed) != PLACEHOLDER.findall(self.text):
            raise KeyDamaged
        restored = PLACEHOLDER.sub(lambda match: self.parts.get(match[0], match[0]), changed)
        if not set(self.parts.values()) <= set(find_keys(restored).parts.values()):
            raise KeyDamaged
        return restored


def hide_keys_in_bytes(data: bytes) -> bytes:
    if not any(word in data for word in _ANY_KEY_AS_BYTES):
        return data
    # Latin-1 takes every byte there and back, whatever the file's encoding is.
    return hide_keys(data.decode("latin-1")).encode("latin-1")


def hide_keys(text: str) -> str:
    return find_keys(text).text


def find_keys(text: str) -> Hidden:
    if not any(word in text for word in _ANY_KEY):
        return Hidden(text, {})
    pieces: list[str] = []
    parts: dict[str, str] = {}
    done = 0
    for start, end in sorted(_spans(text)):
        if end > done:
            start = max(start, done)
            placeholder = f"[hidden private key, part {len(parts) + 1}]"
            parts[placeholder] = text[start:end]
            pieces += [text[done:start], placeholder]
            done = end
    return Hidden("".join([*pieces, text[done:]]), parts)


def _spans(text: str) -> Iterator[Span]:
    for pattern in (_BEGIN, _PUTTY):
        done = 0
        while header := pattern.search(text, done):
            lines = _lines_of_key(text, header.end())
            yield from lines
            done = lines[-1][1] if lines else header.end()
    for marker in (*_ENCODED_PEM, *_BARE_KEY):
        done = 0
        while (found := text.find(marker, done)) >= 0:
            start = done + len(text[done:found].rstrip(_BASE64))
            lines = _lines_of_key(text, start, least=40)
            yield from lines
            done = max(lines[-1][1] if lines else 0, found + len(marker))
    for word, pattern in _VALUES:
        if word in text:
            yield from (match.span(1) for match in pattern.finditer(text))


def _lines_of_key(text: str, position: int, least: int = 6) -> list[Span]:
    """The words of the key that starts at `position`. None, if the text there only speaks of keys."""
    lines: list[Span] = []
    last = position
    while (word := _WORD.search(text, position)) and word.start() - last <= _LONGEST_GAP:
        if _END.search(text, max(last, position - 5), word.start() + 5):
            break
        position = word.end()
        if not word[1]:
            continue
        # A short word counts only where it ends a line, and either starts it too or looks like the key's last.
        is_line = len(word[1]) >= (4 if lines else least) and _LINE_END.match(text, position)
        if is_line and not _LINE_START.fullmatch(text, last, word.start()):
            is_line = bool(lines) and len(word[1]) % 4 == 0 and _END.search(text, position, position + _LONGEST_GAP)
        if is_line or _RANDOM.match(word[1]):
            lines.append(word.span())
            last = position
    return lines
