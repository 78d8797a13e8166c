"""The commands of code review."""

from pathlib import Path
from typing import Any

import click

from deepagent_platform.cli.options import CONFIG, RUN, Flags, require_folder, with_flags
from deepagent_platform.cli.running import run_workflow
from deepagent_platform.cli.terminal import say
from deepagent_platform.errors import UsageError
from deepagent_platform.util.text import one_line

_FORMATS = ["terminal", "markdown", "json", "github", "gitlab", "sarif"]


@click.command()
@click.argument("paths", nargs=-1)
@click.option(
    "--base", metavar="REF", help="Review what changed since the merge base with REF, uncommitted work included."
)
@click.option("--format", "form", type=click.Choice(_FORMATS), default="terminal")
@click.option("--output", "-o", type=click.Path(path_type=Path, dir_okay=False), help="Write the report to this file.")
@click.option(
    "--fail-on",
    type=click.Choice(["low", "medium", "high", "critical"], case_sensitive=False),
    help="Exit 1 on a finding this severe, or worse.",
)
@click.option("--proved-only", is_flag=True, help="Prove, and let only proved findings count for --fail-on.")
@click.option("--reviewer", "reviewers", multiple=True, help="Use only this subagent; repeat it for several.")
@click.option("--verify/--no-verify", default=True, help="Have an independent verifier confirm each finding.")
@click.option("--prove", is_flag=True, help="Have a test written for each finding, and run it.")
@click.option("--fix", is_flag=True, help='Prove, then draft a patch for "deepagent apply".')
@click.option("--post", type=click.Choice(["github"]), help="Also comment on the pull request.")
@click.option("--pr", type=click.IntRange(1), help="Its number.  [default: that of the GitHub job]")
@click.option("--dry-run", is_flag=True, help="Show who would review what, and the cost. No model is called.")
@with_flags(RUN)
def review(
    flags: Flags, form: str, output: Path | None, fail_on: str | None, post: str | None, pr: int | None, **args: Any
) -> int:
    """Send each file in PATHS to each matching reviewer."""
    if args["base"] == "":
        raise UsageError("--base is empty; name a branch or commit")
    require_folder(output)
    if pr and not post:
        raise UsageError("--pr goes with --post github")
    presentation: dict[str, Any] = {"review": form, "output": output and str(output.absolute()), "fail_on": fail_on}
    if args.pop("proved_only"):
        if not fail_on:
            raise UsageError("--proved-only goes with --fail-on")
        presentation["proved_only"] = args["prove"] = args["needs_proofs"] = True
    if post and not args["dry_run"]:
        from deepagent_platform.cli.review_report import pull_request_for

        if not (args["base"] or args["paths"]):
            raise UsageError("--post github needs --base, such as origin/main; without it, every file is reviewed")
        presentation["pull_request"] = pull_request_for(flags.team().registry.env, pr)
    # A project's own copy of the workflow may not know these two.
    args = {key: value for key, value in args.items() if value or key not in ("prove", "fix")}
    args = {key: [*value] if isinstance(value, tuple) else value for key, value in args.items()}
    return run_workflow(flags, "review", args, presentation)


@click.command()
@click.argument("name", metavar="ID")
@click.option("--reason", required=True, help="Why it is no fault, for those who read the file later.")
@with_flags(CONFIG)
def dismiss(flags: Flags, name: str, reason: str) -> int:
    """Stop reporting the finding ID, by an entry in review-dismissed.yaml."""
    from deepagent_platform.config.dismissed import FILE, FINDING_ID
    from deepagent_platform.review import memory
    from deepagent_platform.store.database import Store

    name = name.strip().lower()
    if not FINDING_ID.fullmatch(name):
        raise UsageError(f'"{name}" is no id of a finding; a review prints one with each, such as f3a09c1d27')
    if not reason.strip():
        raise UsageError("--reason is empty; say why this is no fault")
    root = flags.team().registry.root
    with Store(root) as store:
        finding = memory.find(store, name)
    if not memory.dismiss(root, name, reason.strip(), finding):
        say(f"{name} is in {FILE} already")
        return 0
    what = f"{finding.file}:{finding.line}: {one_line(finding.explanation, 100)}" if finding else None
    say(f"dismissed {name} ({what or 'no review that is stored here has it, so check the id'})")
    say(f"commit {FILE}; with --base, it counts once the base has it")
    return 0
