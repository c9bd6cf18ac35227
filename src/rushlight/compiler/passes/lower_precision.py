"""`precision="bfloat16"` and `"int8"`: choose which float32 products by weights are rounded, and to what."""

from __future__ import annotations

from dataclasses import replace

from rushlight import primitives
from rushlight.compiler.analysis import compared_nodes, exact_nodes, static_nodes
from rushlight.compiler.building import cast, typical
from rushlight.compiler.fragile_products import filter_banks, first_residual_branch
from rushlight.compiler.layers import Layers
from rushlight.compiler.narrow_products import can_be_narrow, half_product, summed_axes
from rushlight.compiler.packed import int8_convolution, int8_matmul
from rushlight.compiler.tiling import winograd_tiles
from rushlight.core.dtypes import bfloat16, float32
from rushlight.core.graph import Graph, Node
from rushlight.kernels.language.dots import bfloat16_dot
from rushlight.kernels.target import Target

# With fewer channels, as in an image's first layer, rounding costs much and saves nothing.
_LEAST_CHANNELS = {"bfloat16": 16, "int8": 32}
# Rounding an input to int8 takes as long as about half as many of its float32 products do.
_LEAST_USES = 32


def lower_precision(graph: Graph, target: Target, layers: Layers) -> Graph:
    if layers.precision == "float32":
        return graph
    static, exact = static_nodes(graph), exact_nodes(graph)
    products = [node for node in graph.nodes if can_be_narrow(node, static) and node.dtype is float32]
    # A convolution's rounding depends on other places, so equal windows need not give equal results.
    compared = {node for node in compared_nodes(graph) if node.primitive is primitives.convolution}
    chosen = {node: layers.precision_of(node).precision for node in products if node not in exact}
    # A plan has measured what these only guess.
    if layers.precision == "int8":
        chosen |= dict.fromkeys(first_residual_branch(graph, products), "float32")
    if isinstance(layers.precision, str):
        chosen |= dict.fromkeys(filter_banks(graph), "float32")

    def rule(original: Node, node: Node) -> Node:
        precision = chosen.get(original, "float32")
        if precision == "float32":
            return node
        x, weight = node.operands
        channels = typical(weight.shape[summed_axes(node)[1][0]])
        if channels < _LEAST_CHANNELS[precision]:
            return node
        if precision == "int8":
            if original in compared or typical(weight.count) < _LEAST_USES * channels:
                return node
            primitive = int8_matmul if node.primitive is primitives.matmul else int8_convolution
            return replace(node, primitive=primitive)
        speed = 2 if bfloat16_dot(target) else 1
        if node.primitive is primitives.convolution and winograd_tiles(node, target, direct_speed=speed):
            return node  # That saves more than bfloat16 would, but cannot bear its rounding.
        return half_product(node, x, cast(weight, bfloat16), bfloat16_dot(target))

    return graph.rewrite(rule, keep_origins=True)
