"""Jinja's immutable sandbox, with limits on time and size: a chat template is a stranger's code.

The sandbox keeps a template from Python's objects, but not from looping for ever or filling the memory. So
each step of a loop reads the clock, each new value is measured, and the few operations that can make a huge
value in one step are estimated first.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from jinja2 import Template, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

#: Of the thread's own time, so a busy machine fails no template.
MOST_SECONDS = 5.0
#: In characters and items: of the source, of one value (four million tokens or so), and of all values.
_MOST_SOURCE, _MOST_SIZE, _MOST_TOTAL = 1 << 18, 1 << 24, 1 << 30
_MOST_INTEGER_BITS = 1 << 12
# Filters and methods whose result, or whose time, can grow as their subject times an argument.
_MULTIPLYING = frozenset(
    {"batch", "center", "expandtabs", "indent", "join", "ljust", "replace", "rjust", "slice", "to_bytes"}
    | {"tojson", "translate", "zfill", "round", "trim", "strip", "lstrip", "rstrip", "rfind", "rindex"}
    | {"rpartition", "rsplit"}
)
# These can take quadratic time in one step, and are of no use to a conversation.
_WITHHELD = frozenset({"encode", "striptags", "urlize", "wordwrap"})
_FORMATTING = frozenset({"format", "format_map", "%"})
_FIELD_WIDTH = re.compile(r"[%:.)][^%:.)}\d]{0,4}(\d+)")


@dataclass
class _Budget:
    deadline: float
    total: int = 0


_budget: ContextVar[_Budget] = ContextVar("budget")


class BoundedEnvironment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self, *, filters: Mapping[str, Callable[..., Any]], **options: Any) -> None:
        super().__init__(optimized=False, **options)
        own = {"_steps": _steps, "_joined": _joined, "_measured": lambda value: value}
        given = {**self.filters, **filters, **own}
        self.filters = {name: _bounded(name, run) for name, run in given.items() if name not in _WITHHELD}
        self.globals["namespace"] = _Namespace
        del self.globals["lipsum"]
        self.concat = _joined  # type: ignore[method-assign]

    def compile_bounded(self, source: str) -> Template:
        _require(len(source), _MOST_SOURCE)
        return self.from_string(_Instrumenter().visit(self.parse(source)).set_environment(self))

    def render_bounded(self, template: Template, variables: Mapping[str, Any]) -> str:
        token = _budget.set(_Budget(time.thread_time() + MOST_SECONDS))
        try:
            return template.render(variables)
        finally:
            _budget.reset(token)

    def is_safe_attribute(self, owner: Any, name: str, value: Any) -> bool:
        return name not in _WITHHELD and super().is_safe_attribute(owner, name, value)

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # The sandbox wraps `str.format`.
        if isinstance(subject := getattr(method, "__self__", None), str | bytes | int):
            subject, *rest = _estimated(method.__name__, (subject, *arguments), keywords)
            arguments = tuple(rest)
        elif arguments and isinstance(function, LoopContext):
            arguments = (_steps(arguments[0]), *arguments[1:])  # The next level of a recursive loop.
        return _measured(super().call(context, function, *arguments, **keywords))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            _require((left.bit_length() - 1) * right, _MOST_INTEGER_BITS)
        elif operator == "*" and isinstance(left, int) != isinstance(right, int):
            _require(left * _size(right) if isinstance(left, int) else _size(left) * right, _MOST_SIZE)
        elif operator == "%":
            _estimated(operator, (left, right), {})
        return _measured(super().call_binop(context, operator, left, right))


class _Namespace(Namespace):
    """Prints no contents, which can grow after they were measured, and holds no names of Python's own."""

    def __init__(self, /, *arguments: Any, **keywords: Any) -> None:
        super().__init__()
        for name, value in dict(*arguments, **keywords).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a namespace cannot hold {name!r}")
        super().__setitem__(name, value)

    def __repr__(self) -> str:
        return "<Namespace>"


class _Instrumenter(NodeTransformer):
    """Sends through filters the loops, joins and literals for which the sandbox has no hook."""

    def generic_visit(self, node: nodes.Node, *arguments: Any, **keywords: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _filtered(node.iter, "_steps")
        elif isinstance(node, nodes.Concat):
            return _filtered(nodes.List(node.nodes), "_joined")
        elif (
            isinstance(node, nodes.List | nodes.Dict | nodes.Tuple) and getattr(node, "ctx", "load") == "load"
        ):
            return _filtered(node, "_measured")
        return node


def _filtered(node: Any, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _bounded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @pass_context  # This also keeps Jinja from running the filter while it compiles.
    def run(context: Context, /, *arguments: Any, **keywords: Any) -> Any:
        return _measured(context.call(function, *_estimated(name, arguments, keywords), **keywords))

    return run


def _require(size: int, limit: int) -> None:
    if size > limit:
        raise SecurityError(f"it is too large, or makes too large a value: the limit is {limit:,}")


def _read_clock() -> None:
    if time.thread_time() > _budget.get().deadline:
        raise SecurityError(f"it ran for more than {MOST_SECONDS:g} seconds")


def _steps(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _read_clock()
        yield item


def _joined(parts: Iterable[Any]) -> str:
    texts, size = [], 0
    for part in parts:
        texts.append(str(part))
        _require(size := size + len(texts[-1]), _MOST_SIZE)
    return "".join(texts)


def _leaves(value: Any) -> Iterator[Any]:
    """Yield a value and all that it holds, as often as printing it would."""
    pending = [value]
    while pending:
        yield (value := pending.pop())
        if isinstance(value, dict):
            pending += (*value, *value.values())
        elif isinstance(value, list | tuple | set | ItemsView | KeysView | ValuesView):
            pending += value


def _size(value: Any) -> int:
    size = 0
    for leaf in _leaves(value):
        # An item costs far more time and memory than a character.
        size += len(leaf) + 1 if isinstance(leaf, str | bytes | range) else 16
        if isinstance(leaf, int):
            _require(leaf.bit_length(), _MOST_INTEGER_BITS)
        _require(size, _MOST_SIZE)
    return size


def _measured(value: Any) -> Any:
    _read_clock()
    budget = _budget.get()
    budget.total += _size(value)
    _require(budget.total, _MOST_TOTAL)
    return _steps(value) if isinstance(value, Iterator) and not isinstance(value, LoopContext) else value


def _estimated(name: str, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
    """Refuse a call whose result could be huge. Return its arguments, with iterators read into lists."""
    if name == "sum":  # Of lists, it takes quadratic time.
        return (_steps(arguments[0]), *arguments[1:])
    if name not in _MULTIPLYING and not (name in _FORMATTING and isinstance(arguments[0], str | bytes)):
        return arguments
    subject, *rest = (list(item) if isinstance(item, Iterator) else item for item in arguments)
    leaves = list(_leaves([rest, list(keywords.values())]))
    factors = [
        abs(leaf) if isinstance(leaf, int) else _size(leaf) for leaf in leaves if isinstance(leaf, int | str)
    ]
    if name in _FORMATTING:
        text = str(subject)
        if "*" not in text and not re.search(r"\{[^{}]*\{", text):  # No argument is a width.
            factors = [_size(leaves[0])]
        factors += [int(width[:12]) for width in _FIELD_WIDTH.findall(text)]
        count = text.count("%") + text.count("{")
    elif name == "join" and isinstance(subject, str) and rest and isinstance(rest[0], list | tuple):
        count, factors = len(rest[0]), [len(subject)]
    elif name == "round":  # It raises 10 to its argument.
        count = 8 * _MOST_SIZE // _MOST_INTEGER_BITS
    elif name == "replace" and isinstance(subject, str) and rest:
        count = subject.count(str(rest[0]))
    else:
        count = _size(subject)
    _require(count * max(factors, default=1), 8 * _MOST_SIZE)
    return (subject, *rest)
