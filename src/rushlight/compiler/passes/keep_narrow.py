"""Multiply by weights that are stored narrow, without widening them first.

A quantised product with codes on both sides becomes an integer product. Coded or 16-bit weights beside
float32 stay narrow in memory, and are widened as they are used. Any other quantised product is spelled out.
"""

from __future__ import annotations

from dataclasses import replace

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import dynamic_nodes, static_nodes
from rushlight.compiler.codes import are_small_codes, is_zero_within, known_range, levels_of
from rushlight.compiler.decomposition import decomposed
from rushlight.compiler.integer_products import coded_product
from rushlight.compiler.narrow_products import (
    BLOCK_SIZES,
    before_widening,
    block_product,
    can_be_narrow,
    depth_of,
    half_product,
    has_one_weight,
    summed_axes,
)
from rushlight.compiler.passes.multiply_bfloat16 import bfloat16_operands
from rushlight.compiler.stacks import picked_from_stack
from rushlight.core import dtypes
from rushlight.core.graph import Graph, Hints, Node
from rushlight.kernels.language.dots import SMALL_PAIR
from rushlight.kernels.products.panels import Blocks
from rushlight.kernels.target import Target
from rushlight.primitives.quantised import PLAIN_PRODUCTS, Coded, separated


def keep_narrow(graph: Graph, target: Target) -> Graph:
    static, dynamic = static_nodes(graph), dynamic_nodes(graph)

    def rule(original: Node, node: Node) -> Node:
        if node.primitive in PLAIN_PRODUCTS:
            spelled, weights = decomposed(node), separated(original.operands, node.attributes["codings"])[1]
            is_by_weights = (
                original not in static and weights.codes in static and dynamic.isdisjoint(weights.parts)
            )
            return (is_by_weights and _quantised(node, spelled, target, graph.hints)) or spelled
        is_float_matmul = node.primitive is primitives.matmul and node.dtype is dtypes.float32
        is_by_weights = is_float_matmul and (
            can_be_narrow(original, static)
            or (has_one_weight(original) and picked_from_stack(original.operands[1], static) is not None)
        )
        if not is_by_weights or bfloat16_operands(node, target):
            return node
        half = before_widening(node.operands[1], (dtypes.float16, dtypes.bfloat16))
        return half_product(node, node.operands[0], half, None) if half else node

    return graph.rewrite(rule, keep_origins=True)


def _quantised(node: Node, spelled: Node, target: Target, hints: Hints) -> Node | None:
    """Return the product by a narrow kernel, if one takes it. `spelled` is that of the decoded operands."""
    left, right = separated(node.operands, node.attributes["codings"])
    is_matmul = spelled.primitive is primitives.matmul
    if not (
        (has_one_weight(spelled) or not is_matmul)
        and are_small_codes(right.codes)
        and node.dtype in (dtypes.int32, dtypes.float32)
    ):
        return None
    left, right, block_size = _at_full_rank(left), _at_full_rank(right), node.attributes.get("block_size", 0)
    if all(map(_factors_out, (left, right), summed_axes(spelled))):
        least, greatest = known_range(right)
        weights, are_small = replace(right, levels=(least, greatest)), 2 * max(-least, greatest) <= SMALL_PAIR
        if product := coded_product(spelled, left, weights, target, hints, has_small_weights=are_small):
            return product
    return _in_blocks(spelled, right, block_size) if is_matmul and node.dtype is dtypes.float32 else None


def _at_full_rank(coded: Coded) -> Coded:
    return coded.map_parts(
        lambda part: building.reshape(part, (*[1] * (coded.codes.rank - part.rank), *part.shape))
    )


def _factors_out(coded: Coded, axes: tuple[int, ...]) -> bool:
    """Return whether the operand is bytes whose scale and zero point can be taken out of the sums."""
    are_bytes = are_small_codes(coded.codes) and not coded.codes.dtype.storage_only
    is_same = all(part.shape[axis] == 1 for part in coded.parts for axis in axes)
    return are_bytes and is_same and is_zero_within(coded, -128, 255)


def _in_blocks(product: Node, weights: Coded, block_size: int) -> Node | None:
    depth, (least, greatest) = depth_of(product), levels_of(weights)
    if all(part.shape[0] == 1 for part in weights.parts):
        block_size = depth
    size = next((size for size in BLOCK_SIZES if block_size and depth % size == block_size % size == 0), None)
    if size is None:
        return None

    def by_block(part: Node) -> Node:
        """Repeat each row for the kernel's blocks within its own."""
        count, columns = part.shape
        rows = building.reshape(part, (count, 1, columns))
        if count == 1 or size == block_size:
            return rows
        repeated = building.expand(rows, (count, block_size // size, columns))
        return building.narrow(
            building.reshape(repeated, (count * (block_size // size), 1, columns)), 0, 0, depth // size
        )

    blocks = Blocks(4 if greatest - least < 16 else 8, size)
    return block_product(product, product.operands[0], weights.map_parts(by_block), blocks)
