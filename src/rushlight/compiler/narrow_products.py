"""Building products with narrow operands, for the passes that decide to have them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import is_view
from rushlight.compiler.building import cast, elementwise, scalar
from rushlight.compiler.codes import levels_of
from rushlight.compiler.packed import narrow_convolution, narrow_matmul
from rushlight.core.dtypes import DType, float32, int16, int32
from rushlight.core.graph import Node
from rushlight.kernels.language.dots import Dot
from rushlight.kernels.products.panels import Blocks, Halved, Storage
from rushlight.primitives.quantised import Coded, joined

#: A slice of the depth holds the largest. The smallest spends as much on scales as on codes.
BLOCK_SIZES = (128, 64, 32, 16)


def can_be_narrow(node: Node, static: set[Node]) -> bool:
    """Return whether the node is a product by one static matrix, or by static filters in one group."""
    if node in static or node.primitive not in (primitives.matmul, primitives.convolution):
        return False
    return has_one_weight(node) and node.operands[1] in static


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


def before_widening(
    node: Node, narrow_types: Container[DType], is_step: Callable[[Node], bool] = is_view
) -> Node | None:
    """Return the same steps, views or padding by zeros, of a narrow tensor, if that is all the node is."""
    steps = []
    while is_step(node):
        steps.append(node)
        node = node.operands[0]
    if node.primitive is not primitives.cast or node.operands[0].dtype not in narrow_types:
        return None
    narrow = node.operands[0]
    for step in reversed(steps):
        fills = [scalar(0, narrow.dtype) for _ in step.operands[1:]]
        narrow = replace(step, operands=(narrow, *fills), dtype=narrow.dtype)
    return narrow


def half_product(node: Node, left: Node, right: Node, dot: Dot | None) -> Node:
    """Return a product by 16-bit floats, kept as their bits, which NumPy holds with no other package."""
    bits = building.bitcast(right, int16)
    return narrow_product(
        node, cast(left, dot.left) if dot else left, bits, dot, None if dot else Halved(right.dtype)
    )


def centred(codes: Node, zero: Node | None) -> Node:
    """Return the codes less their zero point, in int32."""
    wide = cast(codes, int32)
    return wide if zero is None else elementwise(primitives.subtract, wide, zero)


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
        levels = centred(building.narrow(codes, 2, place, 1), scalar(least, int32) if least else None)
        return elementwise(primitives.shift_left, levels, scalar(place * blocks.bits, int32))

    merge = functools.partial(elementwise, primitives.bitwise_or)
    packed = functools.reduce(merge, map(in_place, range(blocks.steps_in_load)))
    parts = [
        *(building.bitcast(x, int32) for x in (scale, zero)),
        building.reshape(packed, (count, words, columns)),
    ]
    stored = building.reshape(building.concatenate(parts, axis=1), (count * (words + 2), columns))
    return narrow_product(node, left, stored, None, blocks)
