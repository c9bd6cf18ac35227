"""Give each matmul and convolution a dtype that the microkernel has."""

from __future__ import annotations

from rushlight.compiler import building
from rushlight.core import dtypes
from rushlight.core.graph import Graph, Node
from rushlight.kernels.arithmetic import operations
from rushlight.primitives import Family


def widen(graph: Graph) -> Graph:
    if not any(x.dtype.bits < 32 and x.primitive.family is Family.CONTRACTION for x in graph.nodes):
        return graph

    def rule(_: Node, node: Node) -> Node:
        if node.primitive.family is not Family.CONTRACTION or node.dtype.bits >= 32:
            return node
        if node.dtype not in operations.DTYPES:
            return node
        # Integers wrap to the same result whether they are cut short at each step or at the end.
        wide = dtypes.float32 if node.dtype.is_floating_point else dtypes.int32
        operands = tuple(building.cast(operand, wide) for operand in node.operands)
        return building.cast(
            Node(node.primitive, operands, node.attributes, node.shape, wide, node.origin), node.dtype
        )

    return graph.rewrite(rule)
