"""Quantise the layers for which a precision plan has the range of the input.

Such a layer becomes the quantised product that a QDQ file would have, so the same passes serve both.
"""

from __future__ import annotations

import numpy as np

from rushlight import primitives
from rushlight.compiler.analysis import static_nodes
from rushlight.compiler.building import cast, elementwise, reduce, scalar
from rushlight.compiler.layers import Layers
from rushlight.compiler.narrow_products import can_be_narrow, quantised_product, summed_axes
from rushlight.core.dtypes import float32, int8, uint8
from rushlight.core.graph import Graph, Node
from rushlight.core.precision import PrecisionPlan
from rushlight.primitives.quantised import Coded

# The least scale whose reciprocal is a normal number too.
_LEAST_SCALE = float(np.finfo(np.float32).tiny) * 4


def use_static_scales(graph: Graph, layers: Layers) -> Graph:
    if not isinstance(layers.precision, PrecisionPlan):
        return graph
    static = static_nodes(graph)

    def rule(original: Node, node: Node) -> Node:
        if not can_be_narrow(original, static) or node.dtype is not float32:
            return node
        if (ends := layers.precision_of(original).input_range) is None:
            return node
        x, weight = node.operands
        return quantised_product(node, _input_codes(x, *ends), _weight_codes(weight, summed_axes(node)[1]))

    return graph.rewrite(rule, keep_origins=True)


def _with(primitive: primitives.Primitive, x: Node, number: float) -> Node:
    return elementwise(primitive, x, scalar(number, x.dtype))


def _weight_codes(weight: Node, axes: tuple[int, ...]) -> Coded:
    largest = reduce(primitives.reduce_max, elementwise(primitives.absolute, weight), axes)
    scale = _with(primitives.maximum, _with(primitives.divide, largest, 127), _LEAST_SCALE)
    codes = cast(elementwise(primitives.rint, elementwise(primitives.divide, weight, scale)), int8)
    return Coded(codes, None, scale, (-127, 127))


def _input_codes(x: Node, least: float, greatest: float) -> Coded:
    """Return codes from 0 to 255 that span this range and 0."""
    least, greatest = min(least, 0), max(greatest, 0)
    scale = max((greatest - least) / 255, _LEAST_SCALE)
    zero = round(-least / scale)
    steps = _with(
        primitives.add, elementwise(primitives.rint, _with(primitives.multiply, x, 1 / scale)), zero
    )
    codes = cast(_with(primitives.minimum, _with(primitives.maximum, steps, 0), 255), uint8)
    return Coded(codes, scalar(zero, uint8) if zero else None, scalar(scale, float32))
