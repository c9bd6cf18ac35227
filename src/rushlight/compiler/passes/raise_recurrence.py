"""Raise the loop of a small recurrent layer to the primitive that takes all its steps in one launch.

Such a loop's states are float32 matrices. Its body reads rows of sequences, multiplies by matrices that are
the same in every step, slices columns and works elementwise. So no row of a state depends on another.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import can_fail, exact_nodes, is_native, is_view
from rushlight.compiler.packing.matmuls import panels_of
from rushlight.compiler.passes.simplify import simplify
from rushlight.compiler.recurrence import Cell, Multiplication, Read, Source, Sweep, recurrence
from rushlight.core import dtypes
from rushlight.core.expressions import Index, Symbol, maximum
from rushlight.core.graph import TUPLE, Graph, Node
from rushlight.kernels.products.schedule import choose_engine
from rushlight.kernels.target import Target
from rushlight.primitives import Family, control
from rushlight.primitives.formulas import FormulaStep

# A step over more weights than this is long enough to share between threads, as a loop's launches do.
_MOST_WEIGHTS = 1 << 18
# These keep the kernel, and the recursion that writes it, bounded.
_MOST_NODES = 96
_MOST_VALUES = 256
# The history may be this many times as wide as the sequences that the loop reads and stacks.
_MOST_GROWTH = 4
_STEP = Symbol("step", extent=1 << 62).expression


class _NoRecurrenceError(Exception):
    """The loop is not of the kind that the primitive runs."""


def _require(condition: object) -> None:
    if not condition:
        raise _NoRecurrenceError


def raise_recurrence(graph: Graph, target: Target) -> Graph:
    picked: dict[Node, list[int]] = defaultdict(list)
    for node in graph.nodes:
        if node.primitive is control.result and node.operands[0].primitive is control.loop:
            picked[node.operands[0]].append(node.attributes["position"])
    results: dict[Node, dict[int, Node]] = {}

    def rule(original: Node, node: Node) -> Node:
        if original in picked:
            try:
                results[original] = _Raiser(node, picked[original], target).results()
            except _NoRecurrenceError:
                return node
        if node.primitive is control.result and original.operands[0] in results:
            return results[original.operands[0]][node.attributes["position"]]
        return node

    raised = graph.rewrite(rule) if picked else graph
    return _with_directions_paired(raised) if results else graph


def _width(node: Node) -> int:
    width = node.shape[-1] if node.rank else 1
    if not isinstance(width, int) or not width:
        raise _NoRecurrenceError
    return width


class _Raiser:
    def __init__(self, loop: Node, picked: Sequence[int], target: Target) -> None:
        (body,), attributes = loop.regions, loop.attributes
        _require(
            not (loop.has_effect or attributes["conditional"] or 0 in picked or attributes["count"] == 0)
        )
        _require(any(node.primitive is primitives.matmul for node in body.nodes))
        self._loop, self._target, count = loop, target, attributes["state_count"]
        #: The positions of the states that change, and of the results that are stacked.
        self._states = [n for n in range(1, count) if body.outputs[n] is not body.inputs[n]]
        self._stacks = [n for n in dict.fromkeys(picked) if n >= count]
        _require(self._states)
        positions = [*self._states, *self._stacks]
        body = self._body = simplify(body.with_outputs([body.outputs[n] for n in positions]))
        self._following, self._exact = dict(zip(positions, body.outputs)), exact_nodes(body)
        _require(body.outputs[0].rank == 2)
        self._rows = body.outputs[0].shape[0]
        #: For each node that is the same in every step or a row of a sequence, its value outside the loop.
        self._outside = {
            x: loop.operands[n] for n, x in enumerate(body.inputs) if n and n not in self._states
        }
        self._sequences: dict[Node, Node] = {}
        #: Where the history and the sums have each node that is in memory, and how wide they are so far.
        self._places: dict[Node, Read] = {}
        self._history_width = self._sum_count = 0
        self._operands: dict[Node, int] = {}

    def results(self) -> dict[int, Node]:
        """Return what stands for each of the loop's results, by position."""
        loop, inputs = self._loop, self._body.inputs
        products = [node for node in self._changing_nodes() if node.primitive is primitives.matmul]
        _require(0 < sum(_width(x.operands[0]) * _width(x) for x in products) <= _MOST_WEIGHTS)
        columns = {n: self._new_columns(inputs[n]) for n in self._states}
        self._places |= {inputs[n]: Read(Source.PREVIOUS, column) for n, column in columns.items()}
        self._outside |= {loop.operands[n]: loop.operands[n] for n in self._states}
        starts = self._sweeps((column, loop.operands[n]) for n, column in columns.items())
        parts = [part for product in products for part in self._multiplied(product)]
        stores = {column: self._following[n] for n, column in columns.items()}
        for n in self._stacks:
            node = self._following[n]
            same = next((column for column, stored in stores.items() if stored is node), None)
            columns[n] = self._new_columns(node) if same is None else same
            stores[columns[n]] = node
        parts += self._sweeps(stores.items())
        sequences = [*self._sequences, *(self._following[n] for n in self._stacks)]
        _require(self._history_width <= _MOST_GROWTH * sum(map(_width, sequences)))

        steps, cell = (
            loop.attributes["count"],
            Cell(len(self._operands), self._sum_count, starts, tuple(parts)),
        )
        shape = (1, steps + 1, self._rows, self._history_width)
        history = Node(
            recurrence, tuple(self._operands), {"cells": (cell,)}, shape, dtypes.float32, loop.origin
        )
        results = dict(enumerate(loop.operands[: loop.attributes["state_count"]]))
        for n, column in columns.items():
            part = building.narrow(history, 3, column, _width(self._following[n]))
            part = building.narrow(part, 1, *((steps, 1) if n in self._states else (1, steps)))
            results[n] = building.reshape(part, loop.results[n][0])
        return results

    def _changing_nodes(self) -> list[Node]:
        """Move out of the loop what can be, and return the rest of its body."""
        outside, changing = self._outside, []
        indices: dict[Node, Index] = {self._body.inputs[0]: _STEP}
        for node in self._body.nodes:
            _require(is_native(node))
            if all(operand in outside for operand in node.operands):
                _require(not can_fail(node))
                outside[node] = node.with_operands(outside[operand] for operand in node.operands)
            elif node.primitive is primitives.gather:
                self._sequences[node] = self._sequence(node, indices)
            elif node.rank == 0:
                indices[node] = self._index(node, indices)
            else:
                _require(node.rank == 2 and not can_fail(node))
                changing.append(node)
        _require(len(changing) <= _MOST_NODES)
        return changing

    def _index(self, node: Node, indices: Mapping[Node, Index]) -> Index:
        """Return an int64 scalar as an expression in the step."""
        if node in indices:
            return indices[node]
        node = self._outside.get(node, node)
        _require(node.dtype is dtypes.int64 and node.rank == 0)
        if node.primitive is primitives.constant:
            return building.scalar_value(node)
        if node.primitive is primitives.from_sizes:
            return node.attributes["values"][0]
        _require(not indices.keys().isdisjoint(node.operands))
        if node.primitive is primitives.negative:
            return -indices[node.operands[0]]
        _require(node.primitive is primitives.add)
        return sum(self._index(operand, indices) for operand in node.operands)

    def _sequence(self, row: Node, indices: Mapping[Node, Index]) -> Node:
        """Return the rows that a gather reads, in the order of the steps."""
        table, index, *others = row.operands
        _require(table in self._outside and index in indices and not others)
        _require(table.rank == 3 and row.attributes["axis"] == 0)
        whole, length = self._outside[table], table.shape[0]
        _require(self._loop.attributes["count"] in (length, maximum(length, 0)))
        if indices[index] == _STEP:
            return whole
        _require(indices[index] == length - 1 - _STEP)
        backwards = {"starts": (length - 1, 0, 0), "shape": whole.shape, "steps": (-1, 1, 1)}
        return building.derive(primitives.slice, [whole], whole.shape, **backwards)

    def _new_columns(self, node: Node) -> int:
        """Make room in the history for a node, and return its first column."""
        _require(node.dtype is dtypes.float32 and node.shape == (self._rows, _width(node)))
        self._history_width += _width(node)
        return self._history_width - _width(node)

    def _operand(self, node: Node) -> int:
        return self._operands.setdefault(node, len(self._operands))

    def _multiplied(self, product: Node) -> list[Sweep | Multiplication]:
        left, right = product.operands
        _require(right in self._outside and product.dtype is dtypes.float32)
        parts: list[Sweep | Multiplication] = []
        if left not in self._places or self._places[left].source is Source.SUMS:
            column = self._new_columns(left)
            parts += self._sweeps([(column, left)])
            self._places[left] = Read(Source.CURRENT, column)
        columns, first = _width(product), self._sum_count
        engine = choose_engine(self._target, product.dtype, columns)
        panels = self._operand(panels_of(self._outside[right], engine))
        self._places[product] = Read(Source.SUMS, first)
        self._sum_count += -(-columns // engine.width) * engine.width
        return [*parts, Multiplication(engine, self._places[left], _width(left), panels, columns, first)]

    def _sweeps(self, stores: Iterable[tuple[int, Node]]) -> tuple[Sweep, ...]:
        """Return a sweep for each width among these nodes, which stores them at their columns."""
        by_width: dict[int, list[tuple[int, Node]]] = defaultdict(list)
        for column, node in stores:
            by_width[_width(node)].append((column, node))
        return tuple(self._sweep(width, alike) for width, alike in by_width.items())

    def _sweep(self, width: int, stores: Sequence[tuple[int, Node]]) -> Sweep:
        values: list[Read | FormulaStep] = []
        numbers: dict[tuple[Node, int, bool], int] = {}

        def number_of(node: Node, column: int, is_broadcast: bool) -> int:
            """Slices move down to what is read from memory, as an offset of its columns."""
            key = (node, 0, True) if _width(node) == 1 else (node, column, is_broadcast)
            if key in numbers:
                return numbers[key]
            _, column, is_broadcast = key
            value: Read | FormulaStep
            if place := self._places.get(node):
                value = Read(place.source, place.column + column, is_broadcast)
            elif node in self._outside or node in self._sequences:
                operand = self._sequences.get(node) or _computed_once(self._outside[node])
                value = Read(Source.OPERAND, column, is_broadcast, self._operand(operand))
            elif node.rank == 2 and node.primitive in (primitives.slice, primitives.expand):
                return number_of(node.operands[0], column + _first_column(node), is_broadcast)
            else:
                _require(node.rank == 2 and node.primitive.family is Family.ELEMENTWISE)
                operands = tuple(number_of(operand, column, is_broadcast) for operand in node.operands)
                value = FormulaStep(node.primitive, operands, node.dtype, node in self._exact)
            _require(len(values) < _MOST_VALUES)
            numbers[key] = len(values)
            values.append(value)
            return numbers[key]

        numbered = tuple((column, number_of(node, 0, False)) for column, node in stores)
        return Sweep(width, tuple(values), numbered)


def _first_column(view: Node) -> int:
    """Return where a broadcast, or a slice of only the columns, begins."""
    if view.primitive is primitives.expand:
        return 0
    row, column = view.attributes["starts"]
    _require(row == 0 and view.shape[0] == view.operands[0].shape[0])
    _require(isinstance(column, int) and view.attributes["steps"] == (1, 1))
    return column


def _computed_once(node: Node) -> Node:
    """Return a copy of anything that the kernel would otherwise work out again in each step."""
    base = node
    while is_view(base):
        base = base.operands[0]
    return node if base.primitive.family is Family.SOURCE else building.copy(node)


def _with_directions_paired(graph: Graph) -> Graph:
    """Join each two recurrences of one shape that do not depend on each other, so that threads share them."""
    nodes: list[Node] = []
    pairs: dict[Node, tuple[Node, int]] = {}
    #: The last recurrence, unless it is paired or must stay where it is, and all that depends on it.
    waiting: dict[Node, None] = {}
    for node in graph.nodes:
        first, depends = next(iter(waiting), node), not waiting.keys().isdisjoint(node.operands)
        if node.primitive is recurrence and waiting and not depends and node.shape == first.shape:
            cells, origin = (
                first.attributes["cells"] + node.attributes["cells"],
                building.merged_origin([first, node]),
            )
            operands = first.operands + node.operands
            pair = Node(recurrence, operands, {"cells": cells}, (2, *node.shape[1:]), node.dtype, origin)
            pairs |= {first: (pair, 0), node: (pair, 1)}
            nodes += [pair, *waiting, node]
            waiting = {}
        elif node.primitive is recurrence:
            nodes += waiting
            waiting = {node: None}
        elif node.has_effect or node.dtype is TUPLE:
            nodes += [*waiting, node]
            waiting = {}
        elif depends:
            waiting[node] = None
        else:
            nodes.append(node)
    rewritten: dict[Node, Node] = {}

    def rule(original: Node, node: Node) -> Node:
        rewritten[original] = node
        if original not in pairs:
            return node
        pair, side = pairs[original]
        return building.narrow(rewritten[pair], 0, side, 1)

    return replace(graph, nodes=[*nodes, *waiting]).rewrite(rule)
