"""From graph nodes to terms: the value of one element, with everything that is not stored inlined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rushlight import primitives
from rushlight.compiler import indexing
from rushlight.compiler.analysis import can_fail
from rushlight.compiler.codes import look_up
from rushlight.compiler.fusion import Fusion, Group
from rushlight.compiler.indexing import Position
from rushlight.compiler.passes.layout import Layout
from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Index, Symbol, is_nonnegative
from rushlight.core.graph import Node
from rushlight.kernels.terms import Apply, Choice, Load, Lookup, Store, TableEntry, Term, index_value, literal
from rushlight.primitives import Family


@dataclass(frozen=True)
class StageFacts:
    layout: Layout
    fusion: Fusion
    exact: set[Node]
    users: dict[Node, list[Node]]


class TermBuilder:
    """Builds the terms of one launch. Buffers and checks are numbered as they turn up."""

    def __init__(self, facts: StageFacts, group: Group) -> None:
        self._facts = facts
        self._members = set(group.members)
        self.buffers: list[Node] = []
        self.checks: list[Node] = []
        #: The nodes that this launch computes.
        self.computed: dict[Node, None] = {}
        #: For contractions and reductions, whose value the kernel supplies.
        self.supplied: dict[Node, Callable[[], Term]] = {}
        self._terms: dict[tuple[Node, Position], Term] = {}
        self._lookups = 0

    def buffer(self, node: Node) -> int:
        return _number_in(self.buffers, node)

    def offset(self, node: Node, position: Position) -> Index:
        return indexing.offset_of(position, node.shape, self._facts.layout.orders[node])

    def store(self, node: Node, position: Position) -> Store:
        value = self.term(node, position)
        return Store(self.buffer(node), self.offset(node, position), value)

    def _is_loaded(self, node: Node) -> bool:
        return node in self._facts.fusion.stored and node not in self._members

    def term(self, node: Node, position: Position) -> Term:
        if (node, position) not in self._terms:
            if self._is_loaded(node):
                term: Term = Load(node.dtype, self.buffer(node), self.offset(node, position))
            else:
                term = self.supplied[node]() if node in self.supplied else self._compute(node, position)
                self.computed[node] = None
            self._terms[node, position] = term
        return self._terms[node, position]

    def _compute(self, node: Node, position: Position) -> Term:
        if node.primitive.family is Family.ELEMENTWISE:
            return self._elementwise(node, position)
        if node.primitive.family is Family.VIEW:
            return self.term(node.operands[0], indexing.viewed(node, position))
        if node.primitive is primitives.constant:
            return literal(node.attributes["value"].item(), node.dtype)
        if node.primitive is primitives.iota:
            return index_value(position[0])
        if node.primitive is primitives.from_sizes:
            values = node.attributes["values"]
            flat = indexing.flatten(position, node.shape)
            return _cast(
                _choose_part(flat, range(len(values)), lambda part: index_value(values[part])), node.dtype
            )
        if node.primitive is primitives.pad:
            inner, margins = indexing.unpadded(node, position)
            return _choice(
                margins, lambda: self.term(node.operands[0], inner), lambda: self.term(node.operands[1], ())
            )
        if node.primitive is primitives.concatenate:
            return self._concatenate(node, position)
        assert node.primitive is primitives.gather, node
        return self._gather(node, position)

    def _operands(self, node: Node, position: Position) -> list[Term]:
        return [
            self.term(operand, indexing.broadcast_back(position, operand.shape)) for operand in node.operands
        ]

    def _elementwise(self, node: Node, position: Position) -> Term:
        exact = node in self._facts.exact
        if node.primitive is primitives.copy:
            return self.term(node.operands[0], position)
        if node.primitive is look_up:
            (code,) = self._operands(node, position)
            if isinstance(code, Apply) and code.name == "encode":  # It need not be packed into a byte first.
                code = Apply(dtypes.int32, code.name, code.arguments, False, None)
            return TableEntry(node.dtype, node.attributes["table"], code)
        if node.primitive is primitives.add and node.dtype in (dtypes.float32, dtypes.float64) and not exact:
            for side, product in enumerate(node.operands):
                # A product that something else reads too is rounded for both, so that they agree.
                is_private = len(self._facts.users[product]) == 1 and product not in self._facts.fusion.stored
                if product.primitive is primitives.multiply and is_private and product.shape == node.shape:
                    addend = node.operands[1 - side]
                    self.computed[product] = None
                    factors = self._operands(product, position)
                    rest = self.term(addend, indexing.broadcast_back(position, addend.shape))
                    return Apply(node.dtype, "multiply_add", (*factors, rest), False, None)
        check = _number_in(self.checks, node) if can_fail(node) else None
        return applied(node.dtype, node.primitive.name, self._operands(node, position), exact, check)

    def _concatenate(self, node: Node, position: Position) -> Term:
        axis = node.attributes["axis"]
        starts: list[Index] = [0]
        for part in node.operands[:-1]:
            starts.append(starts[-1] + part.shape[axis])

        def read(number: int) -> Term:
            part = node.operands[number]
            index = 0 if part.shape[axis] == 1 else position[axis] - starts[number]
            return self.term(part, (*position[:axis], index, *position[axis + 1 :]))

        return _choose_part(position[axis], starts, read)

    def _gather(self, node: Node, position: Position) -> Term:
        source, *indices = node.operands
        return self.looked_up(node, source, indices, position, lambda place: self.term(source, place))

    def looked_up(
        self,
        node: Node,
        table: Node,
        indices: Sequence[Node],
        position: Position,
        body: Callable[[Position], Term],
    ) -> Term:
        """`body` of the place in `table` that a gather's or a scatter's indices give for `position`."""
        axis = node.attributes["axis"]
        after = len(position) - (table.rank - axis - len(indices))
        terms = [
            self.term(index, indexing.broadcast_back(position[axis:after], index.shape)) for index in indices
        ]
        sizes = table.shape[axis : axis + len(indices)]
        symbols = [Symbol(f"found{self._lookups + number}", size) for number, size in enumerate(sizes)]
        self._lookups += len(symbols)
        found = [0 if symbol.extent == 1 else symbol.expression for symbol in symbols]
        result = body((*position[:axis], *found, *position[after:]))
        check = _number_in(self.checks, node)
        for symbol, index, size in reversed(list(zip(symbols, terms, sizes))):
            result = Lookup(node.dtype, symbol, index, size, node.attributes["wrap"], check, result)
        return result


def applied(dtype: DType, name: str, operands: Sequence[Term], exact: bool, check: int | None) -> Term:
    """Return an operation's term. Codes that one kernel both makes and decodes stay floats."""
    codes = operands[0] if name == "decode" else None
    if isinstance(codes, Apply) and codes.name == "encode" and operands[1] is codes.arguments[1]:
        name, operands = "multiply", [Apply(dtype, "recode", codes.arguments, False, None), operands[2]]
    return Apply(dtype, name, tuple(operands), exact, check)


def _number_in(nodes: list[Node], node: Node) -> int:
    if node not in nodes:
        nodes.append(node)
    return nodes.index(node)


def _cast(term: Term, dtype: DType) -> Term:
    return term if term.dtype is dtype else Apply(dtype, "cast", (term,), False, None)


def _choice(margins: Sequence[Index], chosen: Callable[[], Term], other: Callable[[], Term]) -> Term:
    if any(is_nonnegative(-1 - margin) for margin in margins):
        return other()
    undecided = tuple(margin for margin in margins if not is_nonnegative(margin))
    term = chosen()
    return Choice(term.dtype, undecided, term, other()) if undecided else term


def _choose_part(index: Index, starts: Sequence[Index], read: Callable[[int], Term]) -> Term:
    """A binary search for the last part that starts at or before `index`."""

    def search(low: int, high: int) -> Term:
        if high - low == 1:
            return read(low)
        middle = (low + high) // 2
        return _choice([index - starts[middle]], lambda: search(middle, high), lambda: search(low, middle))

    return search(0, len(starts))
