"""The `deepagent` command. Each command imports what it needs when it runs, so that none pays for the others."""

import gc
import os
import sys
import threading

import click

from deepagent_platform.cli import applying, configuring, history, mapping, reviewing, running, serving, testing, tuning
from deepagent_platform.cli.terminal import say
from deepagent_platform.errors import DeepAgentError

_COMMANDS = [
    *(running.run, running.chat, running.workflow, mapping.map_rows, running.resume),
    *(reviewing.review, reviewing.dismiss, testing.test),
    *(history.runs, history.show, applying.apply),
    *(configuring.validate, configuring.render, configuring.schema, configuring.init, configuring.eject),
    *(serving.serve, serving.login, serving.acp, serving.worker),
]


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="deepagent-platform")
def deepagent() -> None:
    """Run a team of agents that is described in YAML."""


def main() -> None:
    tuning.hold_garbage()
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads every package's metadata
    words = [os.fsencode(word).decode(errors="replace") for word in sys.argv[1:]]
    try:
        code = tuning.on_roomy_stack(lambda: deepagent.main(words, "deepagent", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        code = 130
    except DeepAgentError as error:
        say(str(error) if error.exit_code == 1 else f"error: {error}")
        code = error.exit_code
    except OSError as error:
        say(f"error: {error}")
        code = 3
    if threading.active_count() > 1:
        from deepagent_platform.util.threads import any_abandoned

        if any_abandoned():  # an orderly exit would abort inside the embedded engine's native code
            sys.stderr.flush()
            os._exit(code or 0)
    gc.freeze()
    sys.exit(code)
