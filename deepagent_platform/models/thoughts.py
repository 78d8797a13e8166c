"""Takes out the thoughts that some models write before their answer."""

import re
from collections.abc import Awaitable, Callable

_OPENING = ("<think>", "<thinking>", "<thought>", "<reasoning>", "[THINK]")
_CLOSING = re.compile(r"</(?:think|thinking|thought|reasoning)>|\[/THINK\]")
# Where the chat template opens the thought, the reply only closes it.
_CLOSING_ALONE = re.compile(r"^</think>[ \t]*$", re.MULTILINE)


def without_thoughts(text: str) -> str:
    """Only thoughts at the start count: further on, the same tags are more likely quoted."""
    if text.lstrip().startswith(_OPENING):
        closing = _CLOSING.search(text)
        return without_thoughts(text[closing.end() :].lstrip()) if closing else ""
    closing = _CLOSING_ALONE.search(text)
    before = text[: closing.start()] if closing else ""
    if closing and "<think>" not in before and before.count("```") % 2 == 0:
        return text[closing.end() :].lstrip()
    return text


class WithoutThoughts:
    """Passes a streamed text on, once it is past any thoughts at its start."""

    def __init__(self, show: Callable[[str], Awaitable[None]]) -> None:
        self._show = show
        self._held: str | None = ""

    async def add(self, text: str) -> None:
        if self._held is not None:
            self._held += text
            text = without_thoughts(self._held) if self._held.lstrip().startswith(_OPENING) else self._held
            if any(opening.startswith(text.lstrip()) for opening in _OPENING):
                return
            self._held = None
        await self._show(text)
