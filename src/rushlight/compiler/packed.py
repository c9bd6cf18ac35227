"""The primitives that exist only inside the compiler, once contractions have been packed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NotRequired

from rushlight.compiler.analysis import compiled_primitive, only_compiled
from rushlight.compiler.indexing import Position, unflatten, variable
from rushlight.core.expressions import Symbol, product
from rushlight.core.graph import Node
from rushlight.kernels.blocks.engine import BlockEngine
from rushlight.kernels.blocks.rounding import Rounding
from rushlight.kernels.convolutions.screening import Screen, filter_profile
from rushlight.kernels.convolutions.tiles import TiledAxis
from rushlight.kernels.convolutions.toom_cook import Transform
from rushlight.kernels.language.dots import Dot
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.panels import Storage
from rushlight.kernels.products.schedule import Schedule
from rushlight.primitives import Family, Primitive, convolution
from rushlight.primitives.primitive import Integers

#: (*batch, *rows, *taps, depth) times the panels (*batch, panels, taps * depth, width) gives
#: (*batch, *rows, columns), stored in `order`. `batch_rank` says where the rows begin, and `schedule` how
#: it runs. If that says that the right side is unpacked, it is (*batch, taps * depth, columns).
packed_product = compiled_primitive(
    "packed_product", Family.CONTRACTION, batch_rank=int, schedule=Schedule, order=Integers
)

#: The padded input (batch, *extents, channels) and weights give (batch, *places, filters), by the tiles in
#: `axes`. With `transforms` it is Winograd's, and takes transformed and plain panels and the filters'
#: profile. With only an `engine` it is Winograd's of integers. Else it is depthwise.
tiled_convolution = compiled_primitive(
    "tiled_convolution",
    Family.CONTRACTION,
    axes=tuple[TiledAxis, ...],
    transforms=NotRequired[tuple[Transform, ...]],
    tie_reach=NotRequired[int],
    engine=NotRequired[TileEngine],
)

#: A convolution's padded input (batch, *extents, channels) and the gradient (batch, *places, filters)
#: give (parts, taps, channels, filters), by Winograd's method. The sum of the parts is the filters' gradient.
filter_gradient = compiled_primitive(
    "filter_gradient", Family.CONTRACTION, axes=tuple[TiledAxis, ...], transforms=tuple[Transform, ...]
)

#: What Winograd's kernel needs to know of its filters. It has no kernel, so it runs in the preparation.
profile_filters = Primitive(
    "profile_filters", Family.OTHER, only_compiled, filter_profile, attributes={"screen": Screen}
)

#: For filters that change, the `Limits` of each in (panels, depth, width), as (limits, panels * width).
filter_limits = compiled_primitive("filter_limits", Family.CONTRACTION)

#: The row-major records of (*rows, depth), rounded to int8 in groups. With a centre and factors as further
#: operands, it rounds the rotated groups of `(x - centre) * factors`.
round_blocks = compiled_primitive("round_blocks", Family.CONTRACTION, rounding=Rounding)

#: Such records, viewed as (*rows, *taps, words), times the panels of a `block_matmul` give (*rows, columns).
block_product = compiled_primitive("block_product", Family.CONTRACTION, engine=BlockEngine)

#: These read their operands straight from memory, and take an epilogue.
PRODUCTS = (packed_product, tiled_convolution, filter_gradient, block_product)

#: `matmul` and `convolution` with narrow operands. The attribute
#: `storage` says how the weights are kept, `dot` what multiplies them, and `zero` which code is padding.
#: A depthwise convolution has no `dot`: it takes uint8 codes, and whole weights in float32. One with
#: `axes` takes int8 on both sides, and runs by Winograd's method in those tiles.
narrow_matmul = compiled_primitive(
    "narrow_matmul",
    Family.CONTRACTION,
    dot=Dot | None,
    storage=Storage | None,
    may_saturate=NotRequired[bool],
)
narrow_convolution = compiled_primitive(
    "narrow_convolution",
    Family.CONTRACTION,
    **convolution.attributes,
    **narrow_matmul.attributes,
    zero=NotRequired[int],
    axes=NotRequired[tuple[TiledAxis, ...]],
)

#: The same for float32 operands that `rotate_products` is to round.
int8_matmul = compiled_primitive("int8_matmul", Family.CONTRACTION)
int8_convolution = compiled_primitive("int8_convolution", Family.CONTRACTION, **convolution.attributes)

#: The operand, copied into `order` unless that order's innermost axis is contiguous already.
prefer_order = compiled_primitive("prefer_order", Family.ELEMENTWISE, order=Integers)


@dataclass(frozen=True)
class ProductLoops:
    """The loop variables of a packed product, and the positions that they stand for."""

    batch: Symbol
    row: Symbol
    tap: Symbol
    step: Symbol
    column: Symbol
    batch_position: Position
    left_position: Position
    result_position: Position


def product_loops(node: Node) -> ProductLoops:
    left, batch_rank = node.operands[0], node.attributes["batch_rank"]
    shapes = node.shape[:batch_rank], node.shape[batch_rank:-1], left.shape[node.rank - 1 : -1]
    variables = [variable(name, product(shape)) for name, shape in zip(("batch", "row", "tap"), shapes)]
    batch_at, row_at, tap_at = (unflatten(index, shape) for (_, index), shape in zip(variables, shapes))
    (step, step_at), (column, column_at) = (
        variable("step", left.shape[-1]),
        variable("column", node.shape[-1]),
    )
    batch, row, tap = (symbol for symbol, _ in variables)
    return ProductLoops(
        batch,
        row,
        tap,
        step,
        column,
        batch_at,
        (*batch_at, *row_at, *tap_at, step_at),
        (*batch_at, *row_at, column_at),
    )
