"""Sequences that a Loop only appends to, and that are then only joined.

A list has a length that is fixed at tracing, so such a Loop would need a program for each count. Instead,
what each step appends is stacked, as a scan output is.
"""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.onnx.definitions import GraphDefinition
from rushlight.tensors.tensor import Tensor


@dataclass(frozen=True, slots=True)
class StackedSequence:
    """A sequence of the tensors in `head`, and then of the rows of `rows`."""

    head: list[Tensor]
    rows: Tensor


def only_joined(graph: GraphDefinition) -> set[str]:
    """Return the names of the sequences that nothing reads but ConcatFromSequence."""
    joins = [node for node in graph.nodes if node.full_operator == "ConcatFromSequence"]
    if not (names := {name for node in joins for name in node.inputs}):
        return names
    others = (node for node in graph.nodes if node.full_operator != "ConcatFromSequence")
    return names.difference((x.name for x in graph.outputs), *(node.reads() for node in others))


def is_only_appended_to(body: GraphDefinition, state: int) -> bool:
    """Return whether a Loop's body gives this state back with tensors added, and reads it in no other way."""
    name, outputs, appends = body.inputs[2 + state].name, [x.name for x in body.outputs], False
    while True:
        readers = [node for node in body.nodes for read in node.reads() if read == name]
        if len(readers) + outputs.count(name) != 1:
            return False
        if not readers:
            return appends and outputs[1 + state] == name
        (node,) = readers
        is_append = node.full_operator == "SequenceInsert" and not any(node.inputs[2:])
        if not (is_append or node.full_operator == "Identity") or node.inputs[0] != name or not node.outputs:
            return False
        name, appends = node.outputs[0], appends or is_append
