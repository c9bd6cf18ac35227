"""Multiply by weights that are stored narrow, without widening them first.

Codes on both sides give an integer product, whether the model says so or decodes them before a product
of floats. Coded or 16-bit weights beside float32 stay narrow in memory, and are widened as they are used.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import is_view, static_nodes
from rushlight.compiler.codes import Coded, find_codes, is_same_along, is_zero_within, known_range
from rushlight.compiler.narrow_products import (
    MOST_INTEGER_DEPTH,
    block_product,
    can_be_narrow,
    depth_of,
    half_product,
    integer_product,
    summed_axes,
)
from rushlight.core import dtypes
from rushlight.core.graph import Graph, Node
from rushlight.kernels.language.dots import SMALL_PAIR, WORDS, integer_dot
from rushlight.kernels.products.panels import Blocks
from rushlight.kernels.target import Target

# A slice of the depth holds at least the largest. The smallest spends as much on scales as on codes.
_BLOCK_SIZES = (128, 64, 32, 16)


def keep_narrow(graph: Graph, target: Target) -> Graph:
    static = static_nodes(graph)

    def rule(original: Node, node: Node) -> Node:
        if not can_be_narrow(original, static) or node.dtype not in (dtypes.int32, dtypes.float32):
            return node
        x, weight = node.operands
        is_float_matmul = node.primitive is primitives.matmul and node.dtype is dtypes.float32
        if is_float_matmul and (half := _half_floats(weight)):
            return half_product(node, x, half, None)
        if (weights := find_codes(weight)) is None:
            return node
        codes = find_codes(x)
        # Sums of int32 wrap in any order, but floats must not.
        fits = node.dtype is dtypes.int32 or depth_of(node) <= MOST_INTEGER_DEPTH
        if codes and fits and all(map(_factors_out, (codes, weights), summed_axes(node))):
            least, greatest = known_range(weights)
            dot = integer_dot(target, has_small_weights=2 * max(-least, greatest) <= SMALL_PAIR)
            is_matmul = node.primitive is primitives.matmul
            if not is_matmul and not is_zero_within(codes, codes.least, codes.greatest):
                dot = WORDS  # Padding among bytes is the zero point, which must then be a code itself.
            return integer_product(node, codes, replace(weights, least=least, greatest=greatest), dot)
        return (is_float_matmul and _in_blocks(node, weights)) or node

    return graph.rewrite(rule, keep_origins=True)


def _half_floats(weight: Node) -> Node | None:
    views = []
    while is_view(weight):
        views.append(weight)
        weight = weight.operands[0]
    if weight.primitive is not primitives.cast or weight.operands[0].dtype not in (
        dtypes.float16,
        dtypes.bfloat16,
    ):
        return None
    half = weight.operands[0]
    for view in reversed(views):
        half = replace(view, operands=(half,), dtype=half.dtype)
    return half


def _factors_out(coded: Coded, axes: tuple[int, ...]) -> bool:
    is_same = all(is_same_along(part, axes) for part in (coded.zero, coded.scale) if part)
    return is_same and not coded.codes.dtype.storage_only and is_zero_within(coded, -128, 255)


def _in_blocks(node: Node, weights: Coded) -> Node | None:
    depth, columns = depth_of(node), node.shape[-1]
    for size in (size for size in _BLOCK_SIZES if depth % size == 0):
        blocked = weights.map(functools.partial(building.reshape, shape=(depth // size, size, columns)))
        if all(is_same_along(part, [1]) for part in (blocked.zero, blocked.scale) if part):
            bits = 4 if weights.greatest - weights.least < 16 else 8
            return block_product(node, node.operands[0], blocked, Blocks(bits, size))
    return None
