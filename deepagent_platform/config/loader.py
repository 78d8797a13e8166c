"""Loads a config into a registry, finding all its faults in one pass."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any

from wcmatch import glob

from deepagent_platform.config import (
    claude,
    dismissed,
    environment,
    grants,
    instructions,
    mcp_json,
    providers,
    result_schema,
    skills,
)
from deepagent_platform.config.document import Document, KeyPath, parse
from deepagent_platform.config.faults import OPTIONS, ConfigError, Fault, Place, shown
from deepagent_platform.config.prompts import Prompts
from deepagent_platform.config.registry import Definition, Registry
from deepagent_platform.config.schema import (
    FILE_TOOLS,
    GLOB_FLAGS,
    LEAD_TOOLS,
    READ_TOOLS,
    RESERVED_TOOLS,
    WEB_FETCH,
    WORKSPACE_TOOLS,
    AgentConfig,
    Config,
    Subagent,
)
from deepagent_platform.config.shape import check, variable
from deepagent_platform.config.sources import STARTER, Sources
from deepagent_platform.config.workflows import Workflows
from deepagent_platform.util.text import suggest

_HOST = re.compile(r"(\*|(\*\.)?[\w.-]+|\[[0-9a-fA-F]*:[0-9a-fA-F:]+\])(:(?P<port>[0-9]{1,5}))?")
GENERAL_PURPOSE = "general-purpose"
BUILT_IN_SUBAGENT = Path(__file__).parent / "general-purpose.yaml"


@dataclass(frozen=True)
class Overrides:
    """What flags or a library call lay over the files."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    vars: Mapping[str, Any] = field(default_factory=dict)
    extra_models: tuple[str, ...] = ()
    extra_tools: tuple[str, ...] = ()
    servers: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Entries of `tools` from an editor. The lead gets them all, and they are never stored."""
    needs_prices: bool = False
    """A run is refused if a model that it may use has no price."""


@dataclass
class _Entry:
    """A subagent whose shape has been checked, and where it was written."""

    spec: Subagent
    document: Document
    path: KeyPath = ()
    faults: list[Fault] = field(default_factory=list)
    markdown: claude.Markdown | None = None
    is_whole: bool = True


class Loader:
    """Loads one config, any number of times."""

    def __init__(self, path: Path, overrides: Overrides) -> None:
        self.path = Path(os.path.abspath(path / "agents.yaml" if path.is_dir() else path))
        if self.path.name == "agents.yaml" and not self.path.exists() and self.path.with_suffix(".yml").exists():
            self.path = self.path.with_suffix(".yml")
        self.overrides = overrides
        self.sources = Sources()

    def load(self) -> Registry:
        """Raises ConfigError with every fault."""
        self.sources.begin()
        if not self.sources.exists(self.path):
            raise Place(self.path).error('no such file; run "deepagent init" to make one, or pass --config')
        return _Load(self.path, self.overrides, self.sources).registry()


def _read_subagent(start: Place) -> _Entry:
    suffix = start.path.suffix.lower()
    markdown = claude.read(start) if suffix in (".md", ".markdown") else None
    document = markdown.document if markdown else parse(start)
    faults: list[Fault] = []
    spec, dropped = check(Subagent, document, faults)
    return _Entry(spec, document, (), faults, markdown, not dropped)


class _Load:
    def __init__(self, path: Path, overrides: Overrides, sources: Sources) -> None:
        self.path, self.root, self.overrides, self.sources = path, path.parent, overrides, sources
        self.faults: list[Fault] = []
        self.prompts = Prompts(sources, self.root / "prompts")
        self.dotenv: dict[str, str] = {}
        self.overlays: dict[str, Any] = {}
        with self.collecting():
            self.dotenv = environment.read_dotenv(sources, self.root / ".env")
            self.overlays = environment.overlays(self.dotenv, self.root / ".env")
        self.overlays[OPTIONS] = dict(overrides.settings)
        self.document = parse(Place(path))
        # With agents.yaml unreadable, the subagents' shape can still be checked, but not what they refer to.
        self.is_readable = False
        with self.collecting():
            self.document, self.is_readable = parse(sources.read(path)), True
        own = self.document.node(("tools",))
        self.servers = {name: entry for name, entry in overrides.servers.items() if not (own and own.keys.get(name))}
        self.overlays["(the editor)"] = {"tools": self.servers} if self.servers else {}
        self.config, self.dropped = check(Config, self.document, self.faults, self.overlays)
        self.server_places: dict[str, Place] = {}
        if self.config.mcp_config:
            with self.collecting():
                self.add_servers_of(self.config.mcp_config)
        folders = [Path(os.path.normpath(self.root / os.path.expanduser(name))) for name in self.config.skill_dirs]
        self.skills = skills.read(folders, sources, self.faults)
        self.models = ["auto", *self.config.models, *overrides.extra_models, *self._dropped("models")]
        self.custom_tools = [*self.config.tools, *overrides.extra_tools, *self._dropped("tools")]
        self.vars = {
            name: variable(value) if isinstance(value, str) else value for name, value in overrides.vars.items()
        }
        # A model given as a flag or variable also wins over the lead's own key.
        overridden = any("model" in overlay for overlay in self.overlays.values())
        self.lead_model = self.config.model if overridden else self.config.agent.model or self.config.model

    def add_servers_of(self, name: str) -> None:
        """An entry of the same name under `tools` holds."""
        if not self.sources.exists(path := Path(os.path.normpath(self.root / os.path.expanduser(name)))):
            raise self.document.place("mcp_config").error(f'no file "{name}"')
        entries = mcp_json.read(self.sources.read(path), self.root, self.faults, self.server_places)
        for own in self.config.tools:
            self.server_places.pop(own, None)
        self.overlays[shown(path)] = {"tools": {key: entries[key] for key in entries if key not in self.config.tools}}
        self.config, _ = check(Config, self.document, [], self.overlays)

    def _dropped(self, key: str) -> list[str]:
        return [str(path[1]) for path in self.dropped if path[:1] == (key,) and len(path) > 1]

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self.faults += error.faults

    def registry(self) -> Registry:
        config = self.config
        self.check_top_level()
        self.check_folders_and_hosts()
        default_tools = (*(name for name in FILE_TOOLS if name not in config.tools), *self.overrides.extra_tools)
        lead = Definition(
            name="lead",
            description="",
            prompt=self.prompt(config.agent, self.document, ("agent",)),
            model=self.lead_model,
            tools=(*self.granted(config.agent.tools, default_tools), *self.servers),
            todos=config.agent.todos,
            max_turns=config.agent.max_turns or config.limits.max_turns,
            instructions=config.agent.instructions is not False,
            skills=self.skills_of(config.agent, [skill for skill in self.skills.values() if not skill.is_for_people]),
        )
        self.check_references(config.agent, self.document, ("agent",))
        faults_before = len(self.faults)
        subagents = self.subagents()
        roster_is_whole = not any(fault.severity == "error" for fault in self.faults[faults_before:])
        workflows = Workflows(self.sources, self.root / "workflows", self.faults)
        for name, place in workflows.named_subagents():
            if name not in subagents and (roster_is_whole or name not in self.unreadable):
                self.faults.append(place.fault(f'unknown subagent "{name}"{suggest(name, subagents)}'))
        linked = workflows.link()
        dismissals = {}
        if self.sources.exists(self.root / dismissed.FILE):
            with self.collecting():
                dismissals = dismissed.read(self.sources.read(self.root / dismissed.FILE))
        # Agents may edit the instructions like any of the project's files, so those are read after this.
        own_files = [*self.sources.files]
        conventions = instructions.read(config, self.document, self.sources, self.faults)
        if any(fault.severity == "error" for fault in self.faults):
            raise ConfigError(self.faults)
        self.faults += grants.unused(config, [lead, *subagents.values()], self.document, self.server_places)
        folders = [self.root / name for name in ("prompts", "workflows", *config.subagent_dirs)]
        return Registry(
            path=self.path,
            config=config,
            lead=lead,
            subagents=MappingProxyType({} if config.subagents is False else subagents),
            workflows=MappingProxyType(linked),
            warnings=tuple(sorted(set(self.faults))),
            own_paths=(*folders, *(skill.folder for skill in self.skills.values()), STARTER / "workflows", *own_files),
            env=MappingProxyType(self.dotenv | environment.process_environment()),
            dotenv=self.dotenv,
            document=self.document,
            custom_tools=(*self.custom_tools,),
            models=(*config.models, *self.overrides.extra_models),
            editor_servers=(*self.servers,),
            instructions=conventions,
            dismissed=dismissals,
            skills=self.skills,
            server_places=self.server_places,
        )

    def skills_of(self, spec: AgentConfig, default: list[skills.Skill]) -> tuple[skills.Skill, ...]:
        if spec.skills is None:
            return (*default,)
        return tuple(self.skills[name] for name in dict.fromkeys(spec.skills) if name in self.skills)

    def granted(self, listed: tuple[str, ...] | None, default: tuple[str, ...]) -> tuple[str, ...]:
        if listed is None:
            return default
        if "default" not in listed or "default" in self.custom_tools:
            return listed
        return tuple(dict.fromkeys(tool for name in listed for tool in (default if name == "default" else [name])))

    def report(self, place: Place, problem: str | None) -> None:
        if problem and self.is_readable:
            self.faults.append(place.fault(problem))

    def check_top_level(self) -> None:
        config, place = self.config, self.document.place
        problem = providers.problem_with(config.model, self.models)
        origin = next((name for name, over in reversed(self.overlays.items()) if "model" in over), None)
        self.report(Place(Path(origin)) if origin else place("model"), problem)
        for name, model in config.models.items():
            if "${" not in model.model:
                self.report(place("models", name, "model"), providers.problem_with(model.model, ()))
            if model.base_url and not model.base_url.startswith(("http://", "https://", "${")):
                self.report(place("models", name, "base_url"), "base_url should start with http:// or https://")
            if model.base_url == "":
                message = "base_url is empty, so requests go to the provider itself"
                self.faults.append(place("models", name, "base_url").fault(message, "warning"))
            if model.api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", model.api_key_env):
                where = place("models", name, "api_key_env")
                self.report(Place(where.path, "", where.line, where.column), "give the variable's name, not its value")
            for other in model.fallback:
                self.report(place("models", name, "fallback").find(other), providers.problem_with(other, self.models))
        for name in config.tools:
            if name in RESERVED_TOOLS or not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
                rule = "is built in" if name in RESERVED_TOOLS else "should be 1 to 64 letters, digits, _ or -"
                self.report(self.document.key_place("tools", name), f'the tool name "{name}" {rule}; rename it')
        self.check_tools(config.approve, place("approve"), (*WORKSPACE_TOOLS, WEB_FETCH, *LEAD_TOOLS))
        for name in config.sandbox.env:
            if not re.fullmatch(r"[A-Za-z_]\w*|\?", name):
                where = place("sandbox", "env")
                advice = "give only names here, and their values in the environment or in .env"
                self.report(Place(where.path, "", where.line, where.column), advice)

    def check_folders_and_hosts(self) -> None:
        config, place = self.config, self.document.place
        for key, usual in (("subagent_dirs", "subagents"), ("skill_dirs", "skills")):
            for name in getattr(config, key):
                if name != usual and not (self.root / os.path.expanduser(name)).is_dir():
                    self.faults.append(place(key).find(name).fault(f'no folder "{name}" yet', "warning"))
        for host in config.web.allow:
            if not ((match := _HOST.fullmatch(host)) and int(match["port"] or 1) in range(1, 65536)) and host != "?":
                advice = "write a host with no scheme or path, as docs.python.org, *.example.com or 127.0.0.1:8000"
                self.report(place("web", "allow").find(host), advice)

    def check_tools(self, names: tuple[str, ...], place: Place, built_in: tuple[str, ...]) -> None:
        known = [*built_in, *self.custom_tools]
        for name in names:
            server = self.config.tools.get(name.partition(".")[0])
            if name in known or name == "?" or (server and server.mcp):
                continue
            advice = '; set "todos: true" instead' if name.endswith("_todos") else suggest(name, known)
            if not self.config.mcp_config and (self.root / ".mcp.json").is_file():
                advice += '; the servers of .mcp.json need "mcp_config: .mcp.json"'
            self.report(place.find(name), f'unknown tool "{name}"{advice}')

    def check_references(self, spec: AgentConfig, document: Document, path: KeyPath) -> None:
        if spec.model and (problem := providers.problem_with(spec.model, self.models)):
            self.report(document.place(*path, "model"), problem)
        if spec.tools:
            self.check_tools(spec.tools, document.place(*path, "tools"), (*WORKSPACE_TOOLS, WEB_FETCH, "default"))
        for name in spec.skills or ():
            if name not in self.skills and name != "?":
                advice = suggest(name, self.skills) or '; "skill_dirs" says where skills are looked for'
                self.report(document.place(*path, "skills").find(name), f'unknown skill "{name}"{advice}')

    def prompt(self, spec: AgentConfig, document: Document, path: KeyPath) -> str:
        variables = self.config.vars | spec.vars | self.vars
        with self.collecting():
            if spec.prompt_file and self.is_readable:
                return self.prompts.file(spec.prompt_file, document.place(*path, "prompt_file"), variables)
            if spec.system_prompt and self.is_readable:
                return self.prompts.inline(spec.system_prompt, document.place(*path, "system_prompt"), variables)
        return ""

    def entries(self) -> Iterator[_Entry]:
        for index, spec in enumerate(self.config.subagents or ()):
            is_whole = not any(path[:2] == ("subagents", index) for path in self.dropped)
            yield _Entry(spec, self.document, ("subagents", index), is_whole=is_whole)
        paths: dict[Path, None] = {}
        for name in self.config.subagent_dirs:
            with self.collecting():
                paths |= dict.fromkeys(self.sources.walk(Path(os.path.normpath(self.root / name))))
        for path in paths:
            if path.name.lower().partition(".")[0] == "readme" and path.suffix.lower() not in (".yaml", ".yml"):
                continue
            try:
                if path.suffix.lower() not in (".yaml", ".yml", ".md", ".markdown"):
                    raise Place(path).error("this is no subagent: name it .yaml, .yml or .md, or move it elsewhere")
                yield self.entry(path)
            except ConfigError as error:
                self.faults += error.faults
                self.unreadable.add(path.stem)

    def entry(self, path: Path) -> _Entry:
        start = self.sources.read(path)
        return self.sources.memo(("subagent", start), lambda: _read_subagent(start))

    def subagents(self) -> dict[str, Definition]:
        self.unreadable: set[str] = set()
        named: dict[str, _Entry] = {}
        definitions: dict[str, Definition] = {}
        lacking: list[tuple[str, str, Place]] = []
        models = dict.fromkeys(self.models, "") | {name: model.model for name, model in self.config.models.items()}
        for entry in self.entries():
            self.faults += entry.faults
            spec, document = entry.spec, entry.document
            name = spec.name or ("" if entry.path else document.start.path.stem)
            if not name:
                if entry.is_whole:
                    self.report(document.place(*entry.path), 'a subagent in this list needs a "name"')
                continue
            if other := named.get(name):
                first = other.document.place(*other.path, "name")
                message = f'the name "{name}" is taken by {shown(first.path)}:{first.line}; rename one'
                self.faults.append(document.place(*entry.path, "name").fault(message))
            named.setdefault(name, entry)
            if entry.markdown:
                spec, missing = claude.translate(
                    spec, entry.markdown, models, self.custom_tools, self.skills, has_web=bool(self.config.web.allow)
                )
                lacking += missing
            if spec.enabled:
                definitions[name] = self.define(name, spec, entry)
        if GENERAL_PURPOSE not in named:
            entry = self.entry(BUILT_IN_SUBAGENT)
            definitions[GENERAL_PURPOSE] = self.define(GENERAL_PURPOSE, entry.spec, entry)
        self.faults += claude.grouped_warnings(lacking)
        return dict(sorted(definitions.items()))

    def define(self, name: str, spec: Subagent, entry: _Entry) -> Definition:
        document, path = entry.document, entry.path
        self.check_references(spec, document, path)
        if entry.is_whole and not (spec.description or "").strip():
            self.faults.append(document.place(*path).fault('"description" is missing; the lead chooses by it'))
        if spec.check is not None and spec.check not in (checks := [*self.config.checks, *self._dropped("checks")]):
            advice = suggest(spec.check, checks) or f'; name its command under "checks" in {self.path.name}'
            self.report(document.place(*path, "check"), f'unknown check "{spec.check}"{advice}')
        if spec.response_schema is not None:
            try:
                result_schema.validator(spec.response_schema)
            except ValueError as error:
                self.faults.append(document.place(*path, "response_schema").fault(f"invalid response_schema: {error}"))
        if "reviewer" not in spec.tags:
            for tag in spec.tags:
                if difflib.get_close_matches(tag.lower(), ["reviewer"], cutoff=0.85):
                    message = f'the tag "{tag}" does not make it a reviewer; did you mean "reviewer"?'
                    self.faults.append(document.place(*path, "tags").find(tag).fault(message, "warning"))
        for pattern in spec.files:
            try:
                glob.translate(pattern.removeprefix("!"), flags=GLOB_FLAGS)
            except Exception as error:  # wcmatch does not export its errors
                self.faults.append(document.place(*path, "files").find(pattern).fault(f"invalid glob: {error}"))
        tools = self.granted(spec.tools, READ_TOOLS)
        works_on_files = "reviewer" in spec.tags or any(tool in WORKSPACE_TOOLS for tool in tools)
        return Definition(
            name=name,
            description=(spec.description or "").strip(),
            prompt=entry.markdown.body.strip() if entry.markdown else self.prompt(spec, document, path),
            model=spec.model or self.lead_model,
            tools=tools,
            todos=spec.todos,
            max_turns=spec.max_turns or self.config.limits.max_turns,
            response_schema=spec.response_schema,
            tags=spec.tags,
            files=spec.files,
            check=spec.check,
            scope=spec.scope,
            skills=self.skills_of(spec, []),
            instructions=True if spec.instructions is None and works_on_files else spec.instructions,
        )
