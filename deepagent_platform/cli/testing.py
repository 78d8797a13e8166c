"""`deepagent test`."""

from pathlib import Path

import click

from deepagent_platform.cli.options import ALLOW, CONFIG, LIMITS, QUIET, VAR, Flags, require_folder, with_flags
from deepagent_platform.cli.terminal import say
from deepagent_platform.errors import UsageError


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "-k",
    "words",
    multiple=True,
    metavar="WORD",
    help="Run only cases with this in their name, or as their tag or target.",
)
@click.option("--record", is_flag=True, help="Call the model for what is not recorded, and update the recordings.")
@click.option("--live", is_flag=True, help="Call the model for everything.")
@click.option("--repeat", type=click.IntRange(1, 1000), default=1, help="With --live, run each case this often.")
@click.option(
    "--against", metavar="REF", help="Compare with the config at this git ref. Pays for what is not recorded."
)
@click.option(
    "--replay", is_flag=True, help="With --against, use only recordings: no key is needed, and nothing is paid."
)
@click.option("--model", "-m", "models", multiple=True, help="Use this model; repeat it to compare several.")
@click.option("--from", "from_run", metavar="RUN[:TASK]", help="Write a case from a stored run, or one of its tasks.")
@click.option("--watch", is_flag=True, help="On each save, run the cases that it touches.")
@click.option("--format", "form", type=click.Choice(["text", "json", "junit", "github"]), default="text")
@click.option("--output", "-o", type=click.Path(path_type=Path, dir_okay=False), help="Write the report to this file.")
@with_flags([*CONFIG, VAR, *LIMITS, ALLOW, QUIET])
def test(
    flags: Flags,
    paths: tuple[Path, ...],
    words: tuple[str, ...],
    record: bool,
    live: bool,
    repeat: int,
    against: str | None,
    replay: bool,
    models: tuple[str, ...],
    from_run: str | None,
    form: str,
    output: Path | None,
) -> int:
    """Run the cases in evals/, or in PATHS. By itself it replays recordings, and needs no key."""
    if from_run is not None:
        return _write_case(flags, from_run)
    if repeat > 1 and (record or not live):
        raise UsageError("--repeat goes with --live, and not with --record: a recording always answers the same")
    if against is not None and (len(models) > 1 or not against):
        raise UsageError("--against takes a branch or commit, and at most one --model")
    if replay and (record or live):
        raise UsageError("--replay does not go with --record or --live")
    require_folder(output)
    from deepagent_platform.cli.evaluating import TestCommand
    from deepagent_platform.evals.testing import Settings

    settings = Settings(record, live, repeat, against, list(dict.fromkeys(models)), flags.allow, replay)
    return TestCommand(flags, settings, paths, words, form, output).run()


def _write_case(flags: Flags, name: str) -> int:
    from deepagent_platform.config.faults import shown
    from deepagent_platform.evals.from_run import write_case

    path, notes = write_case(flags.team().registry, name)
    for note in notes:
        say(f"warning: {note}")
    say(f"created {shown(path)}; read it, then record it with: deepagent test --record {shown(path)}")
    return 0
