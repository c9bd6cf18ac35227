"""Multiply by weights that are looked up in a table of 16 levels, while they stay 4-bit codes in memory."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import static_nodes
from rushlight.compiler.narrow_products import BLOCK_SIZES, block_product, can_be_narrow
from rushlight.core import dtypes
from rushlight.core.graph import Graph, Node
from rushlight.kernels.products.panels import Blocks
from rushlight.primitives.quantised import Coded

_BITS = 4


def keep_codebooks(graph: Graph) -> Graph:
    if not any(map(_is_lookup, graph.nodes)):
        return graph
    static = static_nodes(graph)

    def rule(original: Node, node: Node) -> Node:
        is_candidate = node.primitive is primitives.matmul and can_be_narrow(original, static)
        return (is_candidate and _coded_product(node)) or node

    return graph.rewrite(rule, keep_origins=True)


def _is_lookup(node: Node) -> bool:
    if node.primitive is not primitives.gather or node.dtype is not dtypes.float32:
        return False
    table, codes = node.operands[:2]
    return (
        table.primitive is primitives.constant
        and table.shape == (1 << _BITS,)
        and codes.dtype is dtypes.uint8
    )


def _coded_product(node: Node) -> Node | None:
    """Match weights that are `table[codes] * scales`, as (blocks, block size, columns) and then reshaped."""
    x, weights = node.operands
    if (
        weights.primitive is not primitives.reshape
        or weights.operands[0].primitive is not primitives.multiply
    ):
        return None
    levels, scales = weights.operands[0].operands
    if not _is_lookup(levels) or levels.rank != 3 or levels.count != weights.count:
        return None
    (table, codes), (count, block, columns) = levels.operands, levels.shape
    size = next((size for size in BLOCK_SIZES if block % size == 0), None)
    if size is None or scales.shape != (count, 1, columns) or columns != weights.shape[1]:
        return None
    # Looking each code up among the codes keeps the error for one that is past the table.
    every_code = building.constant(np.arange(1 << _BITS, dtype=np.uint8))
    codes = replace(levels, operands=(every_code, codes), dtype=dtypes.uint8)
    repeated = building.expand(scales, (count, block // size, columns))
    scales = building.reshape(repeated, (count * (block // size), 1, columns))
    coded = Coded(building.reshape(codes, weights.shape), None, scales, (0, (1 << _BITS) - 1))
    return block_product(node, x, coded, Blocks(_BITS, size, tuple(table.attributes["value"].tolist())))
