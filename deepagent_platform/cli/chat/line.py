"""The line that a person types on."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from deepagent_platform.errors import ToolError
from deepagent_platform.workspace.view import Workspace


class _Completer(Completer):
    def __init__(self, commands: Iterable[str], workspace: Workspace) -> None:
        self._commands, self._workspace = [*commands], workspace

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if re.fullmatch(r"/\w*", typed):
            yield from (Completion(name, -len(typed)) for name in self._commands if name.startswith(typed))
            return
        last = re.search(r'@"[^"]*$|\S*$', typed)
        whole = last[0] if last else ""
        word, mark = whole.removeprefix("@").removeprefix('"'), "@" * whole.startswith("@")
        with suppress(ToolError, OSError):
            paths = self._workspace.children(self._workspace.guard.resolve(word.rpartition("/")[0]))
            for path in (path for path in paths if path.startswith(word) and path.isprintable()):
                closing = "" if path.endswith("/") else '"'
                yield Completion(f'@"{path}{closing}' if mark and " " in path else mark + path, -len(whole), path)


def line_reader(
    history: Path, commands: Iterable[str], workspace: Workspace, message: Callable[[], str]
) -> PromptSession[str]:
    keys = KeyBindings()

    @keys.add("enter")
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.newline(copy_margin=False)
        else:
            buffer.validate_and_handle()

    keys.add("escape", "enter")(lambda event: event.current_buffer.newline(copy_margin=False))
    return PromptSession(
        message,
        multiline=True,
        key_bindings=keys,
        history=FileHistory(history),
        prompt_continuation="  ",
        completer=_Completer(commands, workspace),
        complete_while_typing=False,
        refresh_interval=0.3,
        erase_when_done=True,
    )
