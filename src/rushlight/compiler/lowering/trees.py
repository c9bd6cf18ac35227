"""Lowering the evaluation of decision trees."""

from __future__ import annotations

from rushlight.compiler.fusion import Group
from rushlight.compiler.indexing import variable
from rushlight.compiler.term_building import StageFacts, TermBuilder
from rushlight.kernels.frame import Nest
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Product
from rushlight.kernels.trees import TreeNest


def lower_trees(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    node, builder = group.anchor, TermBuilder(facts, group)
    x, *tables = node.operands
    (row, at_row), (feature, at_feature), (column, at_column) = map(
        variable, ("row", "feature", "target"), (*x.shape, node.shape[1])
    )
    total = Product(node.dtype, (row.expression, column.expression))
    builder.supplied[node] = lambda: total
    element, store = builder.term(x, (at_row, at_feature)), builder.store(node, (at_row, at_column))
    settings = (node.attributes[name] for name in ("trees", "width", "combine", "depth"))
    buffers = tuple(map(builder.buffer, tables))
    return TreeNest(row, feature, column, element, total, store, buffers, *settings), builder
