"""Split each block product into the rounding of its activations, which siblings share, and the product."""

from __future__ import annotations

from rushlight import primitives
from rushlight.compiler.packed import block_product, round_blocks
from rushlight.core.dtypes import int32
from rushlight.core.graph import Graph, Node
from rushlight.kernels.blocks.engine import BlockEngine
from rushlight.kernels.target import Target


def fits_block_kernel(node: Node) -> bool:
    return all(isinstance(size, int) and size > 0 for size in node.operands[1].shape)


def round_activations(graph: Graph, target: Target) -> Graph:
    if not graph.has(primitives.block_matmul):
        return graph

    def rule(_: Node, node: Node) -> Node:
        if node.primitive is not primitives.block_matmul:
            return node
        (x, panels), engine = node.operands, BlockEngine.choose(target, node.attributes["format"])
        rounding = engine.rounding
        shape = (*x.shape[:-1], x.shape[-1] // rounding.group * rounding.record_words)
        records = Node(round_blocks, (x,), {"rounding": rounding}, shape, int32, node.origin)
        return Node(block_product, (records, panels), {"engine": engine}, node.shape, node.dtype, node.origin)

    return graph.rewrite(rule, keep_origins=True)
