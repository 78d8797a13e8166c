"""Puts a conversation's images where its model takes them, and tells it of those that it does not get."""

import re
from typing import Any

from msgspec.structs import replace

from deepagent_platform.events import Entry, Replied, Said, ToolFinished, Usage
from deepagent_platform.models.catalog import ModelEntry

# Above this many, Anthropic takes only smaller ones, and a request nears its limit of 32 MB.
MOST_IN_A_REQUEST = 20
_SEEING = re.compile(
    r"claude|gemini|gpt-(4o|4\.\d|4-turbo|[5-9])|\bo[134](?!-mini)\b|o4-mini|vision|[-\d]vl\b|llava|pixtral|gemma-?[3-9]"
)
_BLIND = "[You cannot see images, so you did not get this one. Say so, and do not guess at what it shows.]"
_TOO_EARLY = "[This image is no longer shown. Read it again if you need it.]"


def can_see(model: ModelEntry) -> bool:
    if model.provider == "local":
        return False
    if model.config.images is not None:
        return model.config.images
    stated = (model.given.profile or {}).get("image_inputs") if model.given else None
    return bool(_SEEING.search(model.name.lower()) if stated is None else stated)


def has_images(entries: list[Entry]) -> bool:
    return any(not isinstance(entry, Replied) and entry.images for entry in entries)


def content_of(text: str, images: list[str]) -> Any:
    """A message's content, as Chat Completions and LangChain take it."""
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in images]
    return [{"type": "text", "text": text}, *parts] if images else text


def within_limits(entries: list[Entry], *, can_see: bool) -> list[Entry]:
    room, kept = MOST_IN_A_REQUEST if can_see else 0, []
    for entry in reversed(entries):
        if not isinstance(entry, Replied) and entry.images and (room := room - len(entry.images)) < 0:
            note = _TOO_EARLY if can_see else _BLIND
            if isinstance(entry, Said):
                entry = replace(entry, text=f"{entry.text}\n{note}", images=[])
            else:
                entry = replace(entry, output=f"{entry.output}\n{note}", images=[])
        kept.append(entry)
    return kept[::-1]


def out_of_results(entries: list[Entry]) -> list[Entry]:
    """For a protocol in which a result is only text. Some servers refuse a user's message right after a tool's."""
    moved: list[Entry] = []
    images: list[str] = []
    for entry, following in zip(entries, [*entries[1:], None], strict=True):
        if isinstance(entry, ToolFinished):
            images += entry.images
            entry = replace(entry, images=[])
        moved.append(entry)
        if images and not isinstance(following, ToolFinished):
            moved.append(Replied(entry.agent, "", "(waiting for the images)", [], Usage(), None))
            moved.append(Said(entry.agent, "The images of those results, in order:", "note", images=images))
            images = []
    return moved
