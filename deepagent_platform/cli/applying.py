"""`deepagent apply`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from deepagent_platform.cli.options import CHECK, CONFIG, WORKSPACE, Flags, with_flags
from deepagent_platform.cli.terminal import answer_diff, say
from deepagent_platform.errors import UsageError
from deepagent_platform.util.text import count, one_line

if TYPE_CHECKING:
    from deepagent_platform.runtime.applying import Applied
    from deepagent_platform.store.database import Store
    from deepagent_platform.store.state import RunState


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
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
        patterns = _with_files_for_findings(only, state) if only else []
        applier = Applier(state, disk, lambda event: store.append(run.number, [event]), patterns, dry_run)
        checks = flags.checks or (() if no_check else applier.own_checks())
        applied = applier.undo() if undo else applier.write(checks, may_split=no_check)
    verbs = ("restored", "would restore") if undo else ("wrote", "would write")
    code = _report(applied, str(folder), verbs[dry_run])
    if only and code == 1:
        say("the check saw only these files' changes, and may need the run's others too")
    return code


def _with_files_for_findings(only: tuple[str, ...], state: "RunState") -> list[str]:
    """The id of one of this run's findings stands for the files of its fix and its test."""
    from deepagent_platform.review.result import review_by

    reviews = filter(None, (review_by(state, script) for script in state.scripts.values()))
    findings = {finding.id: finding for review in reviews for finding in review.findings}
    patterns = []
    for given in only:
        if (finding := findings.get(given)) is None:
            patterns.append(given)
        elif finding.proof and finding.fix and finding.fix.kept and finding.fix.edits:
            patterns += [edit.path for edit in (*finding.proof.edits, *finding.fix.edits)]
        else:
            raise UsageError(f"the finding {given} has no fix of its own; --dry-run lists the files")
    return patterns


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
