"""Checks and renders prompts. The check reads every branch, so that a fault cannot hide in one that does not render."""

import os
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from jinja2 import Template, TemplateError, TemplateNotFound, TemplateSyntaxError, nodes

from deepagent_platform.config.faults import ConfigError, Fault, Place
from deepagent_platform.config.jinja_sandbox import PromptEnvironment
from deepagent_platform.config.sources import Sources
from deepagent_platform.util.text import suggest

MAX_INCLUDE_DEPTH = 32
_IMPLICIT = {"loop", "caller", "varargs", "kwargs", "self", "super"}
_LOADS = (nodes.Include, nodes.Extends, nodes.Import, nodes.FromImport)


@dataclass
class _Parsed:
    """A template and what it refers to."""

    start: Place
    template: Template
    uses: list[tuple[tuple[str, ...], int]] = field(default_factory=list)
    binds: set[str] = field(default_factory=set)
    includes: list[tuple[str, int, bool]] = field(default_factory=list)

    def note(self, node: nodes.Node) -> None:
        if dotted := _dotted(node):
            self.uses.append((dotted, node.lineno))
        elif isinstance(node, nodes.Name | nodes.Macro):
            self.binds.add(node.name)
        elif isinstance(node, nodes.Filter | nodes.Test) and node.name in ("default", "d", "defined", "undefined"):
            self.binds.add(".".join(_dotted(node.node)))
        elif isinstance(node, nodes.Import):
            self.binds.add(node.target)
        elif isinstance(node, nodes.FromImport):
            self.binds.update(name if isinstance(name, str) else name[1] for name in node.names)
        if isinstance(node, _LOADS) and isinstance(node.template, nodes.Const):
            self.includes.append((str(node.template.value), node.lineno, getattr(node, "ignore_missing", False)))


def _dotted(node: nodes.Node | None) -> tuple[str, ...]:
    if isinstance(node, nodes.Getattr):
        return (*owner, node.attr) if (owner := _dotted(node.node)) else ()
    return (node.name,) if isinstance(node, nodes.Name) and node.ctx == "load" else ()


class Prompts:
    """The prompts of one load."""

    def __init__(self, sources: Sources, folder: Path) -> None:
        self._sources, self._folder = sources, folder
        self._files: dict[str, _Parsed | None] = {}
        self._sandbox = sources.memo("sandbox", PromptEnvironment)
        sources.folders.add(folder)

    def inline(self, source: str, start: Place, variables: dict[str, Any]) -> str:
        """Render a prompt that stands in a YAML file at `start`. Raises ConfigError."""
        if "{{" not in source and "{%" not in source and "{#" not in source:
            return source.strip()
        return self.exactly(source, start, variables).strip()

    def exactly(self, source: str, start: Place, variables: dict[str, Any]) -> str:
        """As `inline`, but with the space around it kept."""
        return self._render(self._parse(source, start), variables)

    def file(self, name: str, named_at: Place, variables: dict[str, Any]) -> str:
        """Render a file under prompts/. Raises ConfigError."""
        if (parsed := self._load(name)) is None:
            raise named_at.error(self._missing(name))
        return self._render(parsed, variables, (name,)).strip()

    @cached_property
    def _names(self) -> list[str]:
        return [path.relative_to(self._folder).as_posix() for path in self._sources.walk(self._folder)]

    def _inside(self, name: str) -> bool:
        return "\0" not in name and (self._folder / name).resolve().is_relative_to(os.path.realpath(self._folder))

    def _missing(self, name: str) -> str:
        if not self._inside(name):
            return f'"{name}" is outside prompts/; move the file there'
        return f'no file "{name}" under prompts/{suggest(name, self._names)}'

    def _load(self, name: str) -> _Parsed | None:
        if name not in self._files:
            path = self._folder / name
            if self._inside(name) and self._sources.exists(path):
                start = self._sources.read(path)
                self._files[name] = self._parse(start.text, start)
            else:
                self._files[name] = None
        return self._files[name]

    def _parse(self, source: str, start: Place) -> _Parsed:
        def make() -> _Parsed:
            try:
                tree = self._sandbox.parse(source)
                everything = list(tree.find_all(nodes.Node))
                for node in everything:
                    self._check_callable(node)
                parsed = _Parsed(start, None)  # type: ignore[arg-type]
                for node in everything:
                    parsed.note(node)
                parsed.template = self._sandbox.build(tree, str(start.path))
            except TemplateSyntaxError as error:
                message = f"Jinja: {error.message}".rstrip(".")
                if "expected" in message:  # Jinja has one type for all its syntax errors
                    message += "; put literal braces between {% raw %} and {% endraw %}"
                raise start.find("", error.lineno - 1).error(message) from None
            except (RecursionError, SyntaxError, MemoryError):
                raise start.error("the template is nested too deeply; the limit is about 20 blocks") from None
            return parsed

        return self._sources.memo(("template", source, start), make)

    def _check_callable(self, node: nodes.Node) -> None:
        if isinstance(node, nodes.Filter | nodes.Test):
            kind, known = (
                ("filter", self._sandbox.filters) if isinstance(node, nodes.Filter) else ("test", self._sandbox.tests)
            )
            if node.name not in known:
                raise TemplateSyntaxError(f'unknown {kind} "{node.name}"{suggest(node.name, known)}', node.lineno)

    def _gather(self, parsed: _Parsed, chain: tuple[str, ...], found: dict[int, _Parsed], faults: list[Fault]) -> None:
        found[id(parsed)] = parsed
        for name, line, optional in parsed.includes:
            problem = None
            try:
                included = self._load(name)
            except ConfigError as error:
                faults += error.faults
                continue
            if name in chain:
                problem = f"the includes form a cycle: {' -> '.join((*chain, name))}"
            elif len(chain) >= MAX_INCLUDE_DEPTH:
                problem = f"includes are nested past the limit of {MAX_INCLUDE_DEPTH}"
            elif included is None:
                problem = None if optional else self._missing(name)
            elif id(included) not in found:
                self._gather(included, (*chain, name), found, faults)
            if problem:
                faults.append(parsed.start.find(name, line - 1).fault(problem))

    def _undefined(self, parts: list[_Parsed], variables: dict[str, Any]) -> Iterator[Fault]:
        bound = _IMPLICIT.union(*(part.binds for part in parts))
        for part in parts:
            for dotted, line in part.uses:
                if any(".".join(dotted[: end + 1]) in bound for end in range(len(dotted))):
                    continue
                *owners, name = dotted
                scope: Any = variables
                for owner in owners:
                    scope = scope.get(owner) if isinstance(scope, dict) else None
                builtin = hasattr(scope, name) if owners else name in self._sandbox.globals
                if isinstance(scope, dict) and name not in scope and not builtin:
                    advice = suggest(name, scope) or '; define it under "vars"'
                    yield part.start.find(name, line - 1).fault(f'undefined variable "{".".join(dotted)}"{advice}')

    def _template(self, name: str) -> Template:
        if (parsed := self._load(name)) is None:
            raise TemplateNotFound(name, self._missing(name))
        return parsed.template

    def _render(self, parsed: _Parsed, variables: dict[str, Any], chain: tuple[str, ...] = ()) -> str:
        found: dict[int, _Parsed] = {}
        faults: list[Fault] = []
        self._gather(parsed, chain, found, faults)
        if faults := [*faults, *self._undefined(list(found.values()), variables)]:
            raise ConfigError(faults)
        try:
            return self._sandbox.render(parsed.template, variables, self._template)
        except ConfigError:
            raise
        except Exception as error:  # a template can raise whatever Python can
            starts = {str(part.start.path): part.start for part in (*filter(None, self._files.values()), parsed)}
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in starts]
            place = starts[frames[-1].filename].find("", (frames[-1].lineno or 1) - 1) if frames else parsed.start
            cause = "it calls itself without end" if isinstance(error, RecursionError) else error
            kind = "" if isinstance(error, TemplateError | RecursionError) else f"{type(error).__name__}: "
            raise place.error(f"the prompt cannot be rendered: {kind}{cause}") from None
