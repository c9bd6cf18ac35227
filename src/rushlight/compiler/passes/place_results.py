"""Store a tensor straight into a result's memory, where the result is only a view of it in the same order."""

from __future__ import annotations

from rushlight import primitives
from rushlight.compiler.analysis import is_view
from rushlight.compiler.passes.layout import Layout
from rushlight.core.graph import Graph, Node
from rushlight.primitives import Family

_REORDERINGS = (primitives.reshape, primitives.permute)


def place_results(graph: Graph, layout: Layout, result_count: int) -> Graph:
    """Drop the copies that change nothing in memory. Outputs after the results are new values of inputs."""
    outputs, users = list(graph.outputs), graph.users()
    taken = set(outputs)
    for place, output in enumerate(outputs[:result_count]):
        if output.primitive is not primitives.copy or users[output]:
            continue
        base: Node = output.operands[0]
        while base.primitive in _REORDERINGS:
            base = base.operands[0]
        is_computed = not is_view(base) and base.primitive.family is not Family.SOURCE
        if (
            is_computed
            and base.primitive is not primitives.pad
            and base not in taken
            and layout.is_dense(output.operands[0])
        ):
            outputs[place] = base
            taken.add(base)
    return graph.with_outputs(outputs)
