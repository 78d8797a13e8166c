"""Keeps the large fields of events out of the log: each content once, and a file's later versions as differences."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from deepagent_platform.events import Event, FileDeleted, FileWritten, Said, TaskQueued, ToolFinished
from deepagent_platform.util.text import digest

# Bytes, such as an image's, are base64 in an event.
_FIELDS: dict[type[Event], tuple[str, ...]] = {
    FileWritten: ("original", "content"),
    FileDeleted: ("original",),
    TaskQueued: ("context",),
}
_IMAGE = "image "
_SMALLEST = 200


@dataclass(frozen=True)
class Lifted:
    """A value that was taken out of the event at `position`."""

    position: int
    field: str
    name: str
    text: str


def lift(events: list[Event]) -> tuple[list[Event], list[Lifted]]:
    """The events as the log holds them, and the values that they lack there."""
    kept, lifted = [], []
    for position, event in enumerate(events):
        for field in _FIELDS.get(type(event), ()):
            if len(text := getattr(event, field) or "") >= _SMALLEST:
                lifted.append(Lifted(position, field, getattr(event, "path", field), text))
                event = msgspec.structs.replace(event, **{field: ""})
        if isinstance(event, Said | ToolFinished) and event.images:
            lifted += [Lifted(position, f"{_IMAGE}{n}", digest(url), url) for n, url in enumerate(event.images)]
            event = msgspec.structs.replace(event, images=[""] * len(event.images))
        kept.append(event)
    return kept, lifted


def store(database: sqlite3.Connection, row: int, lifted: list[Lifted]) -> None:
    keys: dict[str, str] = {}
    for value in lifted:
        if value.text not in keys:
            keys[value.text] = _put(database, value.name, value.text.encode())
        use = (row, value.position, value.field, keys[value.text])
        database.execute("INSERT INTO blob_uses VALUES (?, ?, ?, ?)", use)


def restore(database: sqlite3.Connection, row: int, events: Sequence[Event]) -> None:
    """Put back into a log row's events what was lifted from them."""
    if any(type(event) in _FIELDS or getattr(event, "images", None) for event in events):
        uses = database.execute("SELECT position, field, blob FROM blob_uses WHERE log = ?", (row,)).fetchall()
        texts = {key: _get(database, key).decode() for key in {key for _, _, key in uses}}
        for position, field, key in uses:
            event = events[position]
            if isinstance(event, Said | ToolFinished):
                event.images[int(field.removeprefix(_IMAGE))] = texts[key]
            else:
                setattr(event, field, texts[key])


def delete_unused(database: sqlite3.Connection) -> None:
    database.execute(
        """WITH used AS (SELECT digest, base FROM blobs WHERE digest IN (SELECT blob FROM blob_uses))
           DELETE FROM blobs WHERE digest NOT IN (SELECT digest FROM used UNION SELECT ifnull(base, '') FROM used)"""
    )


def _put(database: sqlite3.Connection, name: str, data: bytes) -> str:
    key = digest(data)
    if database.execute("SELECT 1 FROM blobs WHERE digest = ?", (key,)).fetchone():
        return key
    base, packed = None, _compress(data, b"")
    query = "SELECT digest FROM blobs WHERE name = ? AND base IS NULL ORDER BY rowid DESC LIMIT 1"
    if earlier := database.execute(query, (name,)).fetchone():
        difference = _compress(data, _get(database, earlier[0]))
        if len(difference) < len(packed) / 2:
            base, packed = earlier[0], difference
    database.execute("INSERT INTO blobs VALUES (?, ?, ?, ?)", (key, name, base, packed))
    return key


def _get(database: sqlite3.Connection, key: str) -> bytes:
    import zstandard

    row = database.execute("SELECT base, data FROM blobs WHERE digest = ?", (key,)).fetchone()
    if row is None:
        raise msgspec.DecodeError("a file's content is missing")
    base = _get(database, row[0]) if row[0] else b""
    try:
        data = zstandard.ZstdDecompressor(dict_data=_dictionary(base)).decompress(row[1])
    except zstandard.ZstdError as error:
        raise msgspec.DecodeError(f"a file's content cannot be read: {error}") from None
    if digest(data) != key:
        raise msgspec.DecodeError("a file's content does not match its fingerprint")
    return data


def _compress(data: bytes, base: bytes) -> bytes:
    import zstandard

    # The window has to reach back to the same place in the base, and the table has to remember it.
    bits = (len(data) + len(base)).bit_length()
    reach = {"window_log": max(10, bits), "hash_log": min(24, max(17, bits - 3))} if base else {}
    parameters = zstandard.ZstdCompressionParameters.from_level(3, **reach)
    return zstandard.ZstdCompressor(compression_params=parameters, dict_data=_dictionary(base)).compress(data)


def _dictionary(base: bytes) -> Any:
    import zstandard

    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT) if base else None
