"""For the Makefile: exits 0 if a run with these flags would use the embedded model."""

import sys

import click

from deepagent_platform.cli.options import RUN, Flags, with_flags
from deepagent_platform.errors import DeepAgentError


@click.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
@with_flags(RUN)
def needs_embedded(flags: Flags) -> bool:
    registry = flags.team().registry
    used = {agent.model for agent in (registry.lead, *registry.subagents.values())}
    used |= {other for name in used for other in registry.model(name).fallback}
    return any(registry.model(name).model.startswith("local:") for name in used)


if __name__ == "__main__":
    try:
        sys.exit(not needs_embedded.main(standalone_mode=False))
    except (DeepAgentError, click.ClickException):
        sys.exit(1)  # the run itself will say what is wrong
