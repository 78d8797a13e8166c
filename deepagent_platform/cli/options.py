"""Options that several commands share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from deepagent_platform.errors import UsageError

if TYPE_CHECKING:
    from deepagent_platform.config.loader import Overrides
    from deepagent_platform.team import Team

Command = Callable[..., Any]
_LIMITS = ("concurrency", "max_tasks", "max_tokens", "max_cost")


def pairs(_: object, __: object, given: tuple[str, ...]) -> list[tuple[str, str]]:
    for pair in given:
        if not pair.partition("=")[0] or "=" not in pair:
            raise click.BadParameter(f'"{pair}" should read name=value')
    return [(name, value) for name, _, value in (pair.partition("=") for pair in given)]


@dataclass
class Flags:
    config: Path = Path("agents.yaml")
    var: list[tuple[str, str]] = field(default_factory=list)
    model: str | None = None
    workspace: Path | None = None
    concurrency: int | None = None
    max_tasks: int | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
    cache: bool = False
    batch: bool = False
    watch: bool = False
    allow: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    quiet: bool = False
    as_json: bool = False

    @property
    def root(self) -> Path:
        """The folder of the config."""
        return self.config if self.config.is_dir() else self.config.parent

    def overrides(self) -> "Overrides":
        from deepagent_platform.config.loader import Overrides

        limits = {key: getattr(self, key) for key in _LIMITS if getattr(self, key) is not None}
        settings = {key: value for key, value in (("model", self.model), ("limits", limits)) if value}
        return Overrides(settings, dict(self.var), needs_prices=self.max_cost is not None)

    def team(self) -> "Team":
        from deepagent_platform.team import Team

        return Team(self.config, self.overrides(), self.workspace)


def require_folder(output: Path | None) -> None:
    if output and not output.parent.is_dir():
        raise UsageError(f"--output: no folder {output.parent}")


CONFIG = [
    click.option(
        "--config",
        "-c",
        type=click.Path(path_type=Path),
        default="agents.yaml",
        help="The config, or its folder.  [default: agents.yaml]",
    )
]
VAR = click.option("--var", multiple=True, callback=pairs, metavar="NAME=VALUE", help="Set a prompt variable.")
PROMPTS = [
    *CONFIG,
    VAR,
    click.option("--model", "-m", help="Use this model for the lead, and for subagents that name none."),
]
WORKSPACE = click.option(
    "--workspace",
    type=click.Path(path_type=Path, exists=True, file_okay=False),
    help="The folder that agents see.  [default: this one]",
)
LIMITS = [
    click.option("--concurrency", type=click.IntRange(1, 10_000), help="Override limits.concurrency."),
    click.option("--max-tasks", type=click.IntRange(1), help="Override limits.max_tasks."),
    click.option("--max-tokens", type=click.IntRange(1), help="Override limits.max_tokens."),
    click.option("--max-cost", type=click.FloatRange(0, min_open=True), help="Override limits.max_cost (USD)."),
]
ALLOW = click.option("--allow", multiple=True, metavar="TOOL", help='Let a tool under "approve" run without asking.')
QUIET = click.option("--quiet", "-q", is_flag=True, help="Print only the answer, warnings and errors.")
SESSION = [
    *PROMPTS,
    *LIMITS,
    click.option("--cache", is_flag=True, help="Reuse earlier runs' tasks whose inputs are unchanged."),
    ALLOW,
]
CHAT = [*SESSION, WORKSPACE, QUIET]
CHECK = click.option(
    "--check", "checks", multiple=True, metavar="NAME", help="Exit 1 unless this check passes on the run's files."
)
RUN = [
    *CHAT,
    CHECK,
    click.option("--batch", is_flag=True, help="Send tasks through the provider's batch API: half price, up to a day."),
    click.option("--watch", is_flag=True, help="Reload the config when its files change."),
    click.option("--json", "as_json", is_flag=True, help="Print the run's events as JSON lines instead of the answer."),
]


def with_flags(options: list[Any]) -> Callable[[Command], Command]:
    """Add shared options to a command, which gets them as its first argument."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(**given: Any) -> Any:
            shared = {key.name: given.pop(key.name) for key in fields(Flags) if key.name in given}
            return command(Flags(**shared), **given)

        return functools.reduce(lambda wrapped, option: option(wrapped), reversed(options), call)

    return decorate
