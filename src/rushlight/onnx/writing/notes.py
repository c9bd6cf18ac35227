"""What export wants to know of a traced graph beyond its operations: names, and loaded models' own nodes.

A note is a node that reads the tensors it is about. So it follows them into regions and through rewrites.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rushlight.core import dtypes
from rushlight.core.graph import Graph, Node
from rushlight.onnx.definitions import NodeDefinition
from rushlight.primitives import Family, Primitive

#: With the attribute "name", it names its operand. With "definition", "opset" and "given", its operands are
#: the inputs that a loaded model's node was given, and then that node's results.
note = Primitive(
    "note", Family.OTHER, lambda *_, **__: ((), dtypes.bool), lambda *_, **__: np.True_, has_effect=True
)


@dataclass(eq=False)
class Original:
    """A node of a loaded model, with the traced nodes that it read and made."""

    node: NodeDefinition
    opset: int
    inputs: list[Node | None]
    results: list[Node]


def _notes(graph: Graph, attribute: str) -> list[Node]:
    return [node for node in graph.nodes if node.primitive is note and attribute in node.attributes]


def names_in(graph: Graph) -> list[tuple[Node, str]]:
    return [(node.operands[0], node.attributes["name"]) for node in _notes(graph, "name")]


def originals_in(graph: Graph) -> list[Original]:
    found = []
    for node in _notes(graph, "definition"):
        attributes, operands = node.attributes, iter(node.operands)
        inputs = [next(operands) if is_given else None for is_given in attributes["given"]]
        found.append(Original(attributes["definition"], attributes["opset"], inputs, list(operands)))
    return found
