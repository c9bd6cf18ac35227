"""Strings that a model only picks from its own tables, such as class labels, as numbers into one list.

Generated code cannot hold a string, but it can move such a number. The host looks it up at the end.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.core import dtypes
from rushlight.core.graph import Graph, Node
from rushlight.onnx.descriptions import Labels, Map, Scores
from rushlight.primitives import Family

_ONLY_MOVE_OR_COMPARE = (
    primitives.composition,
    primitives.concatenate,
    primitives.constant,
    primitives.copy,
    primitives.equal,
    primitives.gather,
    primitives.where,
)


def with_fixed_keys(result: Any) -> Any:
    """Return a map whose keys are constants as `Scores`, so that no program need produce them."""
    is_fixed = type(result) is Map and result.keys._literal
    return Scores(tuple(result.keys._data.tolist()), result.values) if is_fixed else result


def touches_strings(node: Node) -> bool:
    return any(dtype is dtypes.string for _, dtype in (*node.results, *(x.layout for x in node.operands)))


def number_labels(graph: Graph) -> tuple[Graph, Labels]:
    """Put numbers in the place of all strings, if they are constants that are only moved and compared."""
    touching = list(filter(touches_strings, graph.nodes))
    read = (*graph.outputs, *(operand for node in touching for operand in node.operands))
    if (
        not touching
        or any(x.primitive is primitives.placeholder and x.dtype is dtypes.string for x in read)
        or not all(
            x.primitive in _ONLY_MOVE_OR_COMPARE or x.primitive.family is Family.VIEW for x in touching
        )
    ):
        return graph, Labels()
    numbers: dict[str, int] = {}

    def rule(_: Node, node: Node) -> Node:
        if node.dtype is not dtypes.string:
            return node
        if node.primitive is not primitives.constant:
            return replace(node, dtype=dtypes.int64)
        found = [numbers.setdefault(text, len(numbers)) for text in node.attributes["value"].flat]
        return building.constant(np.array(found, np.int64).reshape(node.attributes["value"].shape))

    numbered = graph.rewrite(rule)
    outputs = tuple(place for place, node in enumerate(graph.outputs) if node.dtype is dtypes.string)
    return numbered, Labels(tuple(numbers), outputs)
