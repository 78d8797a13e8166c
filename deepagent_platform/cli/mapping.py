"""`deepagent map`."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from deepagent_platform.cli.options import RUN, Flags, require_folder, with_flags
from deepagent_platform.cli.running import run_workflow
from deepagent_platform.errors import ToolError, UsageError
from deepagent_platform.util.text import digest

if TYPE_CHECKING:
    from deepagent_platform.team import Team


@click.command("map")
@click.argument("source", metavar="INPUT")
@click.argument("instruction")
@click.option(
    "--column",
    "columns",
    multiple=True,
    required=True,
    metavar="SPEC",
    help="A new column: name, name=boolean|integer|number, or name=a,b,c. A ? after a type allows an empty cell.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path, dir_okay=False),
    help="A .csv, .tsv, .xlsx or .jsonl file.  [default: standard output]",
)
@click.option(
    "--overwrite", is_flag=True, help="Replace the output even if map did not write it, or it was edited since."
)
@click.option("--fill", is_flag=True, help="Where the table has a column already, fill only its empty cells.")
@click.option("--use", multiple=True, metavar="COLUMN", help="Show the model only this column; repeat it for several.")
@click.option("--sheet", help="The sheet of a workbook that has several.")
@click.option("--as", "form", type=click.Choice(["files", "lines", "csv", "jsonl", "json"]), help="The input's format.")
@click.option("--subagent", help="Who fills the columns.  [default: general-purpose, without tools]")
@click.option("--limit", type=click.IntRange(1), help="Take only the first rows. A full run reuses their results.")
@click.option("--pack", type=click.IntRange(1, 500), help="Rows in one request.  [default: 20; 1 for a small model]")
@click.option("--reuse/--no-reuse", default=True, help="Take results from earlier runs of the same job.")
@click.option("--dry-run", is_flag=True, help="Show the requests and the cost. No model is called.")
@with_flags(RUN)
def map_rows(
    flags: Flags, source: str, output: Path | None, overwrite: bool, sheet: str | None, form: str | None, **args: Any
) -> int:
    """Give each row of the table INPUT, or each file of a folder, new columns by an INSTRUCTION."""
    if sheet and not source.lower().endswith((".xlsx", ".xlsm")):
        raise UsageError("--sheet goes with an .xlsx file")
    if output:
        _check_output(output, source, None if overwrite or args["dry_run"] else flags.root)
    if source != "-":
        source = _in_the_workspace(flags, source, has_tools=bool(args["subagent"]))
    args = {key: [*value] if isinstance(value, tuple) else value for key, value in args.items()}
    args |= {"input": f"{source}#{sheet}" if sheet else source, "as": form, "format": "keys"}
    workspace = (flags.workspace or Path()).resolve()
    if output and output.resolve().is_relative_to(workspace):
        args["skip"] = output.resolve().relative_to(workspace).as_posix()
    job = digest([str(workspace), args["input"], args["instruction"], args["columns"]])
    check = partial(_refuse_while_a_batch_has, job) if args["reuse"] and not args["dry_run"] else None
    presentation = {"map": job, "output": output and str(output.absolute()), "overwrite": overwrite}
    return run_workflow(flags, "map", args, presentation, check)


def _refuse_while_a_batch_has(job: str, team: "Team") -> None:
    """Its rows are paid for, though no result is here yet."""
    from deepagent_platform.events import BatchEnded, BatchPlanned

    with team.store() as store:
        for run in store.runs("status != 'done' AND kind = 'workflow'"):
            if store.last_start(run.number).options["presentation"].get("map") != job:
                continue
            ended = {event.batch for event in store.latest_first(run.number, BatchEnded)}
            if any(event.batch not in ended for event in store.latest_first(run.number, BatchPlanned)):
                raise UsageError(
                    f'this job has a batch at the provider; "deepagent resume {run.id}" collects it, '
                    "and --no-reuse pays for its rows again"
                )


def _check_output(output: Path, source: str, root: Path | None) -> None:
    """Before anything is spent. With the config's `root`, it may replace only what was written from there."""
    from deepagent_platform.store.database import Store
    from deepagent_platform.tables.outputs import Outputs
    from deepagent_platform.tables.writing import check_output
    from deepagent_platform.workspace.disk import check_writable

    require_folder(output)
    for path in (source, source.rpartition("#")[0]):
        if output.exists() and os.path.exists(path) and output.samefile(path):
            raise UsageError(f"the output {output} is the input; give it another name")
    try:
        check_output(output.name)
        check_writable(output.resolve())
        if root:
            Outputs(Store(root)).require_ours(output)
    except ToolError as error:
        raise UsageError(f"--output: {error}") from None


def _in_the_workspace(flags: Flags, source: str, *, has_tools: bool) -> str:
    """An input that lies elsewhere makes its folder the workspace, where no agent has a tool to look around in it."""
    workspace, path = (flags.workspace or Path()).resolve(), Path(source).resolve()
    if flags.workspace and not path.exists():
        return source
    if path.is_relative_to(workspace):
        return path.relative_to(workspace).as_posix()
    if has_tools or flags.workspace:
        raise UsageError(f"{source} is outside the workspace; copy it in, or name its folder with --workspace")
    flags.workspace = path if path.is_dir() else path.parent
    return path.relative_to(flags.workspace).as_posix()
