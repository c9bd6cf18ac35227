"""Give each tap of a convolution with very few filters a column of its own.

A last layer that makes a waveform, a mask or three colours would leave most of a vector's lanes idle. As a
pointwise convolution with a filter for each tap it fills them. Each output is then a sum of shifted parts.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import static_nodes
from rushlight.compiler.building import typical
from rushlight.core.dtypes import float32
from rushlight.core.expressions import Index, product
from rushlight.core.graph import Graph, Node
from rushlight.kernels.target import Target

# This bounds the code of the sum, and the size of the parts.
_MOST_COLUMNS = 32
# In vector multiply-adds: storing, loading and adding one part.
_PART_COST = 4
_LEAST_GAIN = 1.5


def spread_taps(graph: Graph, target: Target) -> Graph:
    if not any(_pays(node, target) for node in graph.nodes):
        return graph
    static = static_nodes(graph)

    def rule(original: Node, node: Node) -> Node:
        has_fixed_filters = _pays(node, target) and original.operands[1] in static
        return _spread(node) if has_fixed_filters and original not in static else node

    return graph.rewrite(rule, keep_origins=True)


def _pays(node: Node, target: Target) -> bool:
    if node.primitive is not primitives.convolution or node.dtype is not float32 or node.operands[1].symbols:
        return False
    filters, channels, *window = map(typical, node.operands[1].shape)
    taps, lanes = math.prod(window), target.lanes(float32)
    if node.attributes["groups"] != 1 or set(node.attributes["strides"]) != {1}:
        return False
    direct = typical(product(node.shape[2:])) * taps * channels * -(-filters // lanes)
    spread = typical(product(_padded_extents(node))) * (
        channels * -(-taps * filters // lanes) + taps * _PART_COST
    )
    return 0 < taps * filters <= _MOST_COLUMNS and 0 < spread * _LEAST_GAIN <= direct


def _padded_extents(node: Node) -> list[Index]:
    sides = zip(node.attributes["before"], node.operands[0].shape[2:], node.attributes["after"])
    return [before + size + after for before, size, after in sides]


def _spread(node: Node) -> Node:
    (x, weight), rank = node.operands, node.rank - 2
    filters, channels, *window = map(typical, weight.shape)
    columns = math.prod(window) * filters
    by_tap = building.permute(weight, (*range(2, node.rank), 0, 1))
    operands = [x, building.reshape(by_tap, (columns, channels, *[1] * rank))]
    shape, attributes = (node.shape[0], columns, *_padded_extents(node)), {"dilations": (1,) * rank}
    parts = building.derive(node.primitive, operands, shape, **node.attributes | attributes)
    parts.origin = node.origin

    def part(number: int, tap: tuple[int, ...]) -> Node:
        starts = (
            0,
            number * filters,
            *(place * step for place, step in zip(tap, node.attributes["dilations"])),
        )
        return building.derive(
            primitives.slice, [parts], node.shape, starts=starts, shape=node.shape, steps=(1,) * node.rank
        )

    shifted = (part(number, tap) for number, tap in enumerate(np.ndindex(*window)))
    return functools.reduce(functools.partial(building.elementwise, primitives.add), shifted)
