"""The commands that serve others: an editor, or callers on other machines."""

import click

from deepagent_platform import tuning
from deepagent_platform.cli.options import CONFIG, SESSION, WORKSPACE, Flags, export_dotenv, with_flags
from deepagent_platform.cli.terminal import say
from deepagent_platform.errors import require


@click.command()
@with_flags(SESSION)
def acp(flags: Flags) -> int:
    """Serve an editor over the Agent Client Protocol, on stdio."""
    require("acp", "acp")
    import asyncio

    from deepagent_platform.acp.server import serve

    tuning.collect_garbage_again()
    asyncio.run(serve(flags))
    return 0


@click.command()
@click.option("--concurrency", type=click.IntRange(1, 10_000), help="Steps at once.  [default: limits.concurrency]")
@with_flags([*CONFIG, WORKSPACE])
def worker(flags: Flags) -> int:
    """Run tasks' model and tool calls for callers that use the same Temporal queue."""
    require("temporalio", "temporal")
    import uvloop

    from deepagent_platform.distributed.worker import serve

    export_dotenv(team := flags.team())
    tuning.collect_garbage_again()
    uvloop.run(serve(team, say))
    return 0
