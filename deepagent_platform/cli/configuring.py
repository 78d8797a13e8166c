"""The commands that work on the config. None needs a key, the network or a model."""

from dataclasses import asdict
from pathlib import Path

import click

from deepagent_platform.cli.options import CONFIG, PROMPTS, WORKSPACE, Flags, with_flags
from deepagent_platform.cli.terminal import answer, answer_json, say
from deepagent_platform.errors import UsageError
from deepagent_platform.util.text import annotation, count, suggest, to_json


@click.command()
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--format", "form", type=click.Choice(["text", "json", "github"]), default="text")
@with_flags(PROMPTS)
def validate(flags: Flags, strict: bool, form: str) -> int:
    """Report every fault in the config, its prompts, its workflows and its cases."""
    from deepagent_platform.cli.starter import refresh_schemas
    from deepagent_platform.config.faults import ConfigError
    from deepagent_platform.config.loader import Loader

    checked = ""
    try:
        loader = Loader(flags.config, flags.overrides())
        refresh_schemas(loader.path)
        registry = loader.load()
        faults = [*registry.warnings]
        skills = f", {count(len(registry.skills), 'skill')}" if registry.skills else ""
        checked = (
            f" in {count(len(registry.subagents), 'subagent')}{skills} and {count(len(registry.workflows), 'workflow')}"
        )
        if (registry.root / "evals").is_dir():
            from deepagent_platform.evals.cases import load_cases

            checked = f"{checked.replace(' and', ',')} and {count(len(load_cases(registry)), 'case')}"
    except ConfigError as error:
        faults = error.faults
    errors = sum(fault.severity == "error" for fault in faults)
    fails = bool(errors or (strict and faults))
    if form == "json":
        answer_json(to_json({"ok": not fails, "faults": [*map(asdict, faults)]}, 2))
    for fault in faults if form != "json" else ():
        answer(
            str(fault)
            if form == "text"
            else annotation(fault.severity, fault.message, file=fault.file, line=fault.line, col=fault.column)
        )
    say(f"{count(errors, 'error')}, {count(len(faults) - errors, 'warning')}{checked}")
    return int(fails)


@click.command()
@click.argument("name")
@with_flags([*PROMPTS, WORKSPACE])
def render(flags: Flags, name: str) -> int:
    """Print the exact prompt, tools and model of a subagent, or of "lead"."""
    import asyncio

    from deepagent_platform.runtime.preview import preview

    registry = flags.team().registry
    if name != "lead" and name not in registry.subagents:
        raise UsageError(f'unknown subagent "{name}"{suggest(name, ["lead", *registry.subagents])}')
    shown = asyncio.run(preview(registry, name, flags.workspace or Path.cwd()))
    answer(f"model: {shown.model}\ntools: {', '.join(shown.tools) or 'none'}\n\n{shown.system_prompt}")
    return 0


@click.command()
@click.argument("kind", type=click.Choice(["agents", "subagent", "cases", "events", "reference"]), default="agents")
def schema(kind: str) -> int:
    """Print the JSON Schema of agents.yaml, a subagent, a case file or --json's events; or the reference page."""
    import msgspec

    from deepagent_platform.config.reference import json_schema, reference_page
    from deepagent_platform.events import AnyEvent

    if kind == "reference":
        answer(reference_page())
    else:
        answer_json(to_json(msgspec.json.schema(AnyEvent) if kind == "events" else json_schema(kind), 2))
    return 0


@click.command()
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default=".")
def init(folder: Path) -> int:
    """Copy the starter team into FOLDER. Files that exist are left alone."""
    from deepagent_platform.cli.starter import copy_starter, ignore_dotenv

    created, kept = copy_starter(folder)
    for path in kept:
        say(f"kept {path}")
    if folder / "agents.yaml" in created and ignore_dotenv(folder):
        say("added .env, where keys can go, to .gitignore")
    tops = {path.name if path.parent == folder else f"{path.relative_to(folder).parts[0]}/" for path in created}
    places = ", ".join(sorted(tops))
    say(f"created {count(len(created), 'file')}{places and f' ({places})'}")
    say('next: deepagent run "Say what is in this folder"')
    return 0


@click.command()
@click.argument("name")
@with_flags(CONFIG)
def eject(flags: Flags, name: str) -> int:
    """Copy the shipped workflow NAME into the project, to edit it. "lib/work" names a shared module."""
    from deepagent_platform.cli.starter import eject_workflow

    target = eject_workflow(name, flags.root)
    if "/" in name:
        module = f"{name.removesuffix('.js')}.js"
        say(f'created {target}; to use it in a workflow of yours, import "./{module}" in place of "deepagent/{module}"')
    else:
        say(f"created {target}; delete it to go back to the shipped one")
    return 0
