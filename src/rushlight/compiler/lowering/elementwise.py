"""Lowering the groups that visit each element once: loops, transposes, scatters, scans and `nonzero`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rushlight.compiler import indexing
from rushlight.compiler.building import typical
from rushlight.compiler.fusion import Group
from rushlight.compiler.indexing import Order, Position
from rushlight.compiler.lowering.positions import loops_over, widest
from rushlight.compiler.term_building import StageFacts, TermBuilder
from rushlight.compiler.updates import has_indices, viewed_through
from rushlight.core import expressions
from rushlight.core.expressions import Index, Symbol
from rushlight.core.graph import Node
from rushlight.kernels.frame import Nest
from rushlight.kernels.loops.elementwise import LoopNest
from rushlight.kernels.loops.sequential import NonzeroNest, ScanNest, ScatterNest
from rushlight.kernels.loops.transposes import TransposingNest
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Apply, Load, Product, Store, Term, extent_of, index_value, walk

# Along a shorter axis than this, a transposed tile is mostly empty.
_LEAST_ACROSS = 4

#: What an elementwise kernel stores at one position.
_Stores = Callable[[TermBuilder, Position], tuple[Store, ...]]


def _elementwise(
    group: Group, facts: StageFacts, stores: _Stores, node: Node, order: Order
) -> tuple[Nest, TermBuilder]:
    """Loop over the elements of `node`, with its axes nested in this order."""
    axes = indexing.significant(order, node.shape)

    def attempt(count: int) -> tuple[LoopNest, Symbol, TermBuilder]:
        variables, position = loops_over(node.shape, {"row": axes[:-count], "column": axes[-count:]})
        builder = TermBuilder(facts, group)
        nest = LoopNest(variables["row"], variables["column"], stores(builder, position))
        return nest, nest.column, builder

    nest, builder, count = widest(axes, attempt)
    can_turn = len(nest.stores) == 1 and node.dtype.itemsize >= 4
    if node is not group.anchor and group.anchor.operands[0] in builder.buffers:
        can_turn = False  # Only a plain loop can replace in place the elements that it reads.
    if can_turn and _contiguity(nest.stores[0].value, nest.column) < 0:
        return _transposing(group, facts, stores, node, axes[:-count], axes[-count:]) or (nest, builder)
    return nest, builder


def _transposing(
    group: Group, facts: StageFacts, stores: _Stores, node: Node, outer: list[int], inner: list[int]
) -> tuple[Nest, TermBuilder] | None:
    """A loop through transposed tiles, if most reads are adjacent along one of the outer axes."""
    for axis in reversed(outer):
        runs = {"row": [other for other in outer if other != axis], "across": [axis], "column": inner}
        variables, position = loops_over(node.shape, runs)
        builder = TermBuilder(facts, group)
        (store,) = stores(builder, position)
        row, across, column = variables.values()
        if _contiguity(store.value, across) > 0 and typical(node.shape[axis]) >= _LEAST_ACROSS:
            if typical(extent_of(column)) < _LEAST_ACROSS:  # As an image's colours are: scatter them.
                variables, position = loops_over(
                    node.shape, {"row": [*runs["row"], *inner], "column": [axis]}
                )
                builder = TermBuilder(facts, group)
                return LoopNest(variables["row"], variables["column"], stores(builder, position)), builder
            turned = Product(node.dtype, (across.expression, column.expression))
            nest = TransposingNest(row, across, column, store.value, turned, replace(store, value=turned))
            return nest, builder
    return None


def _contiguity(term: Term, symbol: Symbol) -> int:
    """The number of loads that are contiguous along a variable, less those that are strided."""
    slopes = [
        expressions.split_linear(load.offset, symbol) for load in walk([term]) if isinstance(load, Load)
    ]
    return sum(-1 if slope is None or slope[0] not in (0, 1) else slope[0] == 1 for slope in slopes)


def lower_loop(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    def stores(builder: TermBuilder, at: Position) -> tuple[Store, ...]:
        return tuple(builder.store(node, at) for node in group.outputs)

    return _elementwise(group, facts, stores, group.anchor, facts.layout.orders[group.anchor])


def lower_scatter_start(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    node = group.anchor

    def stores(builder: TermBuilder, at: Position) -> tuple[Store]:
        return (Store(builder.buffer(node), builder.offset(node, at), builder.term(node.operands[0], at)),)

    return _elementwise(group, facts, stores, node, facts.layout.orders[node])


def _combination(node: Node) -> Any:
    """Two true values make true, where a sum of one bit would wrap."""
    combine = node.attributes["combine"]
    return "maximum" if combine == "add" and node.dtype.kind == "bool" else combine


def _written_view(scatter: Node) -> Node:
    return viewed_through(scatter, scatter.attributes["through"])


def _lower_slice_update(group: Group, facts: StageFacts) -> tuple[Nest, TermBuilder]:
    node, view = group.anchor, _written_view(group.anchor)

    def offset(at: Position) -> Index:
        return indexing.address_of(view, at, facts.layout.orders).offset

    def stride(axis: int) -> int:
        step = tuple(int(other == axis) for other in range(view.rank))
        return abs(typical(offset(step) - offset((0,) * view.rank)))

    def stores(builder: TermBuilder, at: Position) -> tuple[Store]:
        return (Store(builder.buffer(node), offset(at), builder.term(node.operands[1], at)),)

    return _elementwise(group, facts, stores, view, tuple(sorted(range(view.rank), key=stride, reverse=True)))


def lower_scatter(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    if not has_indices(group.anchor):
        return _lower_slice_update(group, facts)
    node, view, builder = group.anchor, _written_view(group.anchor), TermBuilder(facts, group)
    (_, updates, *indices), axis, combine = node.operands, node.attributes["axis"], _combination(node)
    axes, after = list(range(updates.rank)), updates.rank - (view.rank - axis - len(indices))
    variables, position = loops_over(
        updates.shape, {"row": axes[:axis], "step": axes[axis:after], "column": axes[after:]}
    )
    offsets = []

    def updated(place: Position) -> Term:
        offsets.append(indexing.address_of(view, place, facts.layout.orders).offset)
        update, old = builder.term(updates, position), Load(node.dtype, builder.buffer(node), offsets[0])
        return update if combine is None else Apply(node.dtype, combine, (old, update), False, None)

    value = builder.looked_up(node, view, indices, position, updated)
    row, step, column = variables.values()
    return ScatterNest(row, step, column, Store(builder.buffer(node), offsets[0], value)), builder


def lower_scan(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    node, builder = group.anchor, TermBuilder(facts, group)
    order = list(facts.layout.orders[node])
    place = order.index(node.attributes["axis"])
    runs = {"row": order[:place], "step": [order[place]], "column": order[place + 1 :]}
    variables, position = loops_over(node.shape, runs)
    row, step, column = variables.values()
    total = Product(node.dtype, (step.expression, column.expression))
    builder.supplied[node] = lambda: total
    element = builder.term(node.operands[0], position)
    store = builder.store(node, position)
    return ScanNest(row, step, column, store, element, _combination(node), total), builder


def lower_nonzero(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    node, builder = group.anchor, TermBuilder(facts, group)
    (mask,), (place, row) = node.operands, indexing.variable("place", node.shape[0])
    variables, position = loops_over(mask.shape, {"step": list(range(mask.rank))})
    element, result = builder.term(mask, position), builder.buffer(node)
    stores = tuple(
        Store(result, builder.offset(node, (row, axis)), index_value(index))
        for axis, index in enumerate(position)
    )
    return NonzeroNest(variables["step"], place, element, stores), builder
