"""The commands that run something."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from deepagent_platform.cli.options import CHAT, RUN, Flags, pairs, with_flags
from deepagent_platform.cli.terminal import answer, say
from deepagent_platform.errors import UsageError
from deepagent_platform.interpreter.process import Process
from deepagent_platform.util.text import as_text, table

if TYPE_CHECKING:
    from deepagent_platform.config.workflows import Workflow
    from deepagent_platform.team import Team

_MAX_INPUT_BYTES = 128 * 2**20


def _standard_input() -> str:
    if sys.stdin.isatty():
        say("reading from the terminal; end with Ctrl-D")
    data = sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1)
    if len(data) > _MAX_INPUT_BYTES:
        raise UsageError(f"standard input is past the limit of {_MAX_INPUT_BYTES:,} bytes")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"standard input is not UTF-8 text (line {data.count(10, 0, error.start) + 1})") from None


@click.command()
@click.argument("prompt")
@click.option("--continue", "continues", is_flag=True, help="Add a turn to the latest conversation.")
@click.option("--run", "run_id", metavar="RUN", help="Add a turn to this conversation.")
@with_flags(RUN)
def run(flags: Flags, prompt: str, continues: bool, run_id: str | None) -> int:
    """Give the lead a PROMPT; "-" reads it from standard input."""
    prompt = _standard_input() if prompt == "-" else prompt
    if not prompt.strip():
        raise UsageError('the prompt is empty; say what the team should do, as in PROMPT="Review src"')
    process = Process()
    from deepagent_platform.cli.drive import drive

    team = flags.team()
    if not (continues or run_id):
        return drive(flags, team, "run", lambda session: session.ask(prompt), process=process)
    with team.store() as store:
        found = [store.find(run_id)] if run_id else store.runs("kind IN ('run', 'chat')", limit=1)
    if not found or found[0].kind == "workflow":
        raise UsageError('there is no such conversation to add to; "deepagent runs" lists what is stored')
    team, stored, _ = team.reopened(found[0].id)
    return drive(flags, team, stored, lambda session: session.ask(prompt), process=process)


def run_workflow(
    flags: Flags,
    name: str,
    args: dict[str, Any],
    presentation: dict[str, Any],
    check: Callable[["Team"], None] | None = None,
) -> int:
    process = Process()
    from deepagent_platform.cli.drive import drive

    team = flags.team()
    saved = team.registry.workflow(name)
    try:
        title = saved.title(args)
    except UsageError as error:
        raise UsageError(str(error) if presentation else f"{error}\n\n{_described(saved)}") from None
    if check:
        check(team)
    stdin = _standard_input() if args.get("input") == "-" else None
    return drive(
        flags,
        team,
        "workflow",
        lambda session: session.workflow(name, args, stdin),
        process=process,
        title=title,
        presentation=presentation,
    )


def _described(saved: "Workflow") -> str:
    rows = []
    for key, argument in saved.meta.args.items():
        note = " (required)" if argument.required else ""
        if not argument.required and argument.default not in (None, []):
            note = f" (default: {as_text(argument.default)})"
        rows.append((f"  -a {key}=...", argument.description + note))
    return "\n".join([f"{saved.name}: {saved.meta.description}", table(rows)]).strip()


@click.command(add_help_option=False)
@click.argument("name", required=False)
@click.option("--help", "-h", "wants_help", is_flag=True, help="Show this message, or with NAME its arguments.")
@click.option(
    "--arg",
    "-a",
    "given",
    multiple=True,
    callback=pairs,
    metavar="NAME=VALUE",
    help="An argument; repeat it for a list. input=- reads standard input.",
)
@with_flags(RUN)
def workflow(flags: Flags, name: str | None, wants_help: bool, given: list[tuple[str, str]]) -> int:
    """Run the saved workflow NAME, with no lead. Without NAME, list them."""
    if wants_help:
        answer(_described(flags.team().registry.workflow(name)) if name else click.get_current_context().get_help())
        return 0
    if name is None:
        answer(table([(saved.name, saved.meta.description) for saved in flags.team().registry.workflows.values()]))
        say('"deepagent workflow NAME --help" lists its arguments')
        return 0
    values: dict[str, list[str]] = {}
    for key, value in given:
        values.setdefault(key, []).append(value)
    return run_workflow(flags, name, {key: items[0] if len(items) == 1 else items for key, items in values.items()}, {})


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--retry-failed", is_flag=True, help="Also try again the tasks that failed for a lasting cause.")
@with_flags(RUN)
def resume(flags: Flags, run_id: str | None, retry_failed: bool) -> int:
    """Go on with a run; by default the latest that is not done."""
    process = Process()
    from deepagent_platform.cli.drive import drive

    team, stored, warning = flags.team().reopened(run_id, unfinished=True)
    return drive(
        flags,
        team,
        stored,
        lambda session: session.resume(),
        warning=warning,
        process=process,
        retry_failed=retry_failed,
    )


@click.command()
@click.option(
    "--continue",
    "run_id",
    is_flag=False,
    flag_value="",
    metavar="[RUN]",
    help="Reopen a conversation; by default the latest chat.",
)
@with_flags(CHAT)
def chat(flags: Flags, run_id: str | None) -> int:
    """Talk with the lead, while the config reloads as you save it."""
    from deepagent_platform.cli.chat.loop import converse

    flags.watch = True
    if run_id is None:
        return converse(flags, flags.team(), "chat")
    team, stored, _ = flags.team().reopened(run_id, kind="chat")
    if stored.kind == "workflow":
        raise UsageError(f'run {stored.id} is a workflow, which has no conversation; use "deepagent resume"')
    return converse(flags, team, stored)
