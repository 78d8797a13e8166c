"""Reads and rewrites JavaScript without running it. Rewrites keep every line where it was, so positions stay true."""

import ast
from collections.abc import Iterator
from functools import cache
from typing import Any

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

Edit = tuple[int, int, str]
GLOBALS = frozenset(["task", "subagents", "tools", "workflow", "phase", "console"])
_FUNCTIONS = ("function_declaration", "generator_function_declaration")
_SCOPES = (*_FUNCTIONS, "function_expression", "generator_function", "arrow_function", "class_body", "object")


@cache
def _language() -> Language:
    return Language(tree_sitter_javascript.language())


def text_of(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def _parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type not in ("comment", "empty_statement")]


def _end(node: Node) -> int:
    """Where its code ends. The parser sometimes counts a comment that follows as part of it."""
    while node.children:
        node = next(child for child in reversed(node.children) if child.type != "comment")
    return node.end_byte


def walk(node: Node, skip: tuple[str, ...] = ()) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        if node.type not in skip:
            pending += reversed(node.children)


def literal(node: Node) -> Any:
    """The value of a literal. Raises ValueError, with the node, for anything that would have to run."""
    source = text_of(node)
    if node.type == "object":
        pairs = _parts(node)
        if stray := next((pair for pair in pairs if pair.type != "pair"), None):
            raise ValueError(stray)
        return {key_of(pair): literal(_parts(pair)[1]) for pair in pairs}
    if node.type == "array":
        return [literal(item) for item in _parts(node)]
    if node.type in ("true", "false", "null"):
        return {"true": True, "false": False, "null": None}[node.type]
    if node.type == "template_string" and "${" not in source:
        return source[1:-1]
    if node.type in ("string", "number", "unary_expression"):
        try:
            return ast.literal_eval(source)
        except (SyntaxError, ValueError):
            pass
    raise ValueError(node)


def key_of(pair: Node) -> str:
    return text_of(pair.child_by_field_name("key")).strip("\"'")


def bound_names(pattern: Node) -> list[str]:
    """The variables that a declaration or destructuring pattern creates."""
    if pattern.type in ("identifier", "shorthand_property_identifier_pattern"):
        return [text_of(pattern)]
    field = {"pair_pattern": "value", "assignment_pattern": "left", "object_assignment_pattern": "left"}
    inner = pattern.child_by_field_name(field.get(pattern.type, "name"))
    return [name for part in ([inner] if inner else _parts(pattern)) for name in bound_names(part)]


class Source:
    """A parsed script and the edits to make to it."""

    def __init__(self, text: str) -> None:
        self._bytes = text.encode()
        self.root = Parser(_language()).parse(self._bytes).root_node
        self.statements = _parts(self.root)
        self._edits: list[Edit] = []
        self._prelude = self._epilogue = ""

    def position(self, node: Node) -> tuple[int, int]:
        line_start = self._bytes.rfind(b"\n", 0, node.start_byte) + 1
        return self._bytes.count(b"\n", 0, line_start) + 1, len(self._bytes[line_start : node.start_byte].decode()) + 1

    def replace(self, node: Node, text: str) -> None:
        self._edits.append((node.start_byte, node.end_byte, text + "\n" * text_of(node).count("\n")))

    def insert(self, offset: int, text: str) -> None:
        self._edits.append((offset, offset, text))

    def rewritten(self) -> str:
        pieces, done = [], 0
        for start, end, text in sorted(self._edits, key=lambda edit: edit[:2]):
            pieces += [self._bytes[done:start], text.encode()]
            done = end
        return self._prelude + b"".join([*pieces, self._bytes[done:]]).decode() + self._epilogue

    def return_last_value(self) -> None:
        """Make the last expression the result, also where it ends an `if` or a `try`."""
        # An assignment, because QuickJS records no line for an error inside a `return`.
        self._prelude += "let $result; "
        self._epilogue = "\n;return $result"
        is_object = self._ends_in_object()
        self._keep_value(self.statements[-1] if is_object else self.root, is_object)

    def _keep_value(self, node: Node, is_value: bool = False) -> None:
        if is_value or node.type == "expression_statement":
            self.insert(node.start_byte, "$result = (")
            self.insert(_end(node if is_value else _parts(node)[0]), ")")
        elif node.type in ("program", "statement_block", "else_clause"):
            for last in [part for part in _parts(node) if part.type not in _FUNCTIONS][-1:]:
                self._keep_value(last)
        elif node.type in ("if_statement", "try_statement", "catch_clause"):
            for field in ("consequence", "alternative", "body", "handler"):
                if branch := node.child_by_field_name(field):
                    self._keep_value(branch)

    def _ends_in_object(self) -> bool:
        last = self.statements[-1] if self.statements else None
        return bool(last and last.type == "statement_block" and [p.type for p in _parts(last)] == ["labeled_statement"])

    def hoist(self) -> list[str]:
        """Turn top-level declarations into assignments to globals, and return their names."""
        names: list[str] = []
        shadowing: set[str] = set()
        nested = [node for node in walk(self.root, _SCOPES) if node.type == "variable_declaration"]
        for node in [*(node for node in self.statements if node.type != "variable_declaration"), *nested]:
            if node.type not in (*_FUNCTIONS, "class_declaration", "lexical_declaration", "variable_declaration"):
                continue
            declared = bound_names(node)
            # A name may shadow one of ours for this script, but not replace it for later ones.
            shadowing |= GLOBALS.intersection(declared) if node.type not in _FUNCTIONS else set()
            names += [name for name in declared if name not in GLOBALS]
            if node.type in _FUNCTIONS and declared[0] in GLOBALS:
                continue
            if node.type in _FUNCTIONS:
                self._prelude += f"globalThis.{declared[0]} = {declared[0]}; "
            elif node.type == "class_declaration":
                self.insert(node.start_byte, f"{declared[0]} = ")
                self.insert(_end(node), ";")
            else:
                self._assign(node)
        self._prelude += "".join(f"var {name}; " for name in sorted(shadowing))
        return names

    def _assign(self, declaration: Node) -> None:
        self.replace(declaration.children[0], "void (")
        declarators = _parts(declaration)
        for declarator in declarators:
            if declarator.child_by_field_name("value") is None and declaration.type == "lexical_declaration":
                self.insert(_end(declarator), " = undefined")
        self.insert(_end(declarators[-1]), ")" if any(child.type == ";" for child in declaration.children) else ");")


def for_eval(code: str) -> tuple[str, list[str]]:
    """An eval's code as the body of an async function, and the globals that it declares."""
    source = Source(code)
    if source.root.has_error:
        return code, []  # QuickJS words the error better
    try:
        names = source.hoist()
        source.return_last_value()
    except RecursionError:
        return code, []
    return source.rewritten(), names
