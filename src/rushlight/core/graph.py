"""The graph: what tracing makes, and what every compiler pass reads and writes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from rushlight.core import forks
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Expression, Index, Symbol, map_sizes, product, symbols_of
from rushlight.core.guards import Guard

TensorLayout: TypeAlias = tuple[tuple[Index, ...], DType]
#: A symbol, and the position and the axis of the tensor whose size it takes.
Binding: TypeAlias = tuple[Symbol, int, int]

#: In place of a dtype, for a node with several results. The primitive `result` picks one of them.
TUPLE = DType("tuple", "tuple", 8)

#: What stands between the origins of a node that does the work of several.
MERGED_WITH = ", merged with "

#: The value that each symbol had when a graph was traced.
Hints = Mapping[Symbol, int]

_primitive_of = operator.attrgetter("primitive")


class SecretOrigin(str):
    """The origin of a node whose model must stay off the disk. Code for it may hold the model's numbers."""

    __slots__ = ()


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One operation, and the tensor or the tuple that it makes. Sizes are integers or expressions.

    Four attributes mean the same for every primitive. "results" has the layouts of a tuple's tensors.
    "binds" has a `Binding` for each of their sizes that only running the node finds, and "symbol" takes the
    first result's value. "regions" has the graphs that the node runs, whose inputs stand for its operands.
    """

    #: A `Primitive`, which is defined in the layer above.
    primitive: Any
    operands: tuple[Node, ...]
    attributes: dict[str, Any]
    shape: tuple[Index, ...]
    dtype: DType
    #: The place in the user's model, for errors and for `explain`.
    origin: str | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Index:
        """The number of elements."""
        return product(self.shape)

    @property
    def layout(self) -> TensorLayout:
        return self.shape, self.dtype

    @property
    def results(self) -> tuple[TensorLayout, ...]:
        return self.attributes["results"] if self.dtype is TUPLE else (self.layout,)

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.attributes.get("regions", ())

    @property
    def bound_symbols(self) -> tuple[Symbol, ...]:
        """The sizes that are known once this node has run, and not before."""
        named = (
            self.attributes.get("symbol"),
            *(symbol for symbol, _, _ in self.attributes.get("binds", ())),
        )
        return tuple(filter(None, named))

    @property
    def has_effect(self) -> bool:
        """Whether the node must run, in its place, even though nothing reads its result."""
        if self.dtype is not TUPLE:
            return self.primitive.has_effect
        # A region's guards are what refuses sizes that its code is invalid for.
        return bool(self.bound_symbols or self.attributes.get("in_place")) or any(
            region.guards or any(x.has_effect for x in region.nodes) for region in self.regions
        )

    @property
    def symbols(self) -> set[Symbol]:
        return symbols_in([self])

    @property
    def type_text(self) -> str:
        if self.dtype is TUPLE:
            return f"({', '.join(_type_text(*layout) for layout in self.results)})"
        return _type_text(tuple(self.shape), self.dtype)

    def with_operands(self, operands: Iterable[Node]) -> Node:
        operands = tuple(operands)
        if operands == self.operands:
            return self
        return Node(self.primitive, operands, self.attributes, self.shape, self.dtype, self.origin)

    def __repr__(self) -> str:
        return f"<{self.primitive.name}: {self.type_text}>"


@dataclass(eq=False)
class Graph:
    """A function of tensors. Nodes are never changed: a pass makes a new graph that shares the rest."""

    #: Tensors that differ from call to call.
    inputs: list[Node]
    #: Tensors that seldom change. Work on these alone is done once, ahead of the calls.
    weights: list[Node]
    #: Every other node, each after its operands and after the node that binds its symbols.
    nodes: list[Node]
    outputs: list[Node]
    #: Each is checked as soon as its symbols are known. Those of a region hold only inside it.
    guards: list[Guard] = field(default_factory=list)
    #: Passes may weigh choices by these. The graph must still be right, and quick, at any other sizes.
    hints: Hints = field(default_factory=dict)
    #: Whether it is known to list all the nodes that it needs, and no others.
    _is_pruned: bool = field(default=False, init=False)

    def walk(self) -> Iterator[Node]:
        return walk(self.nodes)

    def has(self, *primitives: Any) -> bool:
        """Return whether a node outside all regions has one of these primitives."""
        return not frozenset(primitives).isdisjoint(map(_primitive_of, self.nodes))

    def users(self) -> dict[Node, list[Node]]:
        """Return each node's readers, once for each read, in a shared dict. Outputs do not count."""
        return self._users

    @forks.cached_property
    def _users(self) -> dict[Node, list[Node]]:
        users: dict[Node, list[Node]] = {node: [] for node in (*self.inputs, *self.weights, *self.nodes)}
        for node in self.nodes:
            for operand in node.operands:
                users[operand].append(node)
        return users

    def rewrite(self, rule: Callable[[Node, Node], Node], *, keep_origins: bool = False) -> Graph:
        """Replace each node with `rule(original, node)`, then drop what is no longer needed.

        `node` is the original over its rewritten operands. The rule may return new nodes to any
        depth; they take the original's place in the order, and with `keep_origins` its origin.
        """
        kept, first = 0, None
        if self._is_pruned:  # Many passes change nothing, and until one does there is nothing to note.
            for kept, node in enumerate(self.nodes):  # noqa: B007
                if (first := rule(node, node)) is not node:
                    break
            else:
                return self
        replaced: dict[Node, Node] = {}
        ordered = self.nodes[:kept]
        placed, is_untouched = {*self.inputs, *self.weights, *ordered}, replaced.keys().isdisjoint
        for original in self.nodes[kept:]:
            node, old = original, original.operands
            if not is_untouched(old):
                operands = tuple(map(replaced.get, old, old))
                node = Node(node.primitive, operands, node.attributes, node.shape, node.dtype, node.origin)
            node, first = first or rule(original, node), None
            if node is not original:
                replaced[original] = node
            if node in placed:
                continue
            first_new = len(ordered)
            if placed.issuperset(node.operands):
                placed.add(node)
                ordered.append(node)
            else:
                _place(node, placed, ordered)
            if keep_origins:
                for new in ordered[first_new:]:
                    new.origin = original.origin
        return self._with(ordered, [replaced.get(output, output) for output in self.outputs])

    def substitute(self, replacements: Mapping[Node, Node]) -> Graph:
        """Return the graph with each read of these placeholders replaced."""
        is_untouched = replacements.keys().isdisjoint

        def rule(_: Node, node: Node) -> Node:
            old = node.operands
            return node if is_untouched(old) else node.with_operands(map(replacements.get, old, old))

        graph = self.rewrite(rule)
        return graph.with_outputs([replacements.get(node, node) for node in graph.outputs])

    def with_outputs(self, outputs: list[Node]) -> Graph:
        if self._is_pruned and outputs == self.outputs:
            return self
        placed = {*self.inputs, *self.weights, *self.nodes}
        ordered = list(self.nodes)
        for output in outputs:
            if output not in placed:
                _place(output, placed, ordered)
        return self._with(ordered, outputs)

    def _with(self, nodes: list[Node], outputs: list[Node]) -> Graph:
        needed = set(outputs)
        kept = []
        for node in reversed(nodes):
            if node in needed or node.has_effect:
                needed.update(node.operands)
                kept.append(node)
        graph = Graph(self.inputs, self.weights, kept[::-1], outputs, self.guards, self.hints)
        graph._is_pruned = True
        return graph

    def map_sizes(self, function: Callable[[Index], Index]) -> Graph:
        """Apply `function` to every symbolic size.

        An input remembers its first form as the attribute "declared": that is what binds the symbols.
        """
        mapped: dict[Node, Node] = {}
        given = set(self.inputs)
        for node in (*self.inputs, *self.nodes):
            attributes, shape = (
                node.attributes and map_sizes(node.attributes, function),
                map_sizes(node.shape, function),
            )
            if node in given:
                attributes = {"declared": node, **attributes}
            operands = tuple(map(mapped.get, node.operands, node.operands))
            mapped[node] = Node(node.primitive, operands, attributes, shape, node.dtype, node.origin)
        inputs, nodes, outputs = (
            [mapped.get(node, node) for node in part] for part in (self.inputs, self.nodes, self.outputs)
        )
        return Graph(inputs, self.weights, nodes, outputs, self.guards, self.hints)

    def __str__(self) -> str:
        everything = (*self.inputs, *self.weights, *self.nodes)
        names = {node: f"%{number}" for number, node in enumerate(everything)}
        lines = [f"guard {guard}" for guard in self.guards]
        for node in everything:
            arguments = [names[operand] for operand in node.operands]
            if node.attributes:
                named = (pair for pair in node.attributes.items() if pair[0] not in ("regions", "results"))
                arguments += [f"{name}={_brief(value)}" for name, value in named]
            comment = f"  # {node.origin!r}" if node.origin else ""
            lines.append(
                f"{names[node]}: {node.type_text} = {node.primitive.name}({', '.join(arguments)}){comment}"
            )
            for region in node.regions:
                lines += ["  {", *(f"    {line}" for line in str(region).splitlines()), "  }"]
        return "\n".join([*lines, f"return {', '.join(names[output] for output in self.outputs)}", ""])


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield each node, and before it those of its regions."""
    for node in nodes:
        if node.attributes:
            for region in node.regions:
                yield from walk(region.nodes)
        yield node


def with_ancestors(roots: Iterable[Node]) -> list[Node]:
    """Return these nodes and all that they are computed from, each after its operands."""
    placed, ordered = set[Node](), list[Node]()
    for root in roots:
        _place(root, placed, ordered)
    return ordered


def _place(root: Node, placed: set[Node], ordered: list[Node]) -> None:
    """Append the nodes under `root` that have no place yet, operands first."""
    stack = [root]
    while stack:
        missing = [operand for operand in stack[-1].operands if operand not in placed]
        if missing:
            stack.extend(reversed(missing))
        elif (node := stack.pop()) not in placed:
            placed.add(node)
            ordered.append(node)


def symbols_in(nodes: Sequence[Node]) -> set[Symbol]:
    """Return the symbols in these nodes' shapes and attributes."""
    found: set[Symbol] = set()
    _add_symbols({node.shape for node in nodes}, found)
    for node in nodes:
        if node.attributes:
            _add_symbols(node.attributes.values(), found)
    return found


def _add_symbols(items: Iterable[Any], found: set[Symbol]) -> None:
    """Add the symbols of the sizes among these attributes."""
    for item in items:
        if type(item) is int:
            continue
        if type(item) is Expression:
            found |= symbols_of(item)
        elif type(item) is tuple:
            _add_symbols(item, found)
        elif not isinstance(item, np.ndarray | DType | str):
            sizes: list[Index] = []
            map_sizes(item, functools.partial(_noted, sizes))
            found.update(*map(symbols_of, sizes))


def _noted(sizes: list[Index], size: Index) -> Index:
    sizes.append(size)
    return size


@functools.lru_cache(maxsize=1 << 10)
def _type_text(shape: tuple[Index, ...], dtype: DType) -> str:
    return f"{dtype.name}[{', '.join(map(str, shape))}]"


def _brief(value: object) -> str:
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 8 else "..."
    return repr(value)
