"""Jinja's sandbox, with limits on work and size so that a runaway template is refused quickly."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateError, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

MAX_CHARACTERS = 1_000_000
MAX_STEPS = 100_000
_WIDE_FORMAT = re.compile(r"[%{][^ %{}]{0,40}\d{7}")


def _too_large() -> TemplateError:
    return TemplateError(f"the prompt grows past the limit of {MAX_CHARACTERS:,} characters")


def _size(value: Any) -> int:
    return len(value) if isinstance(value, str | list | tuple | dict) else 0


def _check_arguments(name: str, subject: Any, arguments: Iterable[Any]) -> None:
    """Refuse the few calls that make something huge out of something small."""
    for argument in arguments:
        if name in ("center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice", "lipsum"):
            growth = argument if isinstance(argument, int) else 0
        else:
            growth = _size(subject) * _size(argument) // 1000 if name in ("replace", "join") else 0
        if growth > MAX_CHARACTERS // 10:
            raise _too_large()
    if name in ("format", "%") and isinstance(subject, str) and _WIDE_FORMAT.search(subject):
        raise _too_large()


class _Metered(NodeTransformer):
    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = self._through("_steps", node.iter)
        return node

    def visit_Concat(self, node: nodes.Expr) -> nodes.Node:
        self.generic_visit(node)
        return self._through("_sized", node)

    def visit_Filter(self, node: nodes.Filter) -> nodes.Node:
        self.generic_visit(node)
        if node.node is not None:
            arguments = [nodes.Const(node.name), *node.args, *(keyword.value for keyword in node.kwargs)]
            node.node = self._through("_sized", node.node, *arguments)
        return node

    def _through(self, name: str, node: nodes.Node, *arguments: nodes.Expr) -> nodes.Expr:
        return nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)


class PromptEnvironment(ImmutableSandboxedEnvironment):
    """Renders prompts. `find` supplies included templates."""

    intercepted_binops = frozenset(["*", "**", "+", "%"])

    def __init__(self) -> None:
        super().__init__(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, optimized=False)
        del self.globals["lipsum"], self.filters["random"]  # a prompt that varies would defeat every cache
        self.filters["_steps"] = pass_context(lambda _, items: self._metered(items))
        self.filters["_sized"] = pass_context(lambda _, *arguments: self._sized(*arguments))
        self.concat = self._join  # type: ignore[method-assign]
        self._steps = 0

    def build(self, tree: nodes.Template, filename: str) -> Template:
        metered = _Metered().visit(tree)
        metered.set_environment(self)
        return Template.from_code(self, self.compile(metered, filename, filename), self.globals)

    def render(self, template: Template, variables: dict[str, Any], find: Callable[[str], Template]) -> str:
        self._steps, self._find = 0, find
        return self._join(template.generate(variables))

    def get_template(self, name: Any, parent: Any = None, globals: Any = None) -> Template:
        self._step(10)
        return self._find(str(name))

    def select_template(self, names: Any, parent: Any = None, globals: Any = None) -> Template:
        raise TemplateError("include one file at a time, not a list")

    def call(__self, __context: Context, __obj: Any, *args: Any, **kwargs: Any) -> Any:
        __self._step()
        function = getattr(__obj, "__wrapped__", __obj)
        _check_arguments(getattr(function, "__name__", ""), getattr(function, "__self__", None), args)
        return __self._sized(super().call(__context, __obj, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        numbers = [abs(side) for side in (left, right) if isinstance(side, int)]
        if operator == "*" and numbers and max(numbers) * max(_size(left), _size(right)) > MAX_CHARACTERS:
            raise _too_large()
        if any(number > 10**100 for number in numbers) or (
            operator == "**" and isinstance(right, int) and right > 1000
        ):
            raise _too_large()
        _check_arguments(operator, left, [])
        return self._sized(super().call_binop(context, operator, left, right))

    def _sized(self, value: Any, filter_name: str = "", *arguments: Any) -> Any:
        _check_arguments(filter_name, value, arguments)
        if _size(value) > MAX_CHARACTERS:
            raise _too_large()
        self._step(_size(value) // 1000)
        return value

    def _step(self, cost: int = 1) -> None:
        self._steps += cost
        if self._steps > MAX_STEPS:
            raise TemplateError(f"the template runs past the limit of {MAX_STEPS:,} loop steps and calls")

    def _metered(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self._step()
            yield item

    def _join(self, pieces: Iterable[str]) -> str:
        kept, size = [], 0
        for piece in pieces:
            kept.append(piece)
            if (size := size + len(piece)) > MAX_CHARACTERS:
                raise _too_large()
        return "".join(kept)
