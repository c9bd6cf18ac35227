"""Convolutions by tiles of outputs, or as the products of their windows, which are never stored."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.packed import (
    filter_limits,
    prefer_order,
    profile_filters,
    tiled_convolution,
)
from rushlight.compiler.packing.matmuls import (
    Stage,
    packed_rows,
    panels_of,
)
from rushlight.compiler.tiling import depthwise_tiles, winograd_tiles
from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.core.expressions import Index, ceil_divide, product
from rushlight.core.graph import Node
from rushlight.kernels.convolutions import integer_winograd
from rushlight.kernels.convolutions.screening import Limits, Screen
from rushlight.kernels.convolutions.toom_cook import Transform, joint_weight_matrix
from rushlight.kernels.convolutions.winograd import screen_for
from rushlight.kernels.language.dots import WORDS
from rushlight.kernels.products.schedule import choose_engine
from rushlight.kernels.target import Target

# With fewer channels than this, a tap is too little work: each line of the window becomes one.
_FEW_CHANNELS = 16
_IMAGE_CHANNELS = 4


def tiled(
    node: Node, target: Target, *, may_transform: bool, filters_change: bool = False, tie_reach: int = 0
) -> Node | None:
    """Return the convolution by a tiled kernel, if one pays."""
    (x, weight), attributes, rank = node.operands, node.attributes, node.rank
    if "axes" not in attributes and (attributes.get("dot") or attributes.get("storage")):
        return None
    by_tap = building.permute(weight, (*range(2, rank), 1, 0))
    is_depthwise = weight.shape[:2] == (attributes["groups"], 1) and attributes["groups"] > 1
    method: dict[str, object]
    if "axes" in attributes:
        engine = choose_engine(target, node.dtype, node.shape[1], WORDS)
        matrix = integer_winograd.weight_matrix(attributes["axes"])
        # NumPy is quicker in floats, which hold these numbers exactly.
        by_point = _by_point(matrix, building.cast(by_tap, dtypes.float32), weight.shape[1])
        weights = [panels_of(building.cast(by_point, WORDS.right), engine)]
        method = {"axes": attributes["axes"], "engine": engine}
    elif is_depthwise and (axes := depthwise_tiles(node, target)):
        weights, method = [building.copy(by_tap)], {"axes": axes}
    elif may_transform and attributes["groups"] == 1 and (plan := winograd_tiles(node, target)):
        engine = choose_engine(target, node.dtype, node.shape[1])
        matrices = (
            _transformed(by_tap, plan[1]),
            building.reshape(by_tap, (product(by_tap.shape[:-1]), node.shape[1])),
        )
        weights = [panels_of(matrix, engine) for matrix in matrices]
        screen = screen_for(*plan, building.typical(x.shape[1]), engine.lanes)
        weights.append(
            _changing_profile(weights[1], screen)
            if filters_change
            else building.derive(profile_filters, [weight], [screen.profile_size], screen=screen)
        )
        method = {"axes": plan[0], "transforms": plan[1], "tie_reach": tie_reach, "engine": engine}
    else:
        return None
    channels_last = (0, *range(2, rank), 1)
    x = building.derive(prefer_order, [x], x.shape, order=channels_last)
    padded = building.permute(_padded(node, x), channels_last)
    shape = tuple(node.shape[axis] for axis in channels_last)
    result = Node(tiled_convolution, (padded, *weights), method, shape, node.dtype, node.origin)
    return building.permute(result, building.inverse(channels_last))


def _changing_profile(panels: Node, screen: Screen) -> Node:
    """Return a profile with the strictest limits of any filter, measured at each call."""
    count = len(Limits._fields)
    limits = building.derive(filter_limits, [panels], (count, panels.shape[0] * panels.shape[2]))
    strictest = building.reshape(building.reduce(primitives.reduce_max, limits, [1]), [count])
    return building.copy(building.concatenate([strictest, building.constant(screen.even_weights())], 0))


def _transformed(by_tap: Node, transforms: Sequence[Transform]) -> Node:
    """(*window, channels, filters) as (points, chunks * channels, filters)."""
    rank, (*window, channels, filters) = len(transforms), by_tap.shape
    chunks = [ceil_divide(size, part.window) for size, part in zip(window, transforms)]
    for axis, (count, part) in enumerate(zip(chunks, transforms)):
        by_tap = building.pad_axis(by_tap, axis, count * part.window - window[axis])
    split = [size for count, part in zip(chunks, transforms) for size in (count, part.window)]
    taps_first = (*range(1, 2 * rank, 2), *range(0, 2 * rank, 2), 2 * rank, 2 * rank + 1)
    by_tap = building.permute(building.reshape(by_tap, (*split, channels, filters)), taps_first)
    return _by_point(joint_weight_matrix(transforms), by_tap, product(chunks) * channels)


def _by_point(matrix: Array, by_tap: Node, depth: Index) -> Node:
    """Multiply a matrix of (points, taps) by (*taps, *depth, filters), for (points, depth, filters)."""
    (points, taps), filters = matrix.shape, by_tap.shape[-1]
    operands = [
        building.constant(matrix.astype(by_tap.dtype.numpy)),
        building.reshape(by_tap, (taps, depth * filters)),
    ]
    by_point = building.derive(primitives.matmul, operands, (points, depth * filters))
    return building.reshape(by_point, (points, depth, filters))


def packed_convolution(node: Node, target: Target, stage: Stage) -> Node:
    (x, weight), attributes, rank = node.operands, node.attributes, node.rank - 2
    groups, (batch, filters, *places), (_, channels, *window) = attributes["groups"], node.shape, weight.shape
    channels_last = (0, *range(2, rank + 2), 1)
    joins_lines = (
        groups == 1 and building.typical(channels) < _FEW_CHANNELS and attributes["dilations"][-1] == 1
    )
    if (
        joins_lines
        and attributes.get("dot")
        and x.dtype.is_integer
        and building.typical(channels) <= _IMAGE_CHANNELS
    ):
        return _convolution_of_words(node, target, stage)
    if joins_lines:
        padded = building.copy(_padded(node, x), channels_last)
    else:
        x = building.derive(prefer_order, [x], x.shape, order=channels_last)
        padded = _padded(node, x)
    windows = windows_of(node, padded)
    if channels == 1 and filters == groups > 1:
        return depthwise(node, windows, weight)

    grouped = building.reshape(windows, (batch, groups, channels, *places, *window))
    left = building.permute(grouped, (1, 0, *range(3, 2 * rank + 3), 2))
    if joins_lines:
        left = building.reshape(left, (*left.shape[:-2], window[-1] * channels))
    by_group = building.reshape(weight, (groups, filters // groups, channels, *window))
    right = building.permute(by_group, (0, *range(3, rank + 3), 2, 1))
    right = building.reshape(right, (groups, product(window) * channels, filters // groups))
    shape, order = (groups, batch, *places, filters // groups), (*range(1, rank + 2), 0, rank + 2)
    result = packed_rows(node, left, right, shape, order, target, stage)
    return building.reshape(building.permute(result, (1, 0, rank + 2, *range(2, rank + 2))), node.shape)


def _padded(convolution: Node, x: Node) -> Node:
    attributes = convolution.attributes
    return building.pad_with_zeros(x, attributes["before"], attributes["after"], attributes.get("zero", 0))


def _convolution_of_words(node: Node, target: Target, stage: Stage) -> Node:
    """Convolve an image whose narrow channels are first joined into the words that a `Dot` multiplies.

    That takes whole vectors along a line, where interleaving the channels would move one element at a time.
    """
    (x, weight), attributes, rank = node.operands, node.attributes, node.rank - 2
    group, bits, (filters, channels, *window) = attributes["dot"].group, x.dtype.bits, weight.shape
    unsigned = dtypes.named(f"uint{bits}")

    def word(first: int) -> Node:
        parts = (
            building.bitcast(building.narrow(x, 1, first + place, 1), unsigned) for place in range(group)
        )
        return functools.reduce(
            functools.partial(building.elementwise, primitives.bitwise_or),
            (
                building.elementwise(
                    primitives.shift_left,
                    building.cast(part, dtypes.uint32),
                    building.scalar(place * bits, dtypes.uint32),
                )
                for place, part in enumerate(parts)
            ),
        )

    planes = [word(first) for first in range(0, building.typical(channels), group)]
    words = building.copy(building.concatenate(planes, axis=1) if len(planes) > 1 else planes[0])
    zero = sum(attributes.get("zero", 0) % (1 << bits) << place * bits for place in range(group))
    padded = building.copy(building.pad_with_zeros(words, attributes["before"], attributes["after"], zero))
    left = building.permute(
        windows_of(node, padded), (0, *range(2, rank + 2), 1, *range(rank + 2, 2 * rank + 2))
    )
    by_word = building.reshape(weight, (filters, len(planes), group, *window))
    right = building.permute(by_word, (1, *range(3, rank + 3), 2, 0))
    right = building.reshape(right, (channels * product(window), filters))
    result = packed_rows(
        node, left, right, (node.shape[0], *node.shape[2:], filters), range(node.rank), target, stage
    )
    return building.permute(result, (0, rank + 1, *range(1, rank + 1)))


def windows_of(convolution: Node, padded: Node) -> Node:
    """(batch, channels, *places, *window)"""
    window, attributes = convolution.operands[1].shape[2:], convolution.attributes
    shape = (*padded.shape[:2], *convolution.shape[2:], *window)
    steps = {"strides": attributes["strides"], "dilations": attributes["dilations"]}
    return building.derive(primitives.windows, [padded], shape, window=window, **steps)


def depthwise(node: Node, windows: Node, weight: Node) -> Node:
    """One that the tiled kernel does not take is a weighted pool, across the channels."""
    rank = node.rank - 2
    weight = building.reshape(weight, (1, node.shape[1], *[1] * rank, *weight.shape[2:]))
    weight = building.copy(weight, (0, *range(2, weight.rank), 1))
    weighted = Node(primitives.multiply, (windows, weight), {}, windows.shape, node.dtype, node.origin)
    axes = tuple(range(node.rank, windows.rank))
    if all(size == 1 for size in windows.shape[node.rank :]):
        return building.reshape(weighted, node.shape)
    return building.reshape(
        building.derive(primitives.reduce_sum, [weighted], (*node.shape, *[1] * rank), axes=axes), node.shape
    )
