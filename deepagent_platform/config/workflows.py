"""Saved workflows: `workflows/NAME.js`, with shared modules in folders below."""

import posixpath
import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
from tree_sitter import Node

from deepagent_platform.config.faults import ConfigError, Fault, Place
from deepagent_platform.config.sources import STARTER, Sources
from deepagent_platform.errors import UsageError
from deepagent_platform.interpreter.javascript import Source, bound_names, key_of, literal, text_of, walk
from deepagent_platform.util.text import as_text, suggest, to_json

HOST_MODULE = "deepagent"
SHIPPED = f"{HOST_MODULE}/"
"""What the names of the shipped files start with, also in an import."""
HOST_EXPORTS = (
    "readItems",
    "room",
    "reviewFiles",
    "reviewParts",
    "reviewMemory",
    "reviewSoFar",
    "conventions",
    "fingerprints",
    "rowsToMap",
    "keepRows",
    "mappedRows",
    "writeTable",
    "hasWeb",
    "searchTool",
    "estimate",
    "incomplete",
    "checks",
    "canMerge",
    "hold",
    "editsOf",
    "draftOf",
    "runOn",
    "needsSandbox",
    "draft",
    "check",
    "merge",
)
_TYPES: dict[str, Any] = {
    "string": str,
    "number": int | float,
    "integer": int,
    "boolean": bool,
    "array": list[Any],
    "object": dict[str, Any],
}


class Argument(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    description: str = ""
    type: Literal["string", "number", "integer", "boolean", "array", "object"] = "string"
    default: Any = None
    required: bool = False
    enum: list[Any] | None = None
    minimum: float | None = None

    def accept(self, value: Any) -> Any:
        """The value in the declared type. Text, as a command line gives it, is converted."""
        if isinstance(value, list) and len(value) == 1 and self.type != "array":
            value = value[0]
        if isinstance(value, list) and self.type == "string":
            raise ValueError("it takes one value, not several")
        if isinstance(value, str) and self.type in ("array", "object"):
            value = msgspec.json.decode(value) if value.startswith(('["', "[{", "[]", '{"', "{}")) else [value]
        value = msgspec.convert(value, _TYPES[self.type], strict=False)
        if self.enum and value not in self.enum:
            raise ValueError(f"choose from {', '.join(map(str, self.enum))}")
        if self.minimum is not None and isinstance(value, int | float) and value < self.minimum:
            raise ValueError(f"the least is {self.minimum:g}")
        if self.required and value in ("", []):
            raise ValueError("it is empty")
        return value


class Meta(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    description: str
    args: dict[str, Argument] = {}
    needs_checks: bool = msgspec.field(default=False, name="needsChecks")
    lead_args: list[str] | None = msgspec.field(default=None, name="leadArgs")
    """The optional arguments that the lead is told of; by default all."""


@dataclass(frozen=True)
class Workflow:
    name: str
    meta: Meta
    modules: tuple[tuple[str, str], ...]
    """(file name, function body) of everything that it imports, in the order to run them; itself last."""
    overrides_shipped: bool = False

    @property
    def signature(self) -> str:
        return self._signature(self.meta.args)

    @property
    def lead_signature(self) -> str:
        return self._signature(self.meta.args if self.meta.lead_args is None else self.meta.lead_args)

    def title(self, given: Mapping[str, Any]) -> str:
        """What a run of it is listed as: its name, and the arguments that are not at their defaults."""
        words = [self.name]
        for name, value in self.bind(given).items():
            if value is True and not self.meta.args[name].default:
                words.append(name)
            elif value != self.meta.args[name].default:
                words.append(f"{name}={','.join(map(as_text, value)) if isinstance(value, list) else as_text(value)}")
        return " ".join(words)

    def _signature(self, optional: Container[str]) -> str:
        arguments = self.meta.args.items()
        names = [name if each.required else f"{name}?" for name, each in arguments if each.required or name in optional]
        return f"{self.name}({', '.join(names)})"

    def bind(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Check arguments and add the defaults. Raises UsageError."""
        declared = self.meta.args
        for name in given.keys() - declared.keys():
            raise UsageError(f'workflow {self.signature} has no argument "{name}"{suggest(name, declared)}')
        bound = {}
        for name, argument in declared.items():
            if given.get(name) is None and argument.required:
                raise UsageError(f'workflow {self.signature} needs "{name}": {argument.description}')
            try:
                bound[name] = argument.default if given.get(name) is None else argument.accept(given[name])
            except (ValueError, msgspec.MsgspecError) as error:
                raise UsageError(
                    f'argument "{name}" of workflow {self.name} ({argument.description}): {error}'
                ) from None
        return bound


def _is_shared(name: str) -> bool:
    return "/" in name.removeprefix(SHIPPED)


@dataclass
class _Module:
    """One file, rewritten as a function body that takes `args` and `$modules`."""

    name: str
    start: Place
    body: str = ""
    meta: Meta | None = None
    exports: list[str] = field(default_factory=list)
    imports: list[tuple[str, list[str], Place]] = field(default_factory=list)
    subagents: list[tuple[str, Place]] = field(default_factory=list)

    def compile(self) -> "_Module":
        self._source = source = Source(self.start.text)
        if source.root.has_error:
            node = next(node for node in walk(source.root) if node.is_error or node.is_missing)
            cause = f'"{node.type}" is missing' if node.is_missing else "this does not parse"
            raise self._place(node).error(f"JavaScript syntax error: {cause}")
        for node in source.statements:
            if node.type == "import_statement":
                self._import(node)
            elif node.type == "export_statement":
                self._export(node)
        for node in walk(source.root) if re.search(r"subagentType\W?\s*:\s*['\"]", self.start.text) else ():
            value = node.child_by_field_name("value") if node.type == "pair" else None
            if value and value.type == "string" and key_of(node) == "subagentType":
                self.subagents.append((text_of(value)[1:-1], self._place(value)))
        if _is_shared(self.name):
            self.body = source.rewritten() + f"\n;return {{{', '.join(self.exports)}}};"
        else:
            source.return_last_value()
            self.body = source.rewritten()
        return self

    def _place(self, node: Node) -> Place:
        return self.start.at(*self._source.position(node))

    def _import(self, node: Node) -> None:
        specifiers = [part for part in walk(node) if part.type == "import_specifier"]
        if not specifiers or any(part.type == "identifier" for part in node.named_children[0].named_children):
            raise self._place(node).error('only named imports work: import { name } from "./lib/file.js"')
        target = text_of(node.child_by_field_name("source"))[1:-1]
        if target != HOST_MODULE and not target.startswith(SHIPPED):
            target = posixpath.normpath(posixpath.join(posixpath.dirname(self.name), target))
        self.imports.append((target, [text_of(part.named_children[0]) for part in specifiers], self._place(node)))
        names = ", ".join(": ".join(map(text_of, part.named_children)) for part in specifiers)
        self._source.replace(node, f"const {{ {names} }} = $modules[{to_json(target)}];")

    def _export(self, node: Node) -> None:
        declaration = node.child_by_field_name("declaration")
        if declaration is None or node.children[1].type == "default":
            raise self._place(node).error('only "export const" and "export function" work here')
        self._source.replace(node.children[0], "      ")
        self.exports += (names := bound_names(declaration))
        if names == ["meta"] and (value := declaration.named_children[0].child_by_field_name("value")):
            try:
                self.meta = msgspec.convert(literal(value), Meta)
            except msgspec.ValidationError as error:
                raise self._place(value).error(f"in meta: {error}") from None
            except ValueError as error:
                raise self._place(error.args[0]).error(
                    "meta is read without running it, so use literals only"
                ) from None


class Workflows:
    """The project's workflows laid over those that ship with the package.

    A shipped file imports only shipped ones. A project's file gets the shipped module where it has none of that name.
    """

    def __init__(self, sources: Sources, folder: Path, faults: list[Fault]) -> None:
        self._faults = faults
        self._modules: dict[str, _Module | None] = {}
        shipped = STARTER / "workflows"
        folders = {shipped: SHIPPED} if folder == shipped else {shipped: SHIPPED, folder: ""}
        paths = {
            prefix + path.relative_to(base).with_suffix(".js").as_posix(): path
            for base, prefix in folders.items()
            for path in sources.walk(base)
            if path.suffix.lower() in (".js", ".mjs")
        }
        for name, path in paths.items():
            self._modules[name] = None
            try:
                start = sources.read(path)
                self._modules[name] = sources.memo(("script", name, start), _Module(name, start).compile)
            except ConfigError as error:
                faults += error.faults
            except RecursionError:
                faults.append(Place(path).fault("the script is nested too deeply to check"))

    def named_subagents(self) -> Iterator[tuple[str, Place]]:
        """Every literal `subagentType` in the project's own files."""
        for module in filter(None, self._modules.values()):
            if not module.name.startswith(SHIPPED):
                yield from module.subagents

    def link(self) -> dict[str, Workflow]:
        workflows = {}
        for name, module in self._modules.items():
            if module is None or _is_shared(name):
                continue
            order: dict[str, str] = {}
            self._visit(module, (), order)
            title = name.removeprefix(SHIPPED).removesuffix(".js")
            if module.meta:
                workflows[title] = Workflow(title, module.meta, tuple(order.items()), SHIPPED + name in self._modules)
            else:
                advice = 'export const meta = { description: "...", args: {} }; shared code goes in lib/'
                self._faults.append(module.start.fault(f"a workflow describes itself: {advice}"))
        return dict(sorted(workflows.items()))

    def _visit(self, module: _Module, chain: tuple[str, ...], order: dict[str, str]) -> None:
        for written, names, place in module.imports:
            target = written if written == HOST_MODULE or written in self._modules else SHIPPED + written
            imported = self._modules.get(target)
            if target != HOST_MODULE and not (target in self._modules and _is_shared(target)):
                shared = {HOST_MODULE, *(name.removeprefix(SHIPPED) for name in self._modules if _is_shared(name))}
                advice = suggest(written, shared) if "/" in written else "; shared modules go in workflows/lib/"
                self._faults.append(place.fault(f'no shared module "{written}"{advice}'))
            elif target in (*chain, module.name):
                self._faults.append(place.fault(f"the imports form a cycle through {written}"))
            elif imported or target == HOST_MODULE:
                exports = imported.exports if imported else HOST_EXPORTS
                for name in set(names).difference(exports):
                    self._faults.append(
                        place.find(name).fault(f'{written} exports no "{name}"{suggest(name, exports)}')
                    )
                if imported and target not in order:
                    self._visit(imported, (*chain, module.name), order)
                if target != written:
                    order.setdefault(written, f"return $modules[{to_json(target)}];")
        order[module.name] = module.body
