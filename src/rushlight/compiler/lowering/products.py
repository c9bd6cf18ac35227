"""Lowering matmuls and convolutions."""

from __future__ import annotations

from rushlight.compiler import indexing
from rushlight.compiler.building import typical
from rushlight.compiler.fusion import Group
from rushlight.compiler.indexing import variable
from rushlight.compiler.lowering.blocks import lower_block_product
from rushlight.compiler.lowering.filter_gradients import lower_filter_gradient
from rushlight.compiler.lowering.positions import aligned_position
from rushlight.compiler.packed import block_product, filter_gradient, product_loops, tiled_convolution
from rushlight.compiler.passes.layout import row_stride
from rushlight.compiler.term_building import StageFacts, TermBuilder
from rushlight.core import expressions
from rushlight.core.expressions import Symbol
from rushlight.kernels.convolutions.changing_filters import FilterLimitsNest
from rushlight.kernels.convolutions.depthwise import DepthwiseNest
from rushlight.kernels.convolutions.integer_winograd import IntegerWinogradNest
from rushlight.kernels.convolutions.tiles import Tiles
from rushlight.kernels.convolutions.winograd import WinogradNest
from rushlight.kernels.frame import Nest
from rushlight.kernels.products.forms import in_best_form
from rushlight.kernels.products.nest import ProductNest
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Product


def _tiled(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    node, builder = group.anchor, TermBuilder(facts, group)
    padded, *weights = node.operands
    (batch, *places, column), position = zip(
        *(variable(f"axis{axis}", size) for axis, size in enumerate(node.shape))
    )
    sources = [Symbol(f"source{axis}", size) for axis, size in enumerate(padded.shape[1:-1])]
    source_at = (position[0], *(0 if source.extent == 1 else source.expression for source in sources), 0)
    address = indexing.address_of(padded, source_at, facts.layout.orders)
    result = Product(node.dtype, tuple(symbol.expression for symbol in (batch, *places, column)))
    builder.supplied[node] = lambda: result
    tiles = Tiles(
        node.attributes["axes"],
        batch,
        tuple(sources),
        builder.buffer(address.base),
        address.offset,
        address.margins,
        typical(padded.shape[-1]),
        tuple(places),
        column,
        result,
        tuple(builder.store(x, aligned_position(x, facts, position)) for x in group.outputs),
        padded.dtype,
        address.padding,
    )
    buffers = [builder.buffer(indexing.memory_behind(weight)) for weight in weights]
    if "engine" not in node.attributes:
        return DepthwiseNest(tiles, *buffers), builder
    if "transforms" not in node.attributes:
        return IntegerWinogradNest(node.attributes["engine"], tiles, *buffers), builder
    engine, transforms, tie_reach = (node.attributes[name] for name in ("engine", "transforms", "tie_reach"))
    transformed, plain, profile = buffers
    return WinogradNest(engine, tiles, transforms, transformed, plain, profile, tie_reach), builder


def lower_filter_limits(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    builder, (weights,) = TermBuilder(facts, group), group.anchor.operands
    panels, depth, width = map(typical, weights.shape)
    buffers = builder.buffer(indexing.memory_behind(weights)), builder.buffer(group.anchor)
    return FilterLimitsNest(panels, depth, width, *buffers), builder


def lower_product(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    if group.anchor.primitive is tiled_convolution:
        return _tiled(group, facts, target)
    if group.anchor.primitive is filter_gradient:
        return lower_filter_gradient(group, facts, target)
    if group.anchor.primitive is block_product:
        return lower_block_product(group, facts)
    node, loops, builder = group.anchor, product_loops(group.anchor), TermBuilder(facts, group)
    (left, panels), orders = node.operands, facts.layout.orders
    rows = indexing.address_of(left, loops.left_position, orders)
    stride = row_stride(rows.offset, rows.margins, loops.step)
    assert stride is not None, "the layout pass copies rows that cannot be read in place"
    schedule = node.attributes["schedule"]
    # An image's channels may come as whole words.
    together = left.dtype.itemsize // schedule.engine.left_dtype.itemsize
    corner = (*loops.batch_position, *[0] * (2 if schedule.unpacked else 3))
    right = indexing.address_of(panels, indexing.broadcast_back(corner, panels.shape), orders)
    result = Product(node.dtype, (loops.row.expression, loops.column.expression))
    builder.supplied[node] = lambda: result
    nest = ProductNest(
        schedule,
        loops.batch,
        loops.row,
        loops.column,
        loops.tap,
        depth=left.shape[-1] * together // schedule.engine.group,
        left_buffer=builder.buffer(rows.base),
        left_offset=expressions.substitute(rows.offset, {loops.step: 0}) * together,
        left_stride=stride,
        left_margins=rows.margins,
        right_buffer=builder.buffer(right.base),
        right_offset=right.offset * panels.dtype.itemsize,
        product=result,
        stores=tuple(
            builder.store(x, aligned_position(x, facts, loops.result_position)) for x in group.outputs
        ),
        left_zero=rows.padding,
    )
    return in_best_form(nest), builder
