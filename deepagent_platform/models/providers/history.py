"""Puts a conversation into a form that every provider takes, whatever was said in it and by whichever model."""

import hashlib
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from deepagent_platform.events import Entry, Replied, Said, ToolCall, ToolFinished, Usage
from deepagent_platform.models.providers import pictures
from deepagent_platform.models.request import Request
from deepagent_platform.util.text import as_text, digest, to_json

_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_NO_ANSWER = "(no answer)"


def call_id(*seed: Any) -> str:
    """An id that the strictest providers take: nine letters and digits."""
    return digest(seed)[:9]


class History:
    """How one model gets its conversations.

    A reply's native parts go back only to the model and address that made them. Claude also binds its thinking to all
    that came before it, so there they go back only while the prompt, the tools and the earlier entries are the same.
    """

    def __init__(
        self, label: str, address: str | None, *, binds_thinking: bool, can_see: bool, sees_in_results: bool
    ) -> None:
        self._label, self._origin = label, digest([label, address])[:12]
        self._binds_thinking, self._can_see, self._sees_in_results = binds_thinking, can_see, sees_in_results

    def entries(self, request: Request) -> list[Entry]:
        """Roles alternate, each call is followed by its result, and no text is empty."""
        entries = self._ordered(request)
        prefixes = self._prefixes(request, entries) if any(getattr(entry, "native", None) for entry in entries) else []
        first_usable = max((index for index, entry in enumerate(entries) if _starts_anew(entry)), default=0)
        new_ids: dict[str, str] = {}
        for index, entry in enumerate(entries):
            if isinstance(entry, Replied):
                is_usable = entry.native and index >= first_usable and self._takes(entry, prefixes[index])
                calls = [self._call(call, entry, new_ids) for call in entry.calls]
                text = entry.text if entry.text.strip() else "" if calls else _NO_ANSWER
                entries[index] = replace(entry, text=text, calls=calls, native=entry.native if is_usable else None)
            elif isinstance(entry, ToolFinished) and entry.call in new_ids:
                entries[index] = replace(entry, call=new_ids[entry.call])
        return entries

    def stamp(self, native: dict[str, Any] | None, request: Request) -> dict[str, Any] | None:
        """The native parts of a reply to `request`, marked with what they are bound to."""
        if native is None:
            return None
        prefix = self._prefixes(request, self._ordered(request))[-1] if self._binds_thinking else ""
        return native | {"origin": self._origin, "prefix": prefix}

    def _ordered(self, request: Request) -> list[Entry]:
        entries = _in_order(request.entries if request.tools else _without_calls(request.entries))
        if not pictures.has_images(entries):
            return entries
        entries = pictures.within_limits(entries, can_see=self._can_see)
        return entries if self._sees_in_results else pictures.out_of_results(entries)

    def _takes(self, reply: Replied, prefix: str) -> bool:
        assert reply.native
        if reply.model != self._label or reply.native.get("origin", self._origin) != self._origin:
            return False
        return not self._binds_thinking or reply.native.get("prefix") == prefix

    def _prefixes(self, request: Request, entries: list[Entry]) -> list[str]:
        """A fingerprint of all that comes before each entry, and before the next reply."""
        if not self._binds_thinking:
            return [""] * (len(entries) + 1)
        running = hashlib.sha256(msgspec.json.encode([request.system, request.tools]))
        prefixes = [running.hexdigest()[:16]]
        for entry in entries:
            said = entry.output if isinstance(entry, ToolFinished) else entry.text
            running.update(msgspec.json.encode([said, getattr(entry, "calls", None)]))
            prefixes.append(running.hexdigest()[:16])
        return prefixes

    def _call(self, call: ToolCall, reply: Replied, new_ids: dict[str, str]) -> ToolCall:
        name = _NOT_IN_A_NAME.sub("_", call.name)[:64] or "unnamed"
        if reply.model != self._label:
            new_ids[call.id] = call_id(call.id, len(new_ids))
        else:
            new_ids.pop(call.id, None)
        return ToolCall(new_ids.get(call.id, call.id), name, call.args)


def _starts_anew(entry: Entry) -> bool:
    return isinstance(entry, Replied) and entry.drops_reasoning


def _in_order(entries: list[Entry]) -> list[Entry]:
    ordered: list[Entry] = []
    open_calls: list[ToolCall] = []
    for entry in entries:
        if isinstance(entry, ToolFinished):
            if answered := next((call for call in open_calls if call.id == entry.call), None):
                open_calls.remove(answered)
                ordered.append(entry if entry.output else replace(entry, output="(no output)"))
            continue
        # Only a conversation that a caller's graph brings can have calls without results.
        ordered += [ToolFinished(entry.agent, call.id, call.name, "Error: no result", False) for call in open_calls]
        open_calls = list(entry.calls) if isinstance(entry, Replied) else []
        if isinstance(entry, Said):
            _add_said(ordered, entry)
        else:
            if not ordered or isinstance(ordered[-1], Replied):
                ordered.append(Said(entry.agent, "(go on)", "note"))
            ordered.append(entry)
    return ordered


def _add_said(ordered: list[Entry], said: Said) -> None:
    last = ordered[-1] if ordered else None
    if not said.text.strip():
        return
    if isinstance(last, Said) and (said.kind, last.kind) != ("prompt", "prompt"):
        kind = "prompt" if last.kind == "prompt" else said.kind
        ordered[-1] = replace(said, text=f"{last.text}\n\n{said.text}", kind=kind, images=last.images + said.images)
    elif isinstance(last, ToolFinished) and said.kind != "prompt":
        # Some servers refuse a user's message after a tool's, so the platform's notes ride on the result.
        ordered[-1] = replace(last, output=f"{last.output}\n\n{said.text}", images=last.images + said.images)
    elif isinstance(last, Said | ToolFinished):
        ordered += [Replied(said.agent, "", "(interrupted)", [], Usage(), None), said]
    else:
        ordered.append(said)


def _without_calls(entries: list[Entry]) -> list[Entry]:
    """Some providers refuse calls in a request that offers no tools."""
    plain: list[Entry] = []
    for entry in entries:
        if isinstance(entry, ToolFinished):
            entry = Said(entry.agent, f"{entry.name} returned: {as_text(entry.output)}", "note", entry.images)
        elif isinstance(entry, Replied) and entry.calls:
            calls = [f"(I called {call.name} with {to_json(call.args)})" for call in entry.calls]
            entry = replace(entry, text="\n".join([entry.text, *calls]).strip(), calls=[], native=None)
        plain.append(entry)
    return plain
