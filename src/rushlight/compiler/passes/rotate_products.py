"""Spell `precision="int8"` as block products, with no calibration.

A rounding error is in proportion to the norms of the two operands, so those are first made small:

1. The input loses a centre, whose own product is taken at a higher precision. That is a norm's shift, or for
   a convolution a typical place of the example.
2. Each channel is scaled in the input and by the inverse in the weights, to make both more even.
3. Groups of channels are rotated, and each has its own scale (`kernels/blocks/rotation.py`).
"""

from __future__ import annotations

import functools

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import is_view, only_compiled, static_in_stage
from rushlight.compiler.building import cast, elementwise, reduce, scalar
from rushlight.compiler.narrow_products import half_product
from rushlight.compiler.packed import block_product, int8_convolution, int8_matmul, round_blocks
from rushlight.core.dtypes import Array, bfloat16, float32, int32
from rushlight.core.dtypes import bool as boolean
from rushlight.core.expressions import ceil_divide, minimum, product
from rushlight.core.graph import Graph, Node
from rushlight.kernels.blocks.engine import BlockEngine
from rushlight.kernels.blocks.rotation import ZERO_CODE, rotated_panels
from rushlight.kernels.blocks.rounding import Rounding
from rushlight.kernels.target import Target
from rushlight.primitives import Family, Primitive
from rushlight.primitives.blocks import PANEL_ROWS, BlockFormat

_GROUPS = (128, 64, 32)
# Scaling a group's sums takes as long as so many more channels would.
_GROUP_COST = 12
# A channel's gain and its weights count as at least these shares of the mean, which bounds its factor.
_LEAST_GAIN, _LEAST_WEIGHTS = 0.02, 1e-7
# Weights below this share of the mean may be small because their input is large, as raw features can be.
# Assuming so costs little where it is untrue.
_SMALL_WEIGHTS = 0.25
# Which ninth of each axis a convolution's samples lie in. No two share one.
_SAMPLES = np.arange(9)[:, None] * [1, 4, 2] % 9


def _channel_factors(weights: Array, gains: Array) -> Array:
    """Return what each channel of the input is multiplied by, for weights (taps, channels, columns).

    The square root of a channel's weights over its spread gives the least error. Its gain stands for that
    spread. The signs are arbitrary: without them, the rotation would gather a mean into one element.
    """
    taps, channels, columns = weights.shape
    shares, count = np.zeros(channels), max((1 << 18) // (taps * channels), 1)
    for first in range(0, columns, count):
        part = weights[..., first : first + count]
        squares = np.einsum("tcn,tcn->cn", part, part)
        # Each column has scales of its own, so each counts alike.
        totals = squares.sum(0)
        counted = np.isfinite(totals) & (totals > np.finfo(np.float32).tiny)
        shares += np.einsum("cn,n->c", squares if counted.all() else squares[:, counted], 1 / totals[counted])

    def beside_mean(sizes: Array) -> Array:
        mean = sizes.mean(dtype=np.float64)
        return sizes / mean if 0 < mean < np.inf else np.ones(channels)

    sizes = beside_mean(np.sqrt(shares)) + _LEAST_WEIGHTS
    spreads = (beside_mean(np.abs(gains)) + _LEAST_GAIN) * (1 + _SMALL_WEIGHTS / sizes)
    factors = np.sqrt(sizes / spreads)
    signs = 1 - 2 * np.random.RandomState(0).randint(2, size=channels)
    # No sum of a group can then overflow.
    return (signs * factors / (factors.max() * 2 * max(_GROUPS))).astype(np.float32)


# These have no kernels, so they run in the preparation.
channel_factors = Primitive("channel_factors", Family.OTHER, only_compiled, _channel_factors)
rotate_weights = Primitive(
    "rotate_weights", Family.OTHER, only_compiled, rotated_panels, attributes={"rounding": Rounding}
)


def rotate_products(graph: Graph, target: Target) -> Graph:
    if not any(node.primitive in (int8_matmul, int8_convolution) for node in graph.nodes):
        return graph
    static = static_in_stage(graph)

    def rule(original: Node, node: Node) -> Node:
        if node.primitive is int8_matmul:
            return _matmul(node, *_gain_and_shift(original.operands[0], static), target)
        return _convolution(node, target) if node.primitive is int8_convolution else node

    return graph.rewrite(rule, keep_origins=True)


def _gain_and_shift(x: Node, static: set[Node]) -> tuple[Node | None, Node | None]:
    """Return the static vectors in `x = y * gain + shift`, if `y` is normalised.

    Otherwise they say nothing of `x`: they may as well undo the spread and the mean of raw features.
    """
    channels = x.shape[-1]
    found: dict[Primitive, Node] = {}
    for primitive in (primitives.add, primitives.multiply):
        while x.primitive is primitives.reshape and x.operands[0].shape[-1:] == (channels,):
            x = x.operands[0]
        for vector, other in (x.operands, x.operands[::-1]) if x.primitive is primitive else ():
            if vector in static and vector.shape[-1:] == (channels,) and vector.count == channels:
                found[primitive], x = building.reshape(vector, (channels,)), other
                break
    gain = found.get(primitives.multiply)
    return (gain, found.get(primitives.add)) if gain and _is_scaled_by_row(x, static) else (None, None)


def _is_scaled_by_row(x: Node, static: set[Node]) -> bool:
    """Return whether each row was last multiplied or divided by a number of its own, as in a norm."""
    while is_view(x) or x.primitive is primitives.cast:
        x = x.operands[0]
    is_scaled = x.primitive in (primitives.multiply, primitives.divide)
    return is_scaled and any(factor not in static and factor.count != x.count for factor in x.operands)


def _matmul(node: Node, gain: Node | None, shift: Node | None, target: Target) -> Node:
    x, weight = node.operands
    depth, columns = weight.shape
    engine, records, panels = _rounded(x, shift, building.reshape(weight, (1, depth, columns)), gain, target)
    result = Node(block_product, (records, panels), {"engine": engine}, node.shape, float32, node.origin)
    if shift is None:
        return result
    operands = building.reshape(shift, (1, depth)), weight
    return elementwise(primitives.add, result, building.derive(primitives.matmul, operands, (1, columns)))


def _convolution(node: Node, target: Target) -> Node:
    (x, weight), attributes, rank = node.operands, node.attributes, node.rank - 2
    (batch, filters, *places), (_, channels, *window) = node.shape, weight.shape
    channels_last = (0, *range(2, rank + 2), 1)
    padded = building.pad_with_zeros(x, attributes["before"], attributes["after"])
    centre, strides = _typical_place(x, padded, attributes["before"]), attributes["strides"]
    if all(size == 1 for size in window):  # Round only the places that are read.
        kept = {"starts": (0,) * node.rank, "shape": (batch, channels, *places), "steps": (1, 1, *strides)}
        padded, strides = building.derive(primitives.slice, [padded], kept["shape"], **kept), (1,) * rank
    by_tap = building.permute(weight, (*range(2, rank + 2), 1, 0))
    by_tap = building.reshape(by_tap, (product(window), channels, filters))
    moved = (building.permute(part, channels_last) for part in (padded, centre))
    engine, records, panels = _rounded(next(moved), next(moved), by_tap, None, target)
    windows = building.derive(
        primitives.windows,
        [building.permute(records, building.inverse(channels_last))],
        (batch, records.shape[-1], *places, *window),
        window=tuple(window),
        strides=strides,
        dilations=attributes["dilations"],
    )
    operands = building.permute(windows, (0, *range(2, 2 * rank + 2), 1)), panels
    result = Node(
        block_product, operands, {"engine": engine}, (batch, *places, filters), float32, node.origin
    )

    summed = building.reshape(reduce(primitives.reduce_sum, by_tap, [0]), (channels, filters))
    operands = building.reshape(centre, (batch, channels)), summed
    plain = Node(primitives.matmul, operands, {}, (batch, filters), float32, node.origin)
    of_centre = half_product(plain, operands[0], cast(operands[1], bfloat16), None)
    result = elementwise(primitives.add, result, building.reshape(of_centre, (batch, *[1] * rank, filters)))
    return building.permute(result, building.inverse(channels_last))


def _typical_place(x: Node, padded: Node, before: tuple[int, ...]) -> Node:
    """Return a mean of medians of a few places, which no single large, infinite or NaN input can spoil."""
    shape, samples = (*x.shape[:2], *[1] * (x.rank - 2)), []
    for ninths in _SAMPLES.tolist():
        starts = [
            minimum(low + size * (2 * ninths[axis % 3] + 1) // 18, whole - 1)
            for axis, (low, size, whole) in enumerate(zip(before, x.shape[2:], padded.shape[2:]))
        ]
        where = {"starts": (0, 0, *starts), "shape": shape, "steps": (1,) * x.rank}
        samples.append(building.derive(primitives.slice, [padded], shape, **where))
    least, most, add = (
        functools.partial(elementwise, primitive)
        for primitive in (primitives.minimum, primitives.maximum, primitives.add)
    )
    medians = (most(least(a, b), least(most(a, b), c)) for a, b, c in (samples[n::3] for n in range(3)))
    mean = elementwise(primitives.multiply, functools.reduce(add, medians), scalar(1 / 3, float32))
    zero = scalar(0, float32)
    is_finite = Node(
        primitives.equal, (elementwise(primitives.multiply, mean, zero), zero), {}, shape, boolean
    )
    return building.copy(Node(primitives.where, (is_finite, mean, zero), {}, shape, float32))


def _rounded(
    x: Node, centre: Node | None, by_tap: Node, gain: Node | None, target: Target
) -> tuple[BlockEngine, Node, Node]:
    """Return the engine, the records of (..., channels), and the panels of (taps, channels, columns)."""
    taps, channels, columns = map(building.typical, by_tap.shape)
    group = min(_GROUPS, key=lambda size: -(-channels // size) * (size + _GROUP_COST))
    engine = BlockEngine.choose(target, BlockFormat(8, group, ZERO_CODE, float32), is_rotated=True)
    groups, rounding = ceil_divide(channels, group), engine.rounding
    factors = building.derive(channel_factors, [by_tap, gain or scalar(1, float32)], [channels])
    packed = (ceil_divide(columns, PANEL_ROWS), taps * groups * engine.format.span_words, PANEL_ROWS)
    panels = Node(rotate_weights, (by_tap, factors), {"rounding": rounding}, packed, int32, x.origin)
    shape = (*x.shape[:-1], groups * rounding.record_words)
    operands = x, centre or scalar(0, float32), factors
    return engine, Node(round_blocks, operands, {"rounding": rounding}, shape, int32, x.origin), panels
