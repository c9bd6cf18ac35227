"""Quantise the layers for which a precision plan has the range of the input.

The codes are the same for every processor, so that a plan keeps the error that it was checked to have.
"""

from __future__ import annotations

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import static_nodes
from rushlight.compiler.building import cast, elementwise, reduce, scalar
from rushlight.compiler.codes import quantised
from rushlight.compiler.integer_products import can_be_integer, coded_product, is_depthwise
from rushlight.compiler.layers import Layers
from rushlight.compiler.narrow_products import summed_axes
from rushlight.core.dtypes import float32, int8, uint8
from rushlight.core.expressions import ceil_divide
from rushlight.core.graph import Graph, Hints, Node
from rushlight.core.precision import PrecisionPlan
from rushlight.kernels.target import Target
from rushlight.primitives.quantised import Coded

# The least scale whose reciprocal is a normal number too.
_LEAST_SCALE = float(np.finfo(np.float32).tiny) * 4


def use_static_scales(graph: Graph, target: Target, layers: Layers) -> Graph:
    if not isinstance(layers.precision, PrecisionPlan):
        return graph
    static = static_nodes(graph)

    def rule(original: Node, node: Node) -> Node:
        if not can_be_integer(original, static) or node.dtype is not float32:
            return node
        ends = layers.precision_of(original).input_range
        return (ends and _with_static_scale(node, ends, target, graph.hints)) or node

    return graph.rewrite(rule, keep_origins=True)


def _with_static_scale(
    node: Node, input_range: tuple[float, float], target: Target, hints: Hints
) -> Node | None:
    """Return a product by weights in int8, with codes that span the range and 0, if a kernel takes it."""
    x, weight = node.operands
    least, greatest = min(input_range[0], 0), max(input_range[1], 0)
    scale = max((greatest - least) / 255, _LEAST_SCALE)
    zero = round(-least / scale)
    codes = quantised(elementwise(primitives.multiply, x, scalar(1 / scale, float32)), zero)
    weights = _weight_codes(weight, summed_axes(node)[1], in_pairs=not is_depthwise(node))
    inputs = Coded(codes, scalar(zero, uint8), scalar(scale, float32))
    return coded_product(node, inputs, weights, target, hints, has_small_weights=True)


def _weight_codes(weight: Node, axes: tuple[int, ...], *, in_pairs: bool) -> Coded:
    """With `in_pairs`, the sum of each pair fits a code too, as x86 needs. That costs about half a bit."""

    def largest_of(values: Node) -> Node:
        return reduce(primitives.reduce_max, elementwise(primitives.absolute, values), axes)

    largest = largest_of(weight)
    if in_pairs:
        axis, count = axes[0], ceil_divide(weight.shape[axes[0]], 2)
        outer, inner = weight.shape[:axis], weight.shape[axis + 1 :]
        even = building.pad_axis(weight, axis, 2 * count - weight.shape[axis])
        sums = reduce(primitives.reduce_sum, building.reshape(even, (*outer, count, 2, *inner)), [axis + 1])
        largest = elementwise(
            primitives.maximum, largest, largest_of(building.reshape(sums, (*outer, count, *inner)))
        )
    scale = elementwise(primitives.divide, largest, scalar(127, float32))
    scale = elementwise(primitives.maximum, scale, scalar(_LEAST_SCALE, float32))
    codes = cast(elementwise(primitives.rint, elementwise(primitives.divide, weight, scale)), int8)
    return Coded(codes, None, scale, (-127, 127))
