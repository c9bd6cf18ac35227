"""Strings that a model only picks from its own tables, such as class labels, as numbers into one list.

Generated code cannot hold a string, but it can move such a number. The host turns it back at the end.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.core import dtypes
from rushlight.core.devices import CPU
from rushlight.core.dtypes import Array
from rushlight.core.graph import Graph, Node
from rushlight.jit.recordings import Recording
from rushlight.primitives import Family
from rushlight.primitives.sources import new_placeholder
from rushlight.tensors.tensor import wrap

_MOVING = (primitives.concatenate, primitives.copy, primitives.equal, primitives.gather, primitives.where)


class Strings(NamedTuple):
    table: list[str]
    #: The numbers of the graph's outputs that stand for strings.
    outputs: list[int]


def _only_moves_strings(node: Node) -> bool:
    kinds = [dtype for _, dtype in node.results] + [operand.dtype for operand in node.operands]
    is_source = node.primitive is primitives.constant
    return (
        dtypes.string not in kinds
        or is_source
        or node.primitive in _MOVING
        or node.primitive.family is Family.VIEW
    )


def number_strings(recording: Recording) -> Strings:
    """Give the recording numbers in place of its strings, if it does no more than move and compare them."""
    graph, numbers = recording.graph, dict[str, int]()
    if not all(map(_only_moves_strings, graph.walk())):
        return Strings([], [])

    def numbered(array: Array) -> Array:
        found = [numbers.setdefault(text, len(numbers)) for text in array.flat]
        return np.array(found, np.int64).reshape(array.shape)

    weights = {x: new_placeholder((x.shape, dtypes.int64)) for x in graph.weights if x.dtype is dtypes.string}
    recording.weights = [
        wrap(numbered(tensor._data), CPU) if node in weights else tensor
        for node, tensor in zip(graph.weights, recording.weights)
    ]

    def rule(_: Node, node: Node) -> Node:
        node = node.with_operands(weights.get(x, x) for x in node.operands)
        if node.dtype is not dtypes.string:
            return node
        if node.primitive is primitives.constant:
            return building.constant(numbered(node.attributes["value"]))
        return Node(node.primitive, node.operands, node.attributes, node.shape, dtypes.int64, node.origin)

    outputs = [weights.get(x, x) for x in graph.outputs]
    placeholders = [weights.get(x, x) for x in graph.weights]
    with_numbers = Graph(graph.inputs, placeholders, graph.nodes, outputs, graph.guards, graph.hints)
    recording.graph = with_numbers.rewrite(rule)
    return Strings(list(numbers), [n for n, node in enumerate(graph.outputs) if node.dtype is dtypes.string])
