"""What a chat shows in a terminal: the lead's calls, diffs, and answers as Markdown."""

import re
import sys
from typing import Any, ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, TableElement
from rich.table import Table
from rich.text import Text

from deepagent_platform import events as ev
from deepagent_platform.cli.progress import Talkative
from deepagent_platform.report.overview import counts_line, todo_line
from deepagent_platform.store.layers import UNDO, Change, File, change_of
from deepagent_platform.store.state import RunState
from deepagent_platform.util.text import as_text, one_line, printable
from deepagent_platform.workspace.diff import unified_diff

_DIFF_LINES, _OUTPUT_LINES, _DIFFS_IN_A_TURN = 40, 12, 10
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_FENCE = re.compile(r"^\s*(```|~~~)", re.MULTILINE)
_BLOCK_END = re.compile(r"\n\n(?=\S)")


class _WrappingTable(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _Answer(Markdown):
    """It loses no text: `List<Item>` is not taken for HTML, and a long cell wraps."""

    elements: ClassVar = Markdown.elements | {"table_open": _WrappingTable}

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = MarkdownIt("js-default").parse(text)


class Screen(Talkative):
    """It prints through `sys.stdout`, which the chat routes above the line that is being typed."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(force_terminal=True, highlight=False, markup=False, emoji=False)
        self._unprinted = self._waiting = ""
        self._versions: dict[str, File | None] = {}
        self._diffs = 0
        self.is_in_a_turn = False

    def begin_turn(self, state: RunState) -> None:
        self._versions = {path: change.after for path, change in state.virtual_files.items()}
        self._diffs, self._waiting, self.is_in_a_turn = 0, "", True

    def status(self) -> str:
        """One line on the turn that is going on."""
        phases = [(name, counts) for name, counts in self.state.phases.items() if counts["running"] or counts["queued"]]
        parts = [f"{one_line(name, 30)}: {counts_line(counts.items())}" for name, counts in phases[-2:]]
        return printable(" · ".join(filter(None, [*(parts or ["working"]), self._waiting, "Ctrl-C cancels"])))

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.TextStreamed):
            self._stream(event.text)
            return
        if getattr(event, "agent", None) == ev.LEAD or isinstance(event, ev.RunFinished):
            self._flush(len(self._unprinted))
        super().on_event(event)
        match event:
            case ev.Waiting():
                self._waiting = f"waiting for {one_line(event.model, 40)}: {one_line(event.reason, 60)}"
            case ev.Replied():
                self._waiting = ""
                if event.agent == ev.LEAD:
                    self._announce(event.calls)
            case ev.ToolFinished(agent=ev.LEAD):
                self._result(event)
            case ev.TodosChanged(agent=ev.LEAD):
                self.print("\n".join(f"  {todo_line(todo)}" for todo in event.todos))
            case ev.FileChanged(layer="") if self.is_in_a_turn and event.agent != UNDO:
                self._changed(event)

    def print(self, text: str, style: str = "") -> None:
        self._show(Text(printable(text), style))

    def markdown(self, text: str) -> None:
        self._show(_Answer(printable(text)))

    def diff(self, patch: str, most: int | None = None) -> None:
        lines = patch.removesuffix("\n").split("\n")
        self._show(Text("\n").join(Text(printable(line), _COLOURS.get(line[:1], "")) for line in lines[:most]))
        if most and len(lines) > most:
            self.print(f"… {len(lines) - most:,} more lines; /diff shows all", "dim")

    def _show(self, renderable: Any) -> None:
        with self._console.capture() as captured:
            self._console.print(renderable, soft_wrap=isinstance(renderable, Text))
        sys.stdout.write(captured.get())
        sys.stdout.flush()

    def _stream(self, text: str) -> None:
        """Markdown can be drawn only a whole block at a time."""
        self.streamed = (self.streamed if self._unprinted else "") + text
        self._unprinted += text
        ends = [
            match.end() for match in _BLOCK_END.finditer(self._unprinted, max(0, len(self._unprinted) - len(text) - 2))
        ]
        if end := next((end for end in ends[::-1] if len(_FENCE.findall(self._unprinted, 0, end)) % 2 == 0), 0):
            self._flush(end)

    def _flush(self, end: int) -> None:
        block, self._unprinted = self._unprinted[:end], self._unprinted[end:]
        if block.strip():
            self.markdown(block)
            self.print("")

    def _announce(self, calls: list[ev.ToolCall]) -> None:
        for call in calls:
            subject = "" if call.name == "write_todos" else as_text(next(iter(call.args.values()), ""))
            self.print(f"• {call.name} {one_line(subject, max(20, self._console.width - len(call.name) - 4))}", "bold")

    def _result(self, event: ev.ToolFinished) -> None:
        output = as_text(event.output)
        if not event.ok:
            self.print(f"  {event.name}: {one_line(output, 300)}", "red")
        elif event.name == "execute":
            lines = output.splitlines()
            cut = [f"… {len(lines) - _OUTPUT_LINES:,} earlier lines"] if len(lines) > _OUTPUT_LINES else []
            self.print("\n".join(f"  {line[:300]}" for line in [*cut, *lines[-_OUTPUT_LINES:]]), "dim")

    def _changed(self, event: ev.FileChanged) -> None:
        change = change_of(event)
        before, self._versions[event.path] = self._versions.get(event.path, change.before), change.after
        self._diffs += 1
        if self._diffs <= _DIFFS_IN_A_TURN:
            self.diff(unified_diff(event.path, Change(before, change.after)), _DIFF_LINES)
        elif self._diffs == _DIFFS_IN_A_TURN + 1:
            self.print("… more files are changing; /diff shows all", "dim")
