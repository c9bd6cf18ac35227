"""A model's layers, the precisions that each can take, and an estimate of the time that each would save."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from rushlight import primitives
from rushlight.compiler.analysis import exact_nodes, static_nodes
from rushlight.compiler.building import typical
from rushlight.compiler.integer_products import can_be_integer, is_depthwise
from rushlight.compiler.layers import Layers
from rushlight.compiler.narrow_products import depth_of, summed_axes
from rushlight.compiler.passes.lower_precision import lower_precision
from rushlight.compiler.passes.simplify import simplify
from rushlight.compiler.passes.transpose_products import transpose_products
from rushlight.compiler.passes.use_static_scales import use_static_scales
from rushlight.compiler.tiling import integer_winograd_tiles, winograd_tiles
from rushlight.core.dtypes import float32
from rushlight.core.expressions import Index, substitute
from rushlight.core.graph import Graph, Node
from rushlight.core.precision import LayerPrecision, PrecisionPlan
from rushlight.kernels.language.dots import SMALL_BYTES, WORDS, bfloat16_dot, integer_dot
from rushlight.kernels.target import Target
from rushlight.tuning.trials import Traced

FLOAT32 = LayerPrecision("float32")

# Times count float32 multiply-adds. These are for reading a byte of weights, and for rounding one input.
_BYTE_COST = 2
_STATIC_ROUNDING, _DYNAMIC_ROUNDING = 2, 16
# The share of a direct sum's time that Winograd's method takes, and that of scales for groups of the depth.
_WINOGRAD_SHARE, _DYNAMIC_SHARE = 0.45, 1.15

#: For each layer, the time that each of its narrow precisions would save.
Savings = dict[str, dict[LayerPrecision, float]]


def simplified(traced: Traced) -> Traced:
    """Return the graph with its products as the passes for precision will find them."""
    return replace(traced, graph=transpose_products(simplify(traced.graph)))


def layer_products(graph: Graph, names: Mapping[Node, str]) -> dict[Node, str]:
    """Return the float32 products by named weights, with their layers' names.

    A depthwise convolution is left out: it is as quick in float32, and bears rounding worst.
    """
    static, exact = static_nodes(graph), exact_nodes(graph)
    layers = Layers("float32", {node: name for node, name in names.items() if node.dtype is float32})
    products = (x for x in graph.nodes if can_be_integer(x, static) and x.dtype is float32 and x not in exact)
    return {x: name for x in products if not is_depthwise(x) and (name := layers.name_of(x)) is not None}


def has_inner_products(graph: Graph) -> bool:
    """Return whether some product lies in a branch or a loop."""
    inner = (x for node in graph.nodes for region in node.regions for x in region.walk())
    return any(x.primitive in (primitives.matmul, primitives.convolution) for x in inner)


def savings_of(
    graphs: Iterable[Traced], ranges: Mapping[str, tuple[float, float]], target: Target
) -> Savings:
    """Return the precisions that the compiler would apply and that would pay, in the order of the layers."""
    savings: Savings = defaultdict(lambda: defaultdict(float))
    for traced in graphs:
        graph, names = traced.graph, traced.names
        products = layer_products(graph, names)
        for choices in (
            dict.fromkeys(products.values(), LayerPrecision("bfloat16")),
            dict.fromkeys(products.values(), LayerPrecision("int8")),
            {name: LayerPrecision("int8", ends) for name, ends in ranges.items()},
        ):
            layers = Layers(PrecisionPlan(choices), names)
            is_static = any(choice.input_range for choice in choices.values())
            lowered = (use_static_scales if is_static else lower_precision)(graph, target, layers)
            left = set(layer_products(lowered, names).values())
            for product, name in products.items():
                own = savings[name]
                if name in choices and name not in left:
                    times = (_time(product, choice, graph, target) for choice in (FLOAT32, choices[name]))
                    own[choices[name]] += next(times) - next(times)
    return {name: {x: saving for x, saving in own.items() if saving > 0} for name, own in savings.items()}


def _time(product: Node, choice: LayerPrecision, graph: Graph, target: Target) -> float:
    def at_hints(size: Index) -> int:
        return typical(substitute(size, graph.hints))

    def total(arithmetic: float, weight_bytes: int) -> float:
        """Weights are fetched while others are multiplied, so the longer of the two counts most."""
        return math.hypot(arithmetic, _BYTE_COST * weight_bytes * weights)

    inputs, weights = (at_hints(operand.count) for operand in product.operands)
    work = at_hints(product.count) * depth_of(product)
    if choice.precision == "float32":
        is_plain = product.primitive is primitives.matmul or product.attributes["groups"] > 1
        share = 1 if is_plain or not winograd_tiles(product, target) else _WINOGRAD_SHARE
        return total(work * share, 4)
    if choice.precision == "bfloat16":
        return total(work * (0.5 if bfloat16_dot(target) else 1.05), 2)
    dot = integer_dot(target, has_small_weights=True)
    channels = typical(product.operands[1].shape[summed_axes(product)[1][0]])
    share = (1 + -channels % dot.group / max(channels, 1)) / {WORDS: 1.3, SMALL_BYTES: 1.9}.get(dot, 3.5)
    if choice.input_range:
        is_transformed = product.primitive is primitives.convolution and integer_winograd_tiles(
            product, target, dot, 127, graph.hints
        )
        share *= _WINOGRAD_SHARE if is_transformed else 1
        return total(work * share, 1) + _STATIC_ROUNDING * inputs
    return total(work * share * _DYNAMIC_SHARE, 1) + _DYNAMIC_ROUNDING * inputs
