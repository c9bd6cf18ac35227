"""Lowering the gradient of a convolution's filters."""

from __future__ import annotations

from rushlight.compiler import indexing
from rushlight.compiler.building import typical
from rushlight.compiler.fusion import Group
from rushlight.compiler.indexing import variable
from rushlight.compiler.lowering.positions import aligned_position
from rushlight.compiler.term_building import StageFacts, TermBuilder
from rushlight.core.graph import Node
from rushlight.kernels.convolutions.filter_gradient import FilterGradientNest, block_of
from rushlight.kernels.convolutions.tiles import Tiles
from rushlight.kernels.frame import Nest
from rushlight.kernels.products.schedule import choose_engine
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Product


def lower_filter_gradient(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    node, builder = group.anchor, TermBuilder(facts, group)
    (part, tap, channel, column), position = zip(
        *map(variable, ("part", "tap", "channel", "column"), node.shape)
    )
    result = Product(node.dtype, tuple(symbol.expression for symbol in (part, tap, channel, column)))
    builder.supplied[node] = lambda: result
    padded, grad = node.operands
    batch, batch_at = variable("batch", grad.shape[0])
    places = tuple(variable(f"place{axis}", size)[0] for axis, size in enumerate(grad.shape[1:-1]))

    def tiles_of(operand: Node) -> Tiles:
        sources, at = zip(*(variable(f"source{axis}", size) for axis, size in enumerate(operand.shape[1:-1])))
        address = indexing.address_of(operand, (batch_at, *at, 0), facts.layout.orders)
        where = builder.buffer(address.base), address.offset, address.margins
        channels = typical(operand.shape[-1])
        return Tiles(node.attributes["axes"], batch, sources, *where, channels, places, column, result, ())

    inputs, gradients = tiles_of(padded), tiles_of(grad)
    engine = choose_engine(target, node.dtype, block_of(gradients.channels, target.lanes(node.dtype)))
    stores = tuple(builder.store(x, aligned_position(x, facts, position)) for x in group.outputs)
    transforms = node.attributes["transforms"]
    return FilterGradientNest(engine, inputs, gradients, transforms, part, tap, channel, stores), builder
