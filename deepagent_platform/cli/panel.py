"""Progress as a live panel. It is drawn from the run's counters, so 2,000 tasks cost no more than 20."""

import itertools
import time
from collections import Counter

from rich.console import Console
from rich.live import Live
from rich.text import Text

from deepagent_platform import events as ev
from deepagent_platform.cli.progress import Talkative
from deepagent_platform.report.overview import cost_of, todo_line
from deepagent_platform.store.state import TaskStatus
from deepagent_platform.util.text import count, one_line, printable

_COLOURS: dict[TaskStatus, str] = {
    "done": "green",
    "cached": "blue",
    "failed": "red",
    "running": "yellow",
    "queued": "dim",
    "unfinished": "dim",
}
_MOST_TODOS, _MOST_PHASES, _MOST_RUNNING = 6, 4, 6


def _plain(text: str, style: str = "") -> Text:
    return Text(printable(one_line(text, 200)), style)


class Panel(Talkative):
    interval = 0.25

    def __init__(self) -> None:
        super().__init__()
        self.console = Console(stderr=True)
        self._live: Live | None = None
        self._waits: list[ev.Waiting] = []
        self._began = time.time()

    def on_event(self, event: ev.Event) -> None:
        super().on_event(event)
        if isinstance(event, ev.Waiting):
            self._waits.append(event)
        elif isinstance(event, ev.Said) and event.kind == "prompt":
            self._began = event.at

    def clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def refresh(self) -> None:
        if self._live is None:
            self._live = Live(
                console=self.console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()
        lines = [*self._todos(), *self._phases(), *self._running()][: max(1, self.console.height - 4)]
        frame = Text("\n", no_wrap=True, overflow="ellipsis").join([*lines, *self._footer()])
        self._live.update(frame, refresh=True)

    def _todos(self) -> list[Text]:
        todos = self.state.lead.todos
        first_open = next((index for index, todo in enumerate(todos) if todo.status != "completed"), 0)
        start = max(0, min(first_open - 1, len(todos) - _MOST_TODOS))
        styles = {"completed": "dim", "in_progress": "bold", "pending": ""}
        return [Text(printable(todo_line(todo)), styles[todo.status]) for todo in todos[start : start + _MOST_TODOS]]

    def _phases(self) -> list[Text]:
        phases = self.state.phases
        names = [*phases]
        shown = sorted(names, key=lambda name: bool(phases[name]["running"] or phases[name]["queued"]))[-_MOST_PHASES:]
        lines = []
        if len(names) > len(shown):
            lines.append(Text(count(len(names) - len(shown), "other phase"), "dim"))
        for name in sorted(shown, key=names.index):
            title = _plain(name, "bold")
            title.truncate(18, overflow="ellipsis", pad=True)
            counts = phases[name]
            settled = counts["done"] + counts["cached"] + counts["failed"]
            tally = [
                Text(f"{counts[status]} {status}", colour) for status, colour in _COLOURS.items() if counts[status]
            ]
            lines += [
                Text.assemble(title, " ", self._bar(counts), f" {settled}/{counts.total()}"),
                Text("  ") + Text(", ").join(tally),
            ]
        return lines

    def _bar(self, counts: Counter[TaskStatus]) -> Text:
        width = max(10, min(50, self.console.width - 32))
        bar, counted = Text(), 0
        for status, colour in _COLOURS.items():
            counted += counts[status]
            glyph = "█" if status in ("done", "cached", "failed") else "▒" if status == "running" else "░"
            bar.append(glyph * (round(width * counted / counts.total()) - len(bar)), colour)
        return bar

    def _running(self) -> list[Text]:
        running, now = self.state.running, time.time()
        lines = [
            Text.assemble(
                (f"  {now - (task.started or now):5.1f}s ", "dim"),
                _plain(task.subagent, "cyan"),
                " ",
                _plain(task.label),
            )
            for task in itertools.islice(running.values(), _MOST_RUNNING)
        ]
        if len(running) > len(lines):
            lines.append(Text(f"         and {len(running) - len(lines)} more", "dim"))
        return lines

    def _footer(self) -> list[Text]:
        now, totals = time.time(), self.state.totals
        self._waits = [wait for wait in self._waits if wait.at + wait.seconds > now]
        waits = [
            _plain(
                f"{count(len(self._waits), 'call')} waiting {wait.at + wait.seconds - now:.0f}s for {wait.model}: "
                f"{wait.reason}",
                "yellow",
            )
            for wait in self._waits[-1:]
        ]
        return [*waits, Text(f"{now - self._began:.0f}s · {count(totals.tokens, 'token')} · {cost_of(totals)}", "dim")]
