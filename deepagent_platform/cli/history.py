"""The commands that look at stored runs."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from deepagent_platform.cli.options import CHECK, CONFIG, WORKSPACE, Flags, with_flags
from deepagent_platform.cli.terminal import answer, answer_diff, answer_json, say
from deepagent_platform.errors import UsageError
from deepagent_platform.util.text import count, one_line, table, to_json

if TYPE_CHECKING:
    from deepagent_platform.runtime.applying import Applied
    from deepagent_platform.store.database import Store
    from deepagent_platform.store.state import RunState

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
    if not (script := state.turn_workflow) or script.start.workflow != "review":
        return None
    from deepagent_platform.review.formats import FORMATS
    from deepagent_platform.review.result import review_by

    review = review_by(state, script)
    return FORMATS["terminal"](review, "") if review else None


@click.command()
@_RUN
@click.option("--dry-run", is_flag=True, help="Only show the diff.")
@click.option(
    "--only",
    multiple=True,
    metavar="GLOB",
    help="Take only these files, or those of the finding with this id; repeat it for several.",
)
@click.option("--undo", is_flag=True, help="Take back what the run has put on the disk.")
@click.option("--no-check", is_flag=True, help="Skip the run's own checks.")
@with_flags([*CONFIG, WORKSPACE, CHECK])
def apply(flags: Flags, run_id: str | None, dry_run: bool, only: tuple[str, ...], undo: bool, no_check: bool) -> int:
    """Show the diff of a run's virtual files, and write them."""
    from deepagent_platform.runtime.applying import Applier
    from deepagent_platform.store.state import RunState
    from deepagent_platform.workspace.view import Workspace

    if flags.checks and (undo or no_check):
        raise UsageError(f"--check does not go with {'--undo' if undo else '--no-check'}")
    team, run, _ = flags.team().reopened(run_id)
    assert team.workspace
    folder = team.workspace.resolve()
    places = (folder, team.registry.root.resolve())
    if not flags.workspace and not any(_is_around(Path.cwd(), place) for place in places):
        raise UsageError(f"run {run.id} worked in {folder}, not here; name the folder to write to with --workspace")
    with team.store() as store, store.hold(run.id):
        state, disk = RunState(store.events(run.number)), Workspace(folder, lambda: team.registry)
        if not (run_id or undo or state.virtual_files):
            _point_to_earlier_changes(store)
        if not (undo or state.virtual_files):
            if state.files.on_disk:
                say(f"the changes of run {run.id} are on the disk already; --undo takes them back")
            elif run.status != "done":
                say(f"run {run.id} is not finished; go on with: deepagent resume {run.id}")
        patterns = [pattern for given in only for pattern in _files_of_finding(given, state) or [given]]
        applier = Applier(state, disk, lambda event: store.append(run.number, [event]), patterns, dry_run)
        checks = flags.checks or (() if no_check else applier.own_checks())
        applied = applier.undo() if undo else applier.write(checks, may_split=no_check)
    verbs = ("restored", "would restore") if undo else ("wrote", "would write")
    code = _report(applied, str(folder), verbs[dry_run])
    if only and code == 1:
        say("the check saw only these files' changes, and may need the run's others too")
    return code


def _files_of_finding(name: str, state: "RunState") -> list[str]:
    """Those of its fix and its test. Empty if `name` is no finding of this run."""
    from deepagent_platform.review.result import review_by

    reviews = filter(None, (review_by(state, script) for script in state.scripts.values()))
    finding = {finding.id: finding for review in reviews for finding in review.findings}.get(name)
    if finding is None:
        return []
    if not (finding.proof and finding.fix and finding.fix.kept and finding.fix.edits):
        raise UsageError(f"the finding {name} has no fix of its own; --dry-run lists the files")
    return [edit.path for edit in (*finding.proof.edits, *finding.fix.edits)]


def _point_to_earlier_changes(store: "Store") -> None:
    from deepagent_platform.events import FileWritten
    from deepagent_platform.store.state import RunState

    for run in store.runs("kind != 'test'", limit=20):
        has_written = next(store.latest_first(run.number, FileWritten), None)
        if has_written and (files := RunState(store.events(run.number)).virtual_files):
            say(f"the latest run has nothing to write; one has {count(len(files), 'file')}: deepagent apply {run.id}")
            return


def _report(applied: "Applied", folder: str, verb: str) -> int:
    from deepagent_platform.workspace.summary import patch, tally

    refused = [step for step in applied.steps if step.refusal]
    for check in applied.checks:
        say(check.verdict if check.ok else f"{check.verdict}:\n{check.output.rstrip()}")
    if applied.is_withheld:
        for step in refused:
            say(f"refused {one_line(step.path, 500)}: {step.refusal}")
        advice = (
            "the files go together, unless you choose some with --only"
            if refused
            else "--no-check skips the check, and --dry-run with it shows the changes"
        )
        say(f"{verb} nothing in {folder}; {advice}")
        return 3 if refused else 1
    answer_diff(patch(applied.steps))
    say(tally(applied.steps, folder, verb))
    return 3 if refused else 0


def _is_around(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
