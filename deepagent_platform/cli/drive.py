"""Runs a session from the terminal: progress, approvals, signals, the answer and the exit code."""

import asyncio
import os
import shlex
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Literal

import uvloop

from deepagent_platform.cli import tuning
from deepagent_platform.cli.approving import QUESTION, shown_call, verdict_of
from deepagent_platform.cli.options import Flags
from deepagent_platform.cli.progress import Lines, Progress
from deepagent_platform.cli.starter import refresh_schemas
from deepagent_platform.cli.terminal import answer, answer_json, is_interactive, say, stdout
from deepagent_platform.config.environment import export_dotenv
from deepagent_platform.report.overview import summary
from deepagent_platform.runtime.options import RunKind
from deepagent_platform.runtime.outcome import Outcome
from deepagent_platform.runtime.session import Session
from deepagent_platform.store.database import RunInfo
from deepagent_platform.team import Team
from deepagent_platform.tools.approvals import Approval, Approver, Declined
from deepagent_platform.util.text import as_text, count, to_json
from deepagent_platform.workspace.view import Workspace

Action = Callable[[Session], Coroutine[Any, Any, Outcome]]
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SECONDS_TO_STOP = 5


def _asker(progress: Progress, workspace: Callable[[], Workspace]) -> Approver:
    async def ask(request: Approval) -> bool | Literal["always"] | Declined:
        from prompt_toolkit import PromptSession
        from prompt_toolkit.output import create_output

        with progress.suspended():
            say("\n".join(filter(None, shown_call(request, workspace()))).rstrip("\n"))
            prompt: PromptSession[str] = PromptSession(output=create_output(sys.stderr), interrupt_exception=EOFError)
            try:
                reply = await prompt.prompt_async(QUESTION, handle_sigint=False)
            except EOFError:
                signal.raise_signal(signal.SIGINT)
                await asyncio.Event().wait()
        return verdict_of(reply)

    return ask


def _progress_for(flags: Flags) -> Progress:
    if flags.quiet:
        return Progress()
    if not sys.stderr.isatty() or (flags.as_json and stdout().isatty()):
        return Lines()
    from deepagent_platform.cli.panel import Panel

    panel = Panel()
    return Lines() if panel.console.is_dumb_terminal else panel


@asynccontextmanager
async def opened(
    flags: Flags, team: Team, run: RunKind | RunInfo, *, progress: Progress | None = None, **options: Any
) -> AsyncIterator[tuple[Session, Progress]]:
    stdout()
    export_dotenv(team.registry.dotenv)
    refresh_schemas(team.registry.path)
    progress = progress or _progress_for(flags)
    options.setdefault("approver", _asker(progress, lambda: session.run.workspace) if is_interactive() else None)
    async with team.session(
        run,
        on_event=progress.on_event,
        allow=flags.allow,
        cache=flags.cache,
        batch=flags.batch,
        watch=flags.watch,
        checks=flags.checks,
        **options,
    ) as session:
        # By then the provider's SDK is imported too.
        asyncio.get_running_loop().call_later(0.5, tuning.collect_garbage_again)
        yield session, progress


def _leave_at_once() -> None:
    say(f"interrupted; a tool did not let go, but what was stored is kept\ngo on with: {program()} resume")
    os._exit(130)


@contextmanager
def cancelling_on_signals(work: asyncio.Task[Any]) -> Iterator[None]:
    """The handlers are Python's own and not the loop's, so that they run even if a user's code blocks the loop."""
    loop = asyncio.get_running_loop()
    deadline = threading.Timer(_SECONDS_TO_STOP, _leave_at_once)
    deadline.daemon = True

    def cancel(*_: object) -> None:
        loop.call_soon_threadsafe(work.cancel)
        if deadline.ident is None:
            deadline.start()

    is_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = [number for number in _STOP_SIGNALS if not (number == signal.SIGHUP and is_nohup)]
    before = {number: signal.signal(number, cancel) for number in numbers}
    try:
        yield
    finally:
        deadline.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)


async def perform(session: Session, progress: Progress, action: Action) -> Outcome:
    """Ctrl-C cancels the action, and nothing else."""
    work = asyncio.create_task(action(session))
    try:
        with cancelling_on_signals(work), progress.showing(session.state):
            return await work
    except asyncio.CancelledError:
        if session.state.finish is None:
            raise KeyboardInterrupt from None
        return Outcome.of(session.id, session.state)


def program() -> str:
    """The Makefile runs a program that need not be on the PATH."""
    return os.environ.get("DEEPAGENT_PROGRAM", "deepagent")


def closing_words(flags: Flags, outcome: Outcome, *, in_chat: bool = False) -> None:
    def command(name: str, options: str = "") -> str:
        words = [program(), name, outcome.id]
        if flags.config != Path("agents.yaml"):
            words += ["--config", str(flags.config)]
        if flags.workspace:
            words += ["--workspace", str(flags.workspace)]
        return f"{shlex.join(words)} {options}".rstrip()

    if outcome.files:
        how = f"write with: {'/apply' if in_chat else command('apply')}"
        if outcome.code == "check_failed":
            how = f"see with: {command('apply', '--dry-run --no-check')}"
        say(f"{count(len(outcome.files), 'virtual file')}; {how}")
    if not flags.quiet:
        say(f"run {outcome.id}: {summary(outcome.totals)}")
    if outcome.status == "done":
        return
    if outcome.code == "check_failed":
        say(outcome.reason)
        return
    say(outcome.reason if outcome.status == "interrupted" else f"not finished: {outcome.reason}")
    if not in_chat:
        needs_a_change = outcome.status == "incomplete" and not outcome.totals.failed
        condition = "if you can remove the cause, " if needs_a_change else ""
        say(f"{condition}go on with: {command('resume', outcome.resume_flags)}")
    elif set(shlex.split(outcome.resume_flags)) - {"--allow", *flags.allow} or not is_interactive():
        # A chat holds its run, and cannot take new flags.
        say(f"leave the chat, and go on with: {command('resume', outcome.resume_flags)}")
    else:
        say("go on with: /resume")


async def _present(flags: Flags, session: Session, outcome: Outcome) -> int:
    """Print the answer. Returns the exit code of a run that is done."""
    if session.state.start.options["presentation"].get("review"):
        from deepagent_platform.cli.review_report import present

        return await present(session, prints=not flags.as_json)
    if session.state.start.options["presentation"].get("map"):
        from deepagent_platform.cli.map_report import present_table

        return await present_table(session, prints=not flags.as_json)
    if outcome.answer is not None and not flags.as_json:
        (answer if isinstance(outcome.answer, str) else answer_json)(as_text(outcome.answer, 2))
    return 0


def drive(flags: Flags, team: Team, run: RunKind | RunInfo, action: Action, **options: Any) -> int:
    async def main() -> int:
        async with opened(flags, team, run, **options) as (session, progress):
            if flags.as_json:
                answer_json(to_json(session.state.start))
                session.journal.listeners.append(lambda event: answer_json(to_json(event)))
            if session.state.start.options["presentation"].get("pull_request"):
                from deepagent_platform.cli.review_report import stored_pull_request

                stored_pull_request(session.state, session.registry.env)
            outcome = await perform(session, progress, action)
            code = await _present(flags, session, outcome)
            if running := sum(not batch.has_ended for batch in session.state.batches.values()):
                say(f"batches that go on at the provider: {running}; a resume collects them")
            closing_words(flags, outcome)
            if outcome.code == "check_failed":
                return 1
            return {"done": code, "interrupted": 130}.get(outcome.status, 3)

    return uvloop.run(main())
