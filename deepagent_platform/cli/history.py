"""The commands that look at stored runs."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from deepagent_platform.cli.options import CONFIG, WORKSPACE, Flags, with_flags
from deepagent_platform.cli.terminal import answer, answer_diff, answer_json, say
from deepagent_platform.errors import UsageError
from deepagent_platform.util.text import count, one_line, to_json

if TYPE_CHECKING:
    from deepagent_platform.store.database import Store

_RUN = click.argument("run_id", metavar="[RUN]", required=False)
_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _store(flags: Flags) -> "Store":
    """Stored runs open even while the config is broken."""
    from deepagent_platform.store.database import Store

    return Store(flags.root)


@click.command()
@click.option(
    "--prune", is_flag=True, help="Delete runs that are done, with their cached results, except the latest --keep."
)
@click.option("--keep", type=click.IntRange(0), default=20, show_default=True)
@click.option(
    "--all", "everything", is_flag=True, help="With --prune, also delete unfinished runs and those with virtual files."
)
@with_flags([*CONFIG, _JSON])
def runs(flags: Flags, prune: bool, keep: int, everything: bool) -> int:
    """List the stored runs, the latest first."""
    from deepagent_platform.report.overview import cost_of

    with _store(flags) as store:
        stored = store.runs()
        if prune:
            old = [
                run
                for run in stored[keep:]
                if everything or (run.status == "done" and not store.has_virtual_files(run.number))
            ]
            deleted = store.delete(old)
            say(f"deleted {count(deleted, 'run')}, kept {len(stored) - deleted:,}")
        elif flags.as_json:
            answer_json(to_json(stored, 2))
        elif not stored:
            say(f"no runs are stored in {store.folder}")
        else:
            rows = [("RUN", "STARTED", "STATUS", "TASKS", "FAILED", "COST", "WHAT")] + [
                (
                    run.id,
                    time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)),
                    run.status,
                    str(run.totals.tasks),
                    str(run.totals.failed),
                    cost_of(run.totals),
                    one_line(run.title, 60),
                )
                for run in stored
            ]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            answer("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
    return 0


@click.command()
@_RUN
@click.option("--html", is_flag=True, help="Write one self-contained page, and print its path.")
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Where --html writes.  [default: in .deepagent/]",
)
@with_flags([*CONFIG, _JSON])
def show(flags: Flags, run_id: str | None, html: bool, output: Path | None) -> int:
    """Show a run's plan, phases, tasks, failures and cost; by default the latest run's."""
    from deepagent_platform.report.overview import as_plain_text, overview

    with _store(flags) as store:
        run = store.find(run_id)
        view = overview(run, store.events(run.number))
    if html or output:
        from deepagent_platform.report.page import page

        output = output or store.folder / f"{run.id}.html"
        output.write_text(page(view), "utf-8")
        answer(str(output))
    elif flags.as_json:
        answer_json(to_json(view, 2))
    else:
        answer(as_plain_text(view))
    return 0


@click.command()
@_RUN
@click.option("--dry-run", is_flag=True, help="Only show the diff.")
@with_flags([*CONFIG, WORKSPACE])
def apply(flags: Flags, run_id: str | None, dry_run: bool) -> int:
    """Show the diff of a run's virtual files, and write them."""
    from deepagent_platform.store.state import RunState
    from deepagent_platform.workspace.apply import apply_files, tally
    from deepagent_platform.workspace.guard import Guard

    team, run, _ = flags.team().reopened(run_id)
    assert team.workspace
    folder = team.workspace.resolve()
    places = (folder, team.registry.root.resolve())
    if not flags.workspace and not any(_is_around(Path.cwd(), place) for place in places):
        raise UsageError(f"run {run.id} worked in {folder}, not here; name the folder to write to with --workspace")
    with team.store() as store, store.hold(run.id):
        changes = apply_files(
            RunState(store.events(run.number)).virtual_files.values(),
            Guard(str(folder), team.registry),
            lambda written: store.append(run.number, [written]),
            show=answer_diff,
            dry_run=dry_run,
        )
    say(tally(changes, str(folder), dry_run=dry_run))
    return 3 if any(change.refusal for change in changes) else 0


def _is_around(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
