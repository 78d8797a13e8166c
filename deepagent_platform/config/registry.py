"""An immutable snapshot of the whole config. A reload makes a new one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from deepagent_platform.config import providers
from deepagent_platform.config.dismissed import Dismissal
from deepagent_platform.config.document import Document
from deepagent_platform.config.environment import expand
from deepagent_platform.config.faults import ConfigError, Fault, Place
from deepagent_platform.config.schema import (
    WORKSPACE_TOOLS,
    WRITE_TOOLS,
    Config,
    InterpreterConfig,
    ModelConfig,
    Temporal,
    ToolSource,
)
from deepagent_platform.config.skills import Skill
from deepagent_platform.config.workflows import Workflow
from deepagent_platform.errors import UsageError
from deepagent_platform.util.text import digest, some, suggest


@dataclass(frozen=True)
class Definition:
    """An agent with its prompt rendered and its defaults filled in."""

    name: str
    description: str
    prompt: str
    model: str
    tools: tuple[str, ...]
    todos: bool
    max_turns: int
    response_schema: dict[str, Any] | None = None
    tags: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    check: str | None = None
    scope: str = "file"
    instructions: bool | None = None
    """Whether it gets the project's. With None, it gets only those that a task brings."""
    given_instructions: str | None = None
    """Those that its task brings, in place of the project's."""
    skills: tuple[Skill, ...] = ()

    @cached_property
    def without_tools(self) -> "Definition":
        return replace(
            self,
            tools=(),
            skills=(),
            todos=False,
            check=None,
            instructions=None if self.instructions else self.instructions,
        )

    @cached_property
    def digest(self) -> str:
        """A fingerprint of all that decides how the agent works on a task."""
        skills = [[skill.name, skill.description, skill.body] for skill in self.skills]
        return digest([self.name, self.prompt, self.model, self.tools, self.todos, self.max_turns, *skills])


@dataclass(frozen=True, eq=False)
class Registry:
    path: Path
    config: Config
    lead: Definition
    subagents: Mapping[str, Definition]
    workflows: Mapping[str, Workflow]
    warnings: tuple[Fault, ...]
    own_paths: tuple[Path, ...]
    """The files and folders that the config is made of, which no agent may write."""
    env: Mapping[str, str] = field(repr=False)
    dotenv: Mapping[str, str] = field(repr=False)
    document: Document = field(repr=False)
    custom_tools: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    """The names that `task({model})` takes."""
    editor_servers: tuple[str, ...] = ()
    """The entries of `tools` that come from an editor. The team can do without them."""
    instructions: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The text of each instruction file beside the config, by its name."""
    dismissed: Mapping[str, Dismissal] = field(default_factory=dict)
    skills: Mapping[str, Skill] = field(default_factory=dict, repr=False)
    server_places: Mapping[str, Place] = field(default_factory=dict, repr=False)
    """Where `mcp_config` names each of its servers."""

    @property
    def root(self) -> Path:
        return self.path.parent

    @property
    def interpreter(self) -> InterpreterConfig:
        """The interpreter's limits, which hold for a person's workflows even where the lead has no interpreter."""
        return self.config.interpreter or InterpreterConfig()

    @property
    def scripts_delegate(self) -> bool:
        """Whether the lead's scripts have subagents to call."""
        return bool(self.config.interpreter and self.config.interpreter.subagents and self.subagents)

    @property
    def lead_workflows(self) -> list[Workflow]:
        """Those that the lead is told of."""
        return [each for each in self.workflows.values() if self.config.checks or not each.meta.needs_checks]

    def is_built_in(self, tool: str) -> bool:
        return tool in WORKSPACE_TOOLS and tool not in self.custom_tools

    def can_execute(self, agent: Definition) -> bool:
        return "execute" in agent.tools and self.is_built_in("execute")

    def can_write(self, agent: Definition) -> bool:
        return self.can_execute(agent) or any(tool in WRITE_TOOLS and self.is_built_in(tool) for tool in agent.tools)

    def model(self, reference: str) -> ModelConfig:
        if reference in self.config.models:
            return expand(self.config.models[reference], self.env, self.document, "models", reference)
        return ModelConfig(model=providers.auto(self.env)[0] if reference == "auto" else reference)

    def workflow(self, name: str) -> Workflow:
        if name not in self.workflows:
            raise UsageError(f'unknown workflow "{name}"{suggest(name, self.workflows)}')
        return self.workflows[name]

    def tool(self, name: str) -> ToolSource:
        try:
            return expand(self.config.tools[name], self.env, self.document, "tools", name)
        except ConfigError as error:
            if place := self.server_places.get(name):
                raise ConfigError([place.fault(f'for "{name}", {each.message}') for each in error.faults]) from None
            raise

    def temporal(self) -> Temporal | None:
        return expand(self.config.executor, self.env, self.document, "executor").temporal

    @cached_property
    def digests(self) -> dict[str, str]:
        """A fingerprint of each part, by the name that a person knows it by. It holds no secret."""
        settings = self.config.model_dump(exclude={"agent", "subagents", "vars", "subagent_dirs", "skill_dirs"})
        settings["subagents"] = self.config.subagents is not False
        settings["instructions"] = [self.config.instructions, self.instructions]
        settings["review"]["dismissed"] = {name: entry.model_dump() for name, entry in self.dismissed.items()}
        return {
            **{key: digest(value) for key, value in settings.items()},
            "the lead": self.lead.digest if self.lead.instructions else digest([self.lead.digest]),
            **{
                f"subagent {name}": digest(
                    [
                        agent.digest,
                        agent.description,
                        agent.response_schema,
                        agent.tags,
                        agent.files,
                        agent.check,
                        agent.scope,
                        agent.instructions,
                    ]
                )
                for name, agent in self.subagents.items()
            },
            **{f"workflow {name}": digest(workflow.modules) for name, workflow in self.workflows.items()},
        }


CurrentRegistry = Callable[[], Registry]
"""Gives a run's registry as it is now: a reload replaces it."""


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    """One line on how two sets of digests differ; empty if they do not."""
    groups = {
        "added": [name for name in after if name not in before],
        "changed": [name for name in after if before.get(name, after[name]) != after[name]],
        "removed": [name for name in before if name not in after],
    }
    return "; ".join(f"{verb} {some(names, 6)}" for verb, names in groups.items() if names)
