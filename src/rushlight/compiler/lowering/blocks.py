"""Lowering block products, and the rounding of their activations."""

from __future__ import annotations

from rushlight.compiler import indexing
from rushlight.compiler.building import typical
from rushlight.compiler.fusion import Group
from rushlight.compiler.lowering.positions import aligned_position, loops_over
from rushlight.compiler.term_building import StageFacts, TermBuilder
from rushlight.core.expressions import product, substitute
from rushlight.kernels.blocks.nest import BlockProductNest
from rushlight.kernels.blocks.rotation import RotatingNest
from rushlight.kernels.blocks.rounding import RoundingNest
from rushlight.kernels.frame import Nest
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Product


def lower_rounding(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    node, builder = group.anchor, TermBuilder(facts, group)
    x, *moves = node.operands
    loops, position = loops_over(x.shape, {"row": list(range(x.rank - 1)), "step": [x.rank - 1]})
    element, rounding = builder.term(x, position), node.attributes["rounding"]
    terms = [builder.term(move, indexing.broadcast_back(position, move.shape)) for move in moves]
    shared = rounding, loops["row"], loops["step"], element, builder.buffer(node)
    groups = typical(node.shape[-1]) // rounding.record_words
    return RotatingNest(*shared, groups, *terms) if moves else RoundingNest(*shared), builder


def lower_block_product(group: Group, facts: StageFacts) -> tuple[Nest, TermBuilder]:
    node, builder = group.anchor, TermBuilder(facts, group)
    (records, panels), engine = node.operands, node.attributes["engine"]
    loops, position = loops_over(node.shape, {"row": list(range(node.rank - 1)), "column": [node.rank - 1]})
    result = Product(node.dtype, tuple(symbol.expression for symbol in loops.values()))
    builder.supplied[node] = lambda: result
    window = records.shape[node.rank - 1 : -1]
    tap, flat = indexing.variable("tap", product(window))
    own = indexing.address_of(
        records, (*position[:-1], *indexing.unflatten(flat, window), 0), facts.layout.orders
    )
    row_offset = substitute(own.offset, {tap: 0})
    start = indexing.address_of(panels, (0, 0, 0), facts.layout.orders)
    nest = BlockProductNest(
        engine,
        loops["row"],
        loops["column"],
        tap,
        typical(records.shape[-1]) // engine.span_records,
        builder.buffer(own.base),
        row_offset,
        own.offset - row_offset,
        builder.buffer(start.base),
        start.offset,
        result,
        tuple(builder.store(x, aligned_position(x, facts, position)) for x in group.outputs),
    )
    return nest, builder
