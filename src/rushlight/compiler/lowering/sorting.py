"""Lowering the groups that rank whole rows: sorts, top-k and non-maximum suppression."""

from __future__ import annotations

from rushlight.compiler.analysis import workspace
from rushlight.compiler.fusion import Group
from rushlight.compiler.indexing import Position, variable
from rushlight.compiler.lowering.positions import loops_over
from rushlight.compiler.term_building import StageFacts, TermBuilder
from rushlight.core import dtypes
from rushlight.core.expressions import Symbol
from rushlight.core.graph import Node
from rushlight.kernels.frame import Nest
from rushlight.kernels.sorting.nests import SortNest, SuppressionNest
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Product, Store, Term


def _rows(
    node: Node, axis: int, facts: StageFacts, builder: TermBuilder
) -> tuple[tuple[Symbol, Symbol, Symbol, Term, Product, Store], Position]:
    """Return the fields that both nests begin with, and the position of an element of the first operand."""
    source, others = node.operands[0], [other for other in facts.layout.orders[node] if other != axis]
    variables, position = loops_over(node.shape, {"row": others, "place": [axis]})
    step, index = variable("step", source.shape[axis])
    at = (*position[:axis], index, *position[axis + 1 :])
    found = Product(node.dtype, (variables["place"].expression,))
    builder.supplied[node] = lambda: found
    element, store = builder.term(source, at), builder.store(node, position)
    return (variables["row"], step, variables["place"], element, found, store), at


def _with_workspace(nest: SortNest | SuppressionNest, builder: TermBuilder) -> tuple[Nest, TermBuilder]:
    number = builder.buffer(Node(workspace, (), {}, (nest.workspace_bytes,), dtypes.uint8))
    assert number == nest.workspace
    return nest, builder


def lower_sort(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    node, builder = group.anchor, TermBuilder(facts, group)
    fields, _ = _rows(node, node.attributes["axis"], facts, builder)
    return _with_workspace(SortNest(*fields, len(builder.buffers), node.attributes["descending"]), builder)


def lower_suppression(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    node, builder = group.anchor, TermBuilder(facts, group)
    _, eligible, lows, highs, most_overlap = node.operands
    fields, at = _rows(node, 2, facts, builder)
    sample, _, box = at
    corners = tuple(
        builder.term(corner, (sample, box, axis)) for corner in (lows, highs) for axis in range(2)
    )
    is_eligible, limit = builder.term(eligible, at), builder.term(most_overlap, ())
    return _with_workspace(
        SuppressionNest(*fields, len(builder.buffers), is_eligible, corners, limit), builder
    )
