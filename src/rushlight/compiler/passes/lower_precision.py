"""`precision="bfloat16"` and `"int8"`: round the operands of float32 products by weights.

For int8, each column of the weights has a scale of its own, and each row of the input (each example, in a
convolution) gets a scale and a zero point as it comes. So one example's result never depends on another's.
"""

from __future__ import annotations

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import exact_nodes, static_nodes
from rushlight.compiler.building import cast, elementwise, reduce, scalar
from rushlight.compiler.layers import Layers
from rushlight.compiler.narrow_products import (
    MOST_INTEGER_DEPTH,
    can_be_narrow,
    depth_of,
    half_product,
    integer_product,
    summed_axes,
)
from rushlight.compiler.tiling import winograd_tiles
from rushlight.core.dtypes import bfloat16, float32, int8, int32
from rushlight.core.expressions import ceil_divide
from rushlight.core.graph import Graph, Node
from rushlight.kernels.language.dots import bfloat16_dot, integer_dot
from rushlight.kernels.target import Target
from rushlight.primitives.quantised import Coded

# With fewer channels, as in an image's first layer, rounding costs much and saves nothing.
_LEAST_CHANNELS = 16
# The least range that is told from 0. Its step and that step's reciprocal are both normal numbers.
_LEAST_RANGE = float(np.finfo(np.float32).tiny) * 512


def lower_precision(graph: Graph, target: Target, layers: Layers) -> Graph:
    if layers.precision == "float32":
        return graph
    static, exact = static_nodes(graph), exact_nodes(graph)

    def rule(original: Node, node: Node) -> Node:
        if not can_be_narrow(original, static) or node.dtype is not float32 or original in exact:
            return node
        precision = layers.precision_of(original).precision
        if precision == "float32":
            return node
        (x, weight), (left_axes, right_axes) = node.operands, summed_axes(node)
        if building.typical(weight.shape[right_axes[0]]) < _LEAST_CHANNELS:
            return node
        if precision == "int8" and depth_of(node) <= MOST_INTEGER_DEPTH:
            dot = integer_dot(target, has_small_weights=True)
            weights = _weight_codes(weight, right_axes, small=dot.needs_small_weights)
            return integer_product(node, _input_codes(x, left_axes), weights, dot)
        speed = 2 if bfloat16_dot(target) else 1
        if node.primitive is primitives.convolution and winograd_tiles(node, target, direct_speed=speed):
            return node  # That saves more than bfloat16 would, but cannot bear its rounding.
        return half_product(node, x, cast(weight, bfloat16), bfloat16_dot(target))

    return graph.rewrite(rule, keep_origins=True)


def _with(primitive: primitives.Primitive, x: Node, number: float) -> Node:
    return elementwise(primitive, x, scalar(number, x.dtype))


def _weight_codes(weight: Node, axes: tuple[int, ...], *, small: bool) -> Coded:
    """With `small`, the sums of pairs fit a code too. That costs typical weights half a bit."""
    largest = reduce(primitives.reduce_max, elementwise(primitives.absolute, weight), axes)
    if small:
        axis, count = axes[0], ceil_divide(weight.shape[axes[0]], 2)
        even = building.pad_axis(weight, axis, 2 * count - weight.shape[axis])
        pairs = building.reshape(even, (*weight.shape[:axis], count, 2, *weight.shape[axis + 1 :]))
        sums = elementwise(primitives.add, *(building.narrow(pairs, axis + 1, side, 1) for side in (0, 1)))
        sums = building.reshape(sums, (*weight.shape[:axis], count, *weight.shape[axis + 1 :]))
        largest = elementwise(
            primitives.maximum,
            largest,
            reduce(primitives.reduce_max, elementwise(primitives.absolute, sums), axes),
        )
    scale = _with(primitives.divide, _with(primitives.maximum, largest, _LEAST_RANGE), 127)
    codes = cast(elementwise(primitives.rint, elementwise(primitives.divide, weight, scale)), int8)
    return Coded(codes, None, scale, (-127, 127))


def _input_codes(x: Node, axes: tuple[int, ...]) -> Coded:
    """Codes from 0 to 255 that span the values and 0. A NaN or an infinity gives a scale that is one too."""
    low = _with(primitives.minimum, reduce(primitives.reduce_min, x, axes), 0)
    high = _with(primitives.maximum, reduce(primitives.reduce_max, x, axes), 0)
    # Rounding both ends can stretch the range by a step, so one is left spare.
    span = elementwise(
        primitives.subtract, *(_with(primitives.multiply, end, 1 / 254) for end in (high, low))
    )
    scale = _with(primitives.maximum, span, _LEAST_RANGE / 254)
    factor = elementwise(primitives.divide, scalar(1, float32), scale)

    def steps(values: Node) -> Node:
        return cast(elementwise(primitives.rint, elementwise(primitives.multiply, values, factor)), int32)

    zero = elementwise(primitives.negative, steps(low))
    codes = elementwise(primitives.add, steps(x), zero)
    return Coded(codes, zero, scale, (0, 255))
