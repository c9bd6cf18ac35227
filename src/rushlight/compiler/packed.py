"""The primitives that exist only inside the compiler, once contractions have been packed."""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.compiler.analysis import only_compiled
from rushlight.compiler.indexing import Position, unflatten, variable
from rushlight.core.expressions import Symbol, product
from rushlight.core.graph import Node
from rushlight.kernels.convolutions.screening import filter_profile
from rushlight.primitives import Family, Primitive

#: (*batch, *rows, *taps, depth) times the panels (*batch, panels, taps * depth, width) gives
#: (*batch, *rows, columns), stored in `order`. `batch_rank` says where the rows begin, and `schedule` how
#: it runs.
packed_product = Primitive("packed_product", Family.CONTRACTION, only_compiled, only_compiled)

#: The padded input (batch, *extents, channels) and weights give (batch, *places, filters), by the tiles in
#: `axes`. With `transforms` it is Winograd's, and takes transformed and plain panels and the filters'
#: profile. Else it is depthwise.
tiled_convolution = Primitive("tiled_convolution", Family.CONTRACTION, only_compiled, only_compiled)

#: What Winograd's kernel needs to know of its filters. It has no kernel, so it runs in the preparation.
profile_filters = Primitive("profile_filters", Family.OTHER, only_compiled, filter_profile)

#: These read their operands straight from memory, and take an epilogue.
PRODUCTS = (packed_product, tiled_convolution)

#: `matmul` by a static matrix and `convolution` by static filters, in one group, with narrow operands.
#: The attribute `storage` says how the weights are kept, and `dot` what multiplies them.
narrow_matmul = Primitive("narrow_matmul", Family.CONTRACTION, only_compiled, only_compiled)
narrow_convolution = Primitive("narrow_convolution", Family.CONTRACTION, only_compiled, only_compiled)

#: The operand, copied into `order` unless that order's innermost axis is contiguous already.
prefer_order = Primitive("prefer_order", Family.ELEMENTWISE, only_compiled, only_compiled)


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
