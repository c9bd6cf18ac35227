"""Choose a packed form for each matmul and convolution."""

from __future__ import annotations

from rushlight import primitives
from rushlight.compiler.analysis import compared_nodes, exact_nodes, static_in_stage
from rushlight.compiler.packed import (
    narrow_convolution,
    narrow_matmul,
)
from rushlight.compiler.packing.convolutions import packed_convolution, tiled
from rushlight.compiler.packing.matmuls import (
    Stage,
    by_picked_matrix,
    inputs_used_once,
    over_rows,
    packed_matmul,
    sum_of_products,
)
from rushlight.compiler.stacks import picked_from_stack
from rushlight.core.expressions import product
from rushlight.core.graph import Graph, Node
from rushlight.kernels.target import Target


def pack(graph: Graph, target: Target, is_in_loop: bool) -> Graph:
    static, exact = static_in_stage(graph), exact_nodes(graph) | compared_nodes(graph)
    stage = Stage(graph.hints, set() if is_in_loop else inputs_used_once(graph))

    def rule(original: Node, node: Node) -> Node:
        is_matmul = node.primitive in (primitives.matmul, narrow_matmul)
        if (
            is_matmul
            and node.operands[1].rank == 2
            and (picked := picked_from_stack(node.operands[1], static))
        ):
            return by_picked_matrix(packed_matmul(node, target, stage), *picked)
        if node.primitive is primitives.matmul and original not in static:
            # Packing what changes with each call takes longer than multiplying it by one vector.
            is_by_vector = (
                1 in (product(node.shape[:-1]), node.shape[-1]) and original.operands[1] not in static
            )
            if is_by_vector:
                return sum_of_products(node)
            is_by_activations = original.operands[1] not in static and not is_in_loop
            return (is_by_activations and over_rows(node, target, stage)) or packed_matmul(
                node, target, stage
            )
        if node.primitive is narrow_matmul:
            return packed_matmul(node, target, stage)
        if node.primitive in (primitives.convolution, narrow_convolution) and original not in static:
            may_transform = original.operands[1] in static and original not in exact
            return tiled(node, target, may_transform=may_transform) or packed_convolution(node, target, stage)
        return node

    return graph.rewrite(rule, keep_origins=True)
