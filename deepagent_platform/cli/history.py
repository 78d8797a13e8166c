"""The commands that look at stored runs."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from deepagent_platform.cli.options import CONFIG, Flags, with_flags
from deepagent_platform.cli.terminal import answer, answer_json, say
from deepagent_platform.util.text import count, one_line, table, to_json

if TYPE_CHECKING:
    from deepagent_platform.store.database import Store
    from deepagent_platform.store.state import RunState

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
    from deepagent_platform.store.state import RunState

    with _store(flags) as store:
        stored = store.runs()
        if prune:
            old = [
                run
                for run in [run for run in stored if run.kind != "test"][keep:]
                + [run for run in stored if run.kind == "test"]
                if everything
                or run.kind == "test"
                or (run.status == "done" and not RunState(store.events(run.number)).virtual_files)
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
            answer(table(rows))
    return 0


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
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
    from deepagent_platform.store.state import RunState

    with _store(flags) as store:
        run = store.find(run_id)
        view = overview(run, store.events(run.number), state := RunState())
    if html or output:
        from deepagent_platform.report.page import page

        output = output or store.folder / f"{run.id}.html"
        output.write_text(page(view, state), "utf-8")
        answer(str(output))
    elif flags.as_json:
        answer_json(to_json(view, 2))
    else:
        answer(as_plain_text(view, _review_as_text(state)))
    return 0


def _review_as_text(state: "RunState") -> str | None:
    if (script := state.turn_review) is None:
        return None
    from deepagent_platform.review.formats import FORMATS
    from deepagent_platform.review.result import review_by

    review = review_by(state, script)
    return FORMATS["terminal"](review, "") if review else None
