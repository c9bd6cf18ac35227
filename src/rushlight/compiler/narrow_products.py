"""Building products with narrow operands, for the passes that decide to have them.

A scale or a zero point here has the rank of its codes, and size 1 along the axes that are summed.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.building import cast, elementwise, reduce, scalar
from rushlight.compiler.codes import are_mostly_low, is_filled_with, is_zero_within, known_number, levels_of
from rushlight.compiler.packed import narrow_convolution, narrow_matmul
from rushlight.compiler.tiling import depthwise_tiles, integer_winograd_tiles
from rushlight.core.dtypes import DType, float32, int8, int16, int32, uint8
from rushlight.core.graph import Hints, Node
from rushlight.kernels.language.dots import SIGNED_BYTES, SMALL_BYTES, WORDS, Dot, integer_dot
from rushlight.kernels.products.panels import Blocks, Halved, Storage
from rushlight.kernels.target import Target
from rushlight.primitives.quantised import Coded, joined

#: Up to this depth, no sum of products of two differences of bytes leaves int32.
MOST_INTEGER_DEPTH = (2**31 - 1) // 383**2
# Up to this many taps, float32 holds every sum of products of a byte and a difference of bytes.
_MOST_DEPTHWISE_TAPS = 2**24 // (255 * 383)
#: A slice of the depth holds the largest. The smallest spends as much on scales as on codes.
BLOCK_SIZES = (128, 64, 32, 16)


def can_be_narrow(node: Node, static: set[Node]) -> bool:
    """Return whether the node is a product by one static matrix, or by static filters in one group."""
    if node in static or node.primitive not in (primitives.matmul, primitives.convolution):
        return False
    return has_one_weight(node) and node.operands[1] in static


def can_be_integer(node: Node, static: set[Node]) -> bool:
    """Return whether the node is a product by one static matrix, or by static filters in any groups."""
    is_grouped = (
        node.primitive is primitives.convolution and node not in static and node.operands[1] in static
    )
    return is_grouped or can_be_narrow(node, static)


def is_depthwise(node: Node) -> bool:
    return not has_one_weight(node) and node.operands[1].shape[:2] == (node.attributes["groups"], 1)


def has_one_weight(node: Node) -> bool:
    return (
        node.operands[1].rank == 2 if node.primitive is primitives.matmul else node.attributes["groups"] == 1
    )


def summed_axes(node: Node) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return for each operand the axes along which a factor must be the same to leave the sums."""
    if node.primitive is primitives.matmul:
        return (node.operands[0].rank - 1,), (node.operands[1].rank - 2,)
    return tuple(range(1, node.rank)), tuple(range(1, node.rank))


def depth_of(node: Node) -> int:
    return math.prod(building.typical(node.operands[1].shape[axis]) for axis in summed_axes(node)[1])


def by_column(node: Node, of_weights: Node) -> Node:
    """Reshape a value for each column or filter of the weights to broadcast with the result."""
    return (
        of_weights
        if node.primitive is primitives.matmul
        else building.reshape(of_weights, of_weights.shape[:-1])
    )


def quantised_product(node: Node, left: Coded, right: Coded, **blocks: int) -> Node:
    """Return the same product of coded operands, as a fused primitive."""
    primitive = (
        primitives.quantised_matmul
        if node.primitive is primitives.matmul
        else primitives.quantised_convolution
    )
    operands, codings = joined(left, right)
    attributes = {"codings": codings, "dtype": node.dtype, **blocks, **node.attributes}
    return Node(primitive, operands, attributes, node.shape, node.dtype, node.origin)


def narrow_product(
    node: Node, left: Node, right: Node, dot: Dot | None, storage: Storage | None, **changed: Any
) -> Node:
    """Return the same product of other operands, whose depth is padded to whole steps."""
    is_matmul = node.primitive is primitives.matmul
    left, right = (
        building.pad_axis(operand, axes[0], -operand.shape[axes[0]] % (dot.group if dot else 1))
        for operand, axes in zip((left, right), summed_axes(node))
    )
    attributes = {**node.attributes, **changed, "dot": dot, "storage": storage}
    primitive = narrow_matmul if is_matmul else narrow_convolution
    return Node(primitive, (left, right), attributes, node.shape, dot.sums if dot else float32, node.origin)


def half_product(node: Node, left: Node, right: Node, dot: Dot | None) -> Node:
    """Return a product by 16-bit floats, kept as their bits, which NumPy holds with no other package."""
    bits = building.bitcast(right, int16)
    return narrow_product(
        node, cast(left, dot.left) if dot else left, bits, dot, None if dot else Halved(right.dtype)
    )


def _shifted(coded: Coded, dtype: DType) -> tuple[Node, Node | None]:
    """Return the codes moved into the range of this dtype, and the zero point that then goes with them."""
    least, greatest = levels_of(coded)
    shift = -128 * (least < 0) if dtype is uint8 else 128 * (greatest > 127)
    codes = coded.codes
    if shift:
        codes = elementwise(primitives.subtract, cast(codes, int16), scalar(shift, int16))
    if is_filled_with(coded.zero or scalar(0, int32), shift):
        return cast(codes, dtype), None
    zero = coded.zero or scalar(0, int32)
    if (number := known_number(zero)) is not None:
        return cast(codes, dtype), scalar(number - shift, int32)
    return cast(codes, dtype), elementwise(primitives.subtract, cast(zero, int32), scalar(shift, int32))


def _less(codes: Node, zero: Node | None) -> Node:
    wide = cast(codes, int32)
    return wide if zero is None else elementwise(primitives.subtract, wide, zero)


def integer_product(node: Node, left: Coded, right: Coded, dot: Dot | None, **method: Any) -> Node:
    """Return the product of two coded operands, through exact int32 sums of their codes.

    With zero points `y` and `z`, `(a - y) @ (b - z)` is `a @ b - y * sum(b - z) - sum(a) * z`.
    With no `dot`, it is a depthwise convolution. `method` has further attributes of the narrow product.
    """
    left_axes, right_axes = summed_axes(node)
    changed: dict[str, Any] = {}
    weights, weight_zero = (
        _shifted(right, int8) if dot else (_less(right.codes, right.zero and cast(right.zero, int32)), None)
    )
    if dot == WORDS:
        zero = left.zero and cast(left.zero, int32)
        codes, zero = cast(_less(left.codes, zero), int16), None
    else:
        codes, zero = _shifted(left, dot.left if dot else uint8)
    # Padding stands for a real zero, so it must hold the zero point.
    is_convolution, number = node.primitive is primitives.convolution, zero and known_number(zero)
    if is_convolution and number is not None and weight_zero is None:
        changed = {"zero": number}
    elif is_convolution and zero is not None:
        centred = _less(codes, zero)
        padded = building.pad_with_zeros(centred, node.attributes["before"], node.attributes["after"])
        codes = codes if padded is centred else cast(elementwise(primitives.add, padded, zero), codes.dtype)
        changed = dict.fromkeys(("before", "after"), (0,) * (node.rank - 2))
    corrections = []
    if zero is not None:
        totals = reduce(primitives.reduce_sum, _less(weights, weight_zero), right_axes)
        corrections.append((zero, by_column(node, totals)))
    if weight_zero is not None:
        totals = reduce(primitives.reduce_sum, cast(codes, int32), left_axes[:1])
        if node.primitive is primitives.convolution:
            ones = building.constant(np.ones((1, 1, *map(building.typical, weights.shape[2:])), np.int32))
            shape = (node.shape[0], 1, *node.shape[2:])
            totals = building.derive(node.primitive, [totals, ones], shape, **node.attributes | changed)
        corrections.append((totals, by_column(node, weight_zero) if weight_zero.rank else weight_zero))
    if dot:
        result = narrow_product(
            node, codes, weights, dot, Halved(int8) if dot == WORDS else None, **changed, **method
        )
    else:
        result = replace(
            narrow_product(node, codes, cast(weights, float32), None, None, **changed), dtype=node.dtype
        )
    for factors in corrections:
        correction = cast(elementwise(primitives.multiply, *factors), result.dtype)
        result = elementwise(primitives.subtract, result, correction)
    # The input's scale comes last, so that a huge input overflows only if its result does.
    scales = [scale for scale in (right.scale and by_column(node, right.scale), left.scale) if scale]
    if len(scales) == 2 and (number := known_number(scales[1])) is not None:
        scales = [elementwise(primitives.multiply, scales[0], scalar(number, node.dtype))]
    return functools.reduce(
        functools.partial(elementwise, primitives.multiply), scales, cast(result, node.dtype)
    )


def coded_product(
    node: Node, left: Coded, right: Coded, target: Target, hints: Hints, *, has_small_weights: bool
) -> Node | None:
    """Return the product of codes whose scales and zero points leave its sums, if a kernel takes it."""
    # Sums of int32 wrap in any order, but floats must not.
    if node.dtype is not int32 and depth_of(node) > MOST_INTEGER_DEPTH:
        return None
    dot = integer_dot(target, has_small_weights=has_small_weights)
    method = {}
    # The search for sums that saturate reads whole vectors of channels.
    channels = building.typical(right.codes.shape[summed_axes(node)[1][0]])
    if dot == WORDS and target.is_x86 and channels >= target.vector_bytes and are_mostly_low(left):
        dot, method = SMALL_BYTES, {"may_saturate": True}
    if node.primitive is primitives.matmul:
        return integer_product(node, left, right, dot, **method)
    # Padding among bytes is the zero point, which must then be a code itself.
    can_pad = is_zero_within(left, *levels_of(left))
    if is_depthwise(node):
        in_floats = node.with_operands(cast(operand, float32) for operand in node.operands)
        fits = can_pad and depth_of(node) <= _MOST_DEPTHWISE_TAPS and depthwise_tiles(in_floats, target)
        return integer_product(node, left, right, None) if fits else None
    least, greatest = levels_of(right)
    largest = max(-least, greatest) if greatest <= 127 else 128
    if can_pad and (axes := integer_winograd_tiles(node, target, dot, largest, hints)):
        return integer_product(node, left, right, SIGNED_BYTES, axes=axes)
    dot = dot if can_pad else WORDS
    is_whole = right.codes.shape[1] % dot.group == 0 and _shifted(right, int8)[1] is None
    return integer_product(node, left, right, dot, **method) if has_one_weight(node) or is_whole else None


def block_product(node: Node, left: Node, weights: Coded, blocks: Blocks) -> Node:
    """Return a float32 matmul by weights that stay coded. Their parts broadcast to (blocks, 1, columns)."""
    (depth, columns), least = weights.codes.shape, levels_of(weights)[0]
    count = depth // blocks.size
    header, words = (count, 1, columns), blocks.size // blocks.steps_in_load

    def for_each_block(part: Node | None, default: int) -> Node:
        found = cast(part, float32) if part else scalar(default, float32)
        return building.expand(found, header)

    scale, zero = for_each_block(weights.scale, 1), for_each_block(weights.zero, 0)
    zero = elementwise(primitives.subtract, zero, scalar(least, float32))
    codes = building.reshape(weights.codes, (count, words, blocks.steps_in_load, columns))

    def in_place(place: int) -> Node:
        """Widen one code of each word at a time: all at once would take up to eight times the room."""
        levels = _less(building.narrow(codes, 2, place, 1), scalar(least, int32) if least else None)
        return elementwise(primitives.shift_left, levels, scalar(place * blocks.bits, int32))

    merge = functools.partial(elementwise, primitives.bitwise_or)
    packed = functools.reduce(merge, map(in_place, range(blocks.steps_in_load)))
    parts = [
        *(building.bitcast(x, int32) for x in (scale, zero)),
        building.reshape(packed, (count, words, columns)),
    ]
    stored = building.reshape(building.concatenate(parts, axis=1), (count * (words + 2), columns))
    return narrow_product(node, left, stored, None, blocks)
