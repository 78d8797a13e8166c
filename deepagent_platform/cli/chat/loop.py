"""The chat's loop, in a terminal or on pipes."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import uvloop

from deepagent_platform.cli.chat.commands import Commands, Reopen, as_typed
from deepagent_platform.cli.drive import Action, closing_words, opened, perform
from deepagent_platform.cli.options import Flags
from deepagent_platform.cli.progress import Progress
from deepagent_platform.cli.terminal import answer, answer_diff, is_interactive, say, stdout
from deepagent_platform.errors import DeepAgentError
from deepagent_platform.report.overview import todo_line
from deepagent_platform.runtime.options import RunKind
from deepagent_platform.runtime.session import Session
from deepagent_platform.store.database import RunInfo
from deepagent_platform.team import Team
from deepagent_platform.util.text import count, cut_middle, one_line
from deepagent_platform.util.threads import in_thread

if TYPE_CHECKING:
    from deepagent_platform.cli.chat.terminal_chat import TerminalChat


class _Plain:
    print = staticmethod(answer)
    diff = staticmethod(answer_diff)


def _where_it_stood(session: Session) -> str:
    state = session.state
    lines = [
        f"you: {one_line(as_typed(state.lead.prompt), 300)}",
        f"lead: {cut_middle(state.lead.last_text, 1500) or '(no answer)'}",
    ]
    lines += map(todo_line, state.lead.open_todos)
    if state.virtual_files:
        lines.append(f"{count(len(state.virtual_files), 'virtual file')}; /diff shows them")
    if not state.lead.last_text or state.lead.calls:
        lines.append("that turn did not end; /resume goes on with it")
    return "\n".join(lines)


class _Chat:
    def __init__(self, flags: Flags, team: Team, terminal: "TerminalChat | None") -> None:
        self._flags, self._team, self._terminal = flags, team, terminal
        self.code = 0

    async def talk(self, run: RunKind | RunInfo) -> None:
        terminal, is_first = self._terminal, True
        options: dict[str, Any] = {"progress": terminal.screen, "approver": terminal.approve} if terminal else {}
        while True:
            async with opened(self._flags, self._team, run, stream_text=True, **options) as (session, progress):
                if terminal:
                    terminal.open(session, self._team.store().folder / "history")
                if not isinstance(run, RunInfo) or is_first:
                    say(f"chat {session.id}; /help lists the commands")
                if is_first and session.state.lead.prompt:
                    say(_where_it_stood(session))
                if (reopen := await self._lines(session, progress)) is None:
                    return
                if reopen.model is None and session.state.virtual_files:
                    say(f"the earlier chat's changes are kept: deepagent apply {session.id}")
            run, is_first = "chat", False
            if reopen.model and (session.state.lead.entries or session.state.scripts):
                self._team, run, _ = self._team.reopened(session.id)

    async def _read(self) -> str | None:
        if self._terminal:
            return await self._terminal.read()
        line = await in_thread(sys.stdin.buffer.readline)
        return line.decode(errors="replace").rstrip("\r\n") if line else None

    async def _lines(self, session: Session, progress: Progress) -> Reopen | None:
        commands = Commands(session, self._terminal.screen if self._terminal else _Plain())
        while (line := await self._read()) is not None and line.strip().partition(" ")[0] not in ("/exit", "/quit"):
            try:
                if isinstance(asked := commands.take(line), Reopen):
                    if asked.model:
                        team = (flags := replace(self._flags, model=asked.model)).team()
                        model = team.registry.model(team.registry.lead.model)
                        say(f"the lead, and subagents that name no model, now use {model.model}")
                        self._flags, self._team = flags, team
                    return asked
                if asked:
                    commands.undoing.note_turn()
                    await self._turn(session, progress, asked)
            except (DeepAgentError, OSError) as error:
                say(f"error: {error}")
                self.code = getattr(error, "exit_code", 3)
        return None

    async def _turn(self, session: Session, progress: Progress, action: Action) -> None:
        terminal = self._terminal
        outcome = await (terminal.perform(action) if terminal else perform(session, progress, action))
        if isinstance(outcome.answer, str) and outcome.answer != progress.streamed.strip():
            (terminal.screen.markdown if terminal else answer)(outcome.answer)
        closing_words(self._flags, outcome, in_chat=True)
        self.code = {"done": 0, "interrupted": 130}.get(outcome.status, 3)


def converse(flags: Flags, team: Team, run: RunKind | RunInfo) -> int:
    terminal = None
    if is_interactive() and stdout().isatty():
        from deepagent_platform.cli.chat.terminal_chat import TerminalChat

        terminal = TerminalChat()
    chat = _Chat(flags, team, terminal)

    async def main() -> None:
        with terminal.above_the_line() if terminal else nullcontext():
            await chat.talk(run)

    uvloop.run(main())
    return 0 if is_interactive() else chat.code
