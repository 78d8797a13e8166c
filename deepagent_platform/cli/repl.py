"""`deepagent chat`."""

import sys
from collections.abc import Awaitable, Callable

import uvloop

from deepagent_platform.cli.drive import Action, closing_words, opened, perform
from deepagent_platform.cli.options import Flags
from deepagent_platform.cli.terminal import answer, is_interactive, say
from deepagent_platform.errors import DeepAgentError
from deepagent_platform.report.overview import todo_line
from deepagent_platform.runtime.options import RunKind
from deepagent_platform.runtime.session import Session
from deepagent_platform.store.database import RunInfo
from deepagent_platform.team import Team
from deepagent_platform.util.text import one_line, suggest
from deepagent_platform.util.threads import in_thread

_HELP = """/agents   the subagents, as loaded now
/todos    the lead's plan
/apply    write the virtual files to the disk
/resume   go on with a turn that was cancelled or stopped
/help     this list
/exit     leave; so does Ctrl-D
Alt-Enter, or a backslash before Enter, starts a new line. Ctrl-C cancels the turn."""
_COMMANDS: dict[str, Callable[[Session], str]] = {
    "/help": lambda _: _HELP,
    "/apply": lambda session: session.apply(),
    "/agents": lambda session: (
        "\n".join(f"{name}: {one_line(agent.description, 100)}" for name, agent in session.registry.subagents.items())
        or "none"
    ),
    "/todos": lambda session: "\n".join(map(todo_line, session.state.lead.todos)) or "no todos",
}


def _line_reader(team: Team) -> Callable[[], Awaitable[str | None]]:
    async def piped() -> str | None:
        line = await in_thread(sys.stdin.buffer.readline)
        return line.decode(errors="replace").rstrip("\r\n") if line else None

    if not is_interactive():
        return piped
    from prompt_toolkit import PromptSession
    from prompt_toolkit.history import FileHistory
    from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
    from prompt_toolkit.patch_stdout import patch_stdout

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
    history = FileHistory(team.store().folder / "history")
    prompt: PromptSession[str] = PromptSession(
        "> ", multiline=True, key_bindings=keys, history=history, prompt_continuation="  "
    )

    async def typed() -> str | None:
        try:
            with patch_stdout():
                return await prompt.prompt_async()
        except KeyboardInterrupt:
            return ""
        except EOFError:
            return None

    return typed


def _action(line: str, session: Session) -> Action | None:
    """What a line asks the lead to do. Commands that need no model are served here."""
    word = line.strip()
    if word == "/resume":
        return lambda session: session.resume()
    if word in _COMMANDS:
        answer(_COMMANDS[word](session))
    elif word.startswith("/") and word[1:].isalpha():
        say(f"unknown command {word}{suggest(word, [*_COMMANDS, '/resume', '/exit'])}")
    elif word:
        return lambda session: session.ask(line)
    return None


def converse(flags: Flags, team: Team, run: RunKind | RunInfo) -> int:
    async def main() -> int:
        code = 0
        async with opened(flags, team, run, stream_text=True) as (session, progress):
            read = _line_reader(team)
            say(f"chat {session.id}; /help lists the commands")
            while (line := await read()) is not None and line.strip() not in ("/exit", "/quit"):
                try:
                    if (action := _action(line, session)) is None:
                        continue
                    outcome = await perform(session, progress, action)
                except (DeepAgentError, OSError) as error:
                    say(f"error: {error}")
                    code = getattr(error, "exit_code", 3)
                    continue
                if outcome.answer and outcome.answer != progress.streamed.strip():
                    answer(outcome.answer)
                closing_words(flags, outcome, in_chat=True)
                code = {"done": 0, "interrupted": 130}.get(outcome.status, 3)
        return 0 if is_interactive() else code

    return uvloop.run(main())
