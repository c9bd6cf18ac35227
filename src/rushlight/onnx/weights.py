"""Telling a file's weights from the other numbers that it stores."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rushlight.core import dtypes
from rushlight.core.blocks import float_blocks
from rushlight.core.dtypes import Array
from rushlight.onnx.definitions import GraphDefinition, NodeDefinition

#: Where the layers that nearly every network has take their weights.
_WEIGHT_INPUTS = {
    "Conv": 1,
    "ConvTranspose": 1,
    "Gemm": 1,
    "MatMul": 1,
    "Gather": 0,
    "LSTM": 1,
    "GRU": 1,
    "RNN": 1,
}
#: The least that models subtract from a score to hide it.
_HIDDEN = -1e4


def is_weight(array: Array) -> bool:
    return array.ndim > 0 and dtypes.from_numpy(array.dtype).is_floating_point


def is_mask(array: Array) -> bool:
    """Zeros and one huge negative number, to add to scores; or a triangle of ones, to multiply them by."""
    if array.ndim < 2 or not array.size:
        return False
    return _hides_scores(array) or any(
        _is_triangle(array, side) for side in (np.less_equal, np.greater_equal)
    )


def _hides_scores(array: Array) -> bool:
    hidden = None
    for _, values in float_blocks(array):
        if (others := values[values != 0]).size:
            hidden = others[0] if hidden is None else hidden
            if not hidden <= _HIDDEN or np.any(others != hidden):
                return False
    return hidden is not None


def _is_triangle(array: Array, side: np.ufunc) -> bool:
    rows, columns = array.shape[-2:]
    for start, values in float_blocks(array):
        row, column = np.divmod(np.arange(start, start + values.size), columns)
        if np.any(values != side(column, row % rows)):
            return False
    return min(rows, columns) > 1


def with_constants_as_initializers(graph: GraphDefinition) -> GraphDefinition:
    """Some converters keep every weight in a Constant node. The graph must be flattened.

    In a file that has floating initializers, a Constant is what its author did not train, and stays so.
    """
    if any(map(is_weight, graph.initializers.values())):
        return graph
    nodes = [node for inner in graph.graphs() for node in inner.nodes]
    stored = {node.outputs[0]: node.attributes["value"] for node in nodes if _holds_weight(node)}
    if not any(name in stored for node in nodes for name in _weights_read(node)):
        return graph
    if len([name for inner in graph.graphs() for name in inner.own_names() if name in stored]) > len(stored):
        return graph  # A name is defined twice, which the interpreter reports.
    copies = {name: np.array(array) for name, array in stored.items()}
    return replace(_without_weight_nodes(graph), initializers=graph.initializers | copies)


def _holds_weight(node: NodeDefinition) -> bool:
    is_plain = len(node.outputs) == len(node.attributes) == 1 and not node.inputs
    value = node.attributes.get("value")
    return (
        node.full_operator == "Constant" and is_plain and isinstance(value, np.ndarray) and is_weight(value)
    )


def _weights_read(node: NodeDefinition) -> tuple[str, ...]:
    place = _WEIGHT_INPUTS.get(node.full_operator)
    return () if place is None else node.inputs[place : place + 1]


def _without_weight_nodes(graph: GraphDefinition) -> GraphDefinition:
    def inside(node: NodeDefinition) -> NodeDefinition:
        subgraphs = {name: _without_weight_nodes(inner) for name, inner in node.subgraphs().items()}
        return replace(node, attributes=node.attributes | subgraphs)

    return replace(graph, nodes=tuple(inside(node) for node in graph.nodes if not _holds_weight(node)))
