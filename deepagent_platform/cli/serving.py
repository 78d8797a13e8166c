"""The commands that serve others: an editor, or callers on other machines."""

from pathlib import Path

import click

from deepagent_platform.cli import tuning
from deepagent_platform.cli.options import CONFIG, SESSION, WORKSPACE, Flags, with_flags
from deepagent_platform.cli.terminal import say
from deepagent_platform.errors import require


@click.command()
@with_flags(SESSION)
def acp(flags: Flags) -> int:
    """Serve an editor over the Agent Client Protocol, on stdio."""
    require("acp", "acp")
    import asyncio

    from deepagent_platform.serve.acp.server import ServerOptions, serve

    tuning.collect_garbage_again()
    asyncio.run(serve(ServerOptions(flags.config, flags.overrides(), flags.allow, flags.cache)))
    return 0


@click.command()
@click.option("--concurrency", type=click.IntRange(1, 10_000), help="Steps at once.  [default: limits.concurrency]")
@with_flags([*CONFIG, WORKSPACE])
def worker(flags: Flags) -> int:
    """Run tasks' model and tool calls for callers that use the same Temporal queue."""
    require("temporalio", "temporal")
    import uvloop

    from deepagent_platform.config.environment import export_dotenv
    from deepagent_platform.executors.temporal.worker import serve

    team = flags.team()
    export_dotenv(team.registry.dotenv)
    tuning.collect_garbage_again()
    uvloop.run(serve(team.registry, team.workspace or Path.cwd(), say))
    return 0
