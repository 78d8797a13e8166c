"""The commands that serve others: an agent, an editor, or callers on other machines. And `login`."""

from pathlib import Path

import click

from deepagent_platform.cli import tuning
from deepagent_platform.cli.options import CONFIG, SESSION, WORKSPACE, Flags, with_flags
from deepagent_platform.cli.terminal import say
from deepagent_platform.errors import UsageError, require
from deepagent_platform.util.text import suggest

_TOKEN = "DEEPAGENT_SERVE_TOKEN"
_SHORTEST_TOKEN = 16


@click.command()
@click.option(
    "--http", "port", type=click.IntRange(0, 65535), metavar="PORT", help=f"Listen on loopback; needs {_TOKEN}."
)
@click.option(
    "--wait",
    type=click.FloatRange(0, 86_400),
    default=45,
    metavar="SECONDS",
    help="How long a call waits before it gives its run's id.  [default: 45]",
)
@with_flags([*SESSION, WORKSPACE])
def serve(flags: Flags, port: int | None, wait: float) -> int:
    """Serve the team to other agents over MCP, on stdio or HTTP."""
    require("mcp", "mcp")
    import asyncio

    from deepagent_platform.config.environment import export_dotenv
    from deepagent_platform.serve.mcp.server import TeamServer
    from deepagent_platform.serve.mcp.transports import on_http, on_stdio

    team = flags.team()
    token = team.registry.env.get(_TOKEN, "").strip()
    if port is not None and len(token) < _SHORTEST_TOKEN:
        raise UsageError(f"--http needs a secret of {_SHORTEST_TOKEN} or more characters in {_TOKEN}, or in the .env")
    if team.workspace and not team.workspace.is_dir():
        raise UsageError(f"the workspace {team.workspace} is not a folder")
    export_dotenv(team.registry.dotenv)
    tuning.collect_garbage_again()

    async def main() -> None:
        server = TeamServer(team, {"allow": flags.allow, "cache": flags.cache}, wait)
        async with team:
            await (on_stdio(server) if port is None else on_http(server, port, token, say))

    asyncio.run(main())
    return 0


@click.command()
@click.argument("server")
@click.option("--forget", is_flag=True, help="Revoke and delete its tokens.")
@with_flags(CONFIG)
def login(flags: Flags, server: str, forget: bool) -> int:
    """Log in to a remote MCP SERVER of the config, in the browser."""
    require("mcp", "mcp")
    import asyncio

    from deepagent_platform.tools.mcp_login import log_in

    registry = flags.team().registry
    remote = [name for name, source in registry.config.tools.items() if source.mcp and source.mcp.url]
    if server not in remote:
        raise UsageError(f'no MCP server with a url is named "{server}"{suggest(server, remote)}')
    spec = registry.tool(server).mcp
    assert spec
    asyncio.run(log_in(spec.url or "", forgets=forget))
    say(f"logged {'out of' if forget else 'in to'} {server}")
    return 0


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
