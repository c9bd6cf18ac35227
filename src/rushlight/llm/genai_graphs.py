"""Edits to a GenAI decoder's graph that let it serve generation. None changes what a token's logits are."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rushlight.core.dtypes import Array
from rushlight.core.errors import UnsupportedError
from rushlight.onnx.definitions import GraphDefinition, NodeDefinition
from rushlight.onnx.repacking import input_at

ATTENTION = "com.microsoft.GroupQueryAttention"
#: The inputs that `with_kept_rows` adds: the first position that gets logits, and the end.
KEPT = "rushlight/first_kept", "rushlight/length"
_AXES = "rushlight/sequence_axis"
_HEADS = ("MatMul", "com.microsoft.MatMulNBits")
_ELEMENTWISE = ("Add", "Cast", "Div", "Identity", "Mul", "Tanh", "Where")


class LongRotary(NamedTuple):
    """LongRoPE's two tables as one, the short first."""

    #: A longer sequence than this takes the long table.
    short_context: int
    short_rows: int


def _makers(graph: GraphDefinition) -> dict[str, NodeDefinition]:
    return {name: node for node in graph.nodes for name in node.outputs}


def _constant(graph: GraphDefinition, makers: Mapping[str, NodeDefinition], name: str) -> Array | None:
    node = makers.get(name)
    value = node.attributes.get("value") if node and node.full_operator == "Constant" else None
    return value if isinstance(value, np.ndarray) else graph.initializers.get(name)


def with_kept_rows(graph: GraphDefinition, logits: str) -> GraphDefinition:
    """Slice the positions that need logits out of the head's input, in place of the file's own slice."""
    makers = _makers(graph)
    head = makers.get(logits)
    for _ in graph.nodes:  # A damaged graph may have a cycle.
        if head is None or head.full_operator not in _ELEMENTWISE:
            break
        varying = [name for name in head.inputs if _constant(graph, makers, name) is None]
        head = makers.get(varying[0]) if len(varying) == 1 else None
    if head is None or head.full_operator not in _HEADS:
        raise UnsupportedError(
            f'the output "{logits}" does not come from a product with the last hidden states'
        )
    hidden = input_at(head, 0)
    outer = makers.get(hidden)
    inner = outer and makers.get(input_at(outer, 0))
    if outer and inner and (outer.full_operator, inner.full_operator) == ("Unsqueeze", "Gather"):
        hidden = input_at(inner, 0)  # The builder's `prune_lm_head`.
    rows = NodeDefinition("kept rows", "", "Slice", (hidden, *KEPT, _AXES), ("rushlight/kept",), {})
    new_head = replace(head, inputs=(*rows.outputs, *head.inputs[1:]))
    return replace(
        graph,
        nodes=(*(new_head if node is head else node for node in graph.nodes), rows),
        initializers=graph.initializers | {_AXES: np.array([1])},
    )


def with_joined_rotary_tables(graph: GraphDefinition) -> tuple[GraphDefinition, LongRotary | None]:
    """Replace the If that picks LongRoPE's tables by the longest row, so that each token can pick its own."""
    makers = _makers(graph)
    tables = {(input_at(x, 7), input_at(x, 8)) for x in graph.nodes if x.full_operator == ATTENTION}
    choices = [node for node in graph.nodes if node.full_operator == "If"]
    if not choices:
        return graph, None
    choice, condition = choices[0], makers.get(input_at(choices[0], 0))
    is_greater = condition is not None and condition.full_operator == "Greater"
    limit = _constant(graph, makers, input_at(condition, 1)) if condition and is_greater else None
    sides = [choice.attributes[name] for name in ("else_branch", "then_branch")]
    found = [_constant(side, _makers(side), value.name) for side in sides for value in side.outputs]
    parts = [part for part in found if part is not None and part.ndim == 2]
    readers = {node.full_operator for node in graph.nodes if set(node.reads()) & set(choice.outputs)}
    if (
        (len(choices), len(found), len(parts), tables, readers) != (1, 4, 4, {choice.outputs}, {ATTENTION})
        or limit is None
        or limit.size != 1
        or len({(len(parts[0]), part.shape[1], part.dtype) for part in parts}) > 1
        or parts[0].shape != parts[1].shape
        or limit.item() > len(parts[0])
    ):
        raise UnsupportedError(f'the If node "{choice.name}" is not a choice between two rotary tables')
    joined = {name: np.concatenate(parts[place::2]) for place, name in enumerate(choice.outputs)}
    nodes = tuple(node for node in graph.nodes if node is not choice)
    graph = replace(graph, nodes=nodes, initializers=graph.initializers | joined)
    return graph, LongRotary(int(limit.item()), len(parts[0]))
