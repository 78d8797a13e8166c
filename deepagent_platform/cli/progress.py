"""Progress on stderr as plain lines, for logs and pipes."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from deepagent_platform import events as ev
from deepagent_platform.cli.terminal import answer, say
from deepagent_platform.report.overview import check_run, counts_line, todo_line
from deepagent_platform.store.state import RunState
from deepagent_platform.util.text import one_line

_SHOWN_FAILURES = 10


class Progress:
    """Prints warnings and streamed text, and no progress."""

    interval: float | None = None
    state: RunState

    def __init__(self) -> None:
        self._is_mid_line = False
        self._is_suspended = False
        self._held: list[str] = []
        self.streamed = ""
        """The lead's latest reply, as far as it has been printed."""

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.TextStreamed):
            self.clear()
            self.streamed = (self.streamed if self._is_mid_line else "") + event.text
            self._is_mid_line = True
            answer(event.text, end="")
        elif isinstance(event, ev.Notice):
            self.notice(event)
        elif self._is_mid_line:
            self._is_mid_line = False
            answer("")

    def notice(self, event: ev.Notice) -> None:
        if event.level == "warning":
            self.print(event.text if "warning" in event.text else f"warning: {event.text}")

    def print(self, text: str) -> None:
        if self._is_suspended:
            self._held.append(text)
        else:
            self.clear()
            say(text)

    def refresh(self) -> None:
        """Called every `interval` seconds."""

    def clear(self) -> None:
        """Make way for other output."""

    @contextmanager
    def suspended(self) -> Iterator[None]:
        self.clear()
        self._is_suspended = True
        try:
            yield
        finally:
            self._is_suspended = False
            while self._held:
                say(self._held.pop(0))

    @contextmanager
    def showing(self, state: RunState) -> Iterator[None]:
        async def tick() -> None:
            while self.interval:
                await asyncio.sleep(self.interval)
                if not (self._is_mid_line or self._is_suspended):
                    self.refresh()

        self.state, self.streamed = state, ""
        ticker = asyncio.create_task(tick())
        try:
            yield
        finally:
            ticker.cancel()
            self.clear()


class Talkative(Progress):
    """Also prints notices, the scripts' logs and checks, and the first failures."""

    _failures = 0

    def on_event(self, event: ev.Event) -> None:
        super().on_event(event)
        if isinstance(event, ev.ScriptLogged):
            self.print(f"log: {one_line(event.text, 300)}")
        elif isinstance(event, ev.CheckFinished) and event.agent in self.state.scripts and not event.is_trial:
            run = check_run(event, self.state)
            self.print(f"{run.verdict}: {run.title}")
        elif isinstance(event, ev.TaskFinished) and event.error and self._failures < _SHOWN_FAILURES:
            self._failures += 1
            label = self.state.tasks[event.task].label
            self.print(f"failed: {label}: [{event.error.code}] {one_line(event.error.message, 300)}")

    def notice(self, event: ev.Notice) -> None:
        if event.level == "warning":
            super().notice(event)
        else:
            self.print(event.text)


class Lines(Talkative):
    interval = 3

    def __init__(self) -> None:
        super().__init__()
        self._shown: dict[str, str] = {}
        self._waiting: ev.Waiting | None = None

    def on_event(self, event: ev.Event) -> None:
        super().on_event(event)
        if isinstance(event, ev.TodosChanged) and event.agent == ev.LEAD:
            self.print("\n".join(f"plan: {todo_line(todo)}" for todo in event.todos))
        elif isinstance(event, ev.Waiting):
            self._waiting = event
        elif isinstance(event, ev.RunFinished):
            self._waiting = None
            self.refresh()

    def refresh(self) -> None:
        now = {name: counts_line(counts.items()) for name, counts in self.state.phases.items()}
        for name in [name for name in now if now[name] != self._shown.get(name)][-8:]:
            self.print(f"phase {one_line(name, 100)}: {now[name]}")
        if self._waiting:
            self.print(f"waiting up to {self._waiting.seconds:.1f} s for {self._waiting.model}: {self._waiting.reason}")
        self._shown, self._waiting = now, None
