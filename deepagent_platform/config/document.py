"""YAML as data plus positions. It is built from parser events, so that limits hold before anything can blow up."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from deepagent_platform.config.faults import Fault, Place

MAX_DEPTH = 64
MAX_VALUES = 200_000
MAX_CHARACTERS = 20_000_000
_TOO_DEEP = f"this is nested past the limit of {MAX_DEPTH} levels"

KeyPath = tuple[str | int, ...]
_WORDS: dict[str, Any] = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,30}")
_DECIMAL = re.compile(r"[-+]?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?")


@dataclass
class Node:
    """A value with its position. `value` is a scalar, a list of nodes or a dict of nodes."""

    value: Any
    line: int
    column: int
    typed: str | None = None
    block: bool = False
    keys: dict[str, tuple[int, int]] = field(default_factory=dict)
    values: int = 1
    characters: int = 0
    depth: int = 0

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value


@dataclass
class Document:
    start: Place
    root: Node
    faults: list[Fault] = field(default_factory=list)

    def node(self, path: KeyPath) -> Node | None:
        node = self.root
        for step in path:
            try:
                node = node.value[step]
            except (KeyError, IndexError, TypeError):
                return None
            if not isinstance(node, Node):
                return None
        return node

    def place(self, *path: str | int) -> Place:
        """Where a value stands, or the nearest thing around it that exists."""
        while (node := self.node(path)) is None:
            path = path[:-1]
        return self.start.at(node.line + 1) if node.block else self.start.at(node.line, node.column)

    def key_place(self, *path: str | int) -> Place:
        parent = self.node(path[:-1])
        position = parent.keys.get(str(path[-1])) if parent and path else None
        return self.start.at(*position) if position else self.place(*path)


def scalar(text: str) -> Any:
    """An unquoted value by YAML 1.2's rules, where `no` and `12:30` are text."""
    if len(text) < 6 and text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    return float(text) if _DECIMAL.fullmatch(text) else text


class _Builder:
    def __init__(self, start: Place, text: str) -> None:
        self.start = start
        self.events = yaml.parse(text, Loader=yaml.CSafeLoader)
        self.anchors: dict[str, Node] = {}
        self.faults: list[Fault] = []

    def place(self, node: Node) -> Place:
        return self.start.at(node.line, node.column)

    def build(self, event: Any, depth: int) -> Node:
        node = Node(None, event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.place(node).error(f'no anchor "&{event.anchor}" ends above; quote text that starts with *')
            return self.anchors[event.anchor]
        if event.tag and not event.tag.endswith((":str", ":map", ":seq", ":int", ":float", ":bool", ":null")):
            raise self.place(node).error(f'the tag "{event.tag}" is not supported; quote text that starts with !')
        if isinstance(event, yaml.ScalarEvent):
            is_text = event.style or (event.tag or "").endswith(":str")
            node.value = event.value if is_text else scalar(event.value)
            node.typed, node.block, node.characters = event.value, event.style in ("|", ">"), len(event.value)
        else:
            self.fill(node, isinstance(event, yaml.MappingStartEvent), depth)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def fill(self, node: Node, is_mapping: bool, depth: int) -> None:
        children: list[Node] = []
        while max(depth, node.depth) <= MAX_DEPTH:
            if isinstance(event := next(self.events), yaml.CollectionEndEvent):
                node.value = self.pair(node, children) if is_mapping else children
                return
            children.append(child := self.build(event, depth + 1))
            node.values += child.values
            node.characters += child.characters
            node.depth = max(node.depth, child.depth + 1)
            if node.values > MAX_VALUES or node.characters > MAX_CHARACTERS:
                limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
                raise self.place(node).error(f"with its aliases expanded, this is past the limit of {limit}")
        raise self.place(node).error(_TOO_DEEP)

    def pair(self, node: Node, children: list[Node]) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if key.typed is None:
                raise self.place(node).error('a key must be text; quote a value that starts with "{{"')
            if key.typed == "<<":
                for source in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(source.value, dict):
                        raise self.place(key).error('"<<" merges mappings only')
                    merged, node.keys = source.value | merged, source.keys | node.keys
            elif key.typed in own:
                message = f'duplicate key "{key.typed}", first given on line {node.keys[key.typed][0]}; keep one'
                self.faults.append(self.place(key).fault(message))
            else:
                own[key.typed], node.keys[key.typed] = value, (key.line, key.column)
        return merged | own


def parse(start: Place, text: str | None = None) -> Document:
    """Parse a file, or `text`, which stands at its top. Raises ConfigError where YAML cannot go on."""
    builder = _Builder(start, start.text if text is None else text)
    try:
        roots = [builder.build(event, 0) for event in builder.events if isinstance(event, yaml.NodeEvent)]
    except yaml.MarkedYAMLError as error:
        raise _explain(start, error) from None
    except yaml.reader.ReaderError as error:
        raise start.find(chr(int(error.character))).error("YAML does not allow this control character") from None
    roots = [root for root in roots if root.value is not None] or [Node({}, 1, 1)]
    if len(roots) > 1:
        raise builder.place(roots[1]).error('a second document starts here; a file holds one, so remove the "---"')
    if not isinstance(roots[0].value, dict):
        expected = 'expected lines of "key: value", with a space after each colon'
        raise _no_break_space(start) or builder.place(roots[0]).error(expected)
    return Document(start, roots[0], builder.faults)


def _no_break_space(start: Place) -> Exception | None:
    """One that was pasted from a page, where YAML needs a plain space, shows up as an error somewhere else."""
    if found := re.search(r"(?m)^ *(?:-|[\w-]+:)?\xa0", start.text):
        line = start.text.count("\n", 0, found.start()) + 1
        return start.at(line, len(found[0])).error("this is a no-break space; YAML needs a plain one")
    return None


def _explain(start: Place, error: yaml.MarkedYAMLError) -> Exception:
    problem, mark = error.problem or "", error.problem_mark
    if "expected ':'" in problem or "end of stream" in problem or "flow" in (error.context or ""):
        mark = error.context_mark or mark
    place = start.at(mark.line + 1, mark.column + 1) if mark else start
    line = place.fault("").source
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return place.at(place.line, line.index("\t") + 1).error("a tab is used to indent; YAML needs spaces")
    if unbreakable := _no_break_space(start):
        return unbreakable
    if "nesting depth" in problem:
        return place.error(_TOO_DEEP)
    advice = ""
    if "mapping values are not allowed" in problem:
        advice = '; quote a value that holds ": ", and check the indentation'
    elif "{{" in line or "{%" in line:
        advice = '; quote a template, or put it in a "|" block'
    return place.error(f"not valid YAML: {problem} {error.context or ''}".rstrip() + advice)
