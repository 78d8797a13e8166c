"""A chat in a terminal. The line for typing stays open during a turn, for messages and approvals."""

import asyncio
import signal
from collections import deque
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Literal

from prompt_toolkit.patch_stdout import patch_stdout

from deepagent_platform.cli.approving import QUESTION, shown_call, verdict_of
from deepagent_platform.cli.chat.commands import HELP
from deepagent_platform.cli.chat.line import line_reader
from deepagent_platform.cli.chat.screen import Screen
from deepagent_platform.cli.drive import Action, perform
from deepagent_platform.runtime.outcome import Outcome
from deepagent_platform.runtime.session import Session
from deepagent_platform.tools.approvals import Approval, Declined

_CTRL_C = "\x03"


class TerminalChat:
    def __init__(self) -> None:
        self.screen = Screen()
        self._reply: asyncio.Future[str] | None = None
        self._queued: deque[str] = deque()
        self._draft = ""
        self._is_held = False

    def above_the_line(self) -> AbstractContextManager[None]:
        """While it holds, whatever is printed goes above the line for typing."""
        return patch_stdout(raw=True)

    def open(self, session: Session, history: Path) -> None:
        self._session = session
        self._line = line_reader(history, HELP, session.run.workspace, self._message)

    def _message(self) -> str:
        if self._reply:
            return QUESTION
        if self._is_held:
            return "an approval waits until you have sent or cleared this line\n> "
        return f"{self.screen.status()}\n> " if self.screen.is_in_a_turn else "> "

    async def _typed(self) -> str | None:
        """None for Ctrl-D. What was half typed when it is cancelled comes back next time."""
        draft, self._draft = self._draft, ""
        try:
            line = await self._line.prompt_async(default=draft, handle_sigint=False)
        except KeyboardInterrupt:
            return _CTRL_C
        except EOFError:
            return None
        except asyncio.CancelledError:
            self._draft = self._line.default_buffer.text
            raise
        self.screen.print(f"> {line}", "cyan")
        return line

    async def read(self) -> str | None:
        line = self._queued.popleft() if self._queued else await self._typed()
        return "" if line == _CTRL_C else line

    async def approve(self, request: Approval) -> bool | Literal["always"] | Declined:
        # The rest of a line that is being typed must not pass for the answer.
        self._is_held = True
        try:
            while self._line.default_buffer.text:
                await asyncio.sleep(0.1)
            call, diff = shown_call(request, self._session.run.workspace)
            self.screen.print(call, "yellow")
            if diff:
                self.screen.diff(diff)
            self._reply = asyncio.get_running_loop().create_future()
            return verdict_of(await self._reply)
        finally:
            self._reply, self._is_held = None, False

    async def perform(self, action: Action) -> Outcome:
        session = self._session

        async def noted(session: Session) -> Outcome:
            listening = asyncio.create_task(self._listen())
            try:
                return await action(session)
            finally:
                listening.cancel()
                with suppress(asyncio.CancelledError):
                    await listening

        self.screen.begin_turn(session.state)
        try:
            outcome = await perform(session, self.screen, noted)
        finally:
            self.screen.is_in_a_turn = False
        if unheard := session.unheard():
            self._queued.appendleft(unheard)
        if outcome.status != "done" and self._queued:
            self.screen.print(
                "\n".join(f"not sent: {line}" for line in self._queued) + "\nUp brings a line back", "dim"
            )
            self._queued.clear()
        return outcome

    async def _listen(self) -> None:
        while (line := await self._typed()) not in (None, _CTRL_C):
            assert line is not None
            if self._reply and not self._reply.done():
                self._reply.set_result(line)
            elif line.strip() and (line.startswith("/") or "@" in line or not self._session.interject(line)):
                self._queued.append(line)
                self.screen.print("this waits for the end of the turn", "dim")
        signal.raise_signal(signal.SIGINT)
