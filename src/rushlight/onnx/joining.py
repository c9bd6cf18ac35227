"""Joining nodes that are more accurate as the one operator whose body they spell."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from rushlight.onnx.definitions import NodeDefinition

# Where each of the two first takes its axes as an input.
_SUM_AXES_INPUT, _LOG_SUM_AXES_INPUT = 13, 18


def with_log_sums(
    nodes: Sequence[NodeDefinition], outputs: Collection[str], opsets: Mapping[str, int]
) -> list[NodeDefinition]:
    """A ReduceSum that only a Log reads becomes ReduceLogSum, which does not round the sum to 16 bits.

    Such a sum overflows at 65,504, and near 1 it has lost the digits that its logarithm consists of.
    """
    reads = Counter([*outputs, *(name for node in nodes for name in node.reads())])
    sums = {
        node.outputs: node
        for node in nodes
        if node.full_operator == "ReduceSum" and [reads[name] for name in node.outputs] == [1]
    }
    joined: dict[int, NodeDefinition | None] = {}
    for log in nodes:
        if log.full_operator == "Log" and not log.attributes and (total := sums.get(log.inputs)):
            opset = total.opset or opsets[""]
            opset = max(opset, _LOG_SUM_AXES_INPUT) if opset >= _SUM_AXES_INPUT else opset
            joined[id(total)] = replace(total, operator="ReduceLogSum", outputs=log.outputs, opset=opset)
            joined[id(log)] = None
    return [kept for node in nodes if (kept := joined.get(id(node), node))]
