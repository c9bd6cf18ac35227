"""Turn each write through views into one scatter, which touches only the elements that change.

A trace spells `cache[0].T[5] = x` from the inside out: it updates each view, and puts that back into the
view before it.
"""

from __future__ import annotations

from dataclasses import replace

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.updates import REARRANGING, Steps, has_indices, source_of, viewed_through
from rushlight.core.graph import Graph, Node

# Each can double the size of an index expression.
_MOST_REARRANGEMENTS = 6


def merge_updates(graph: Graph) -> Graph:
    if not any(node.primitive in (primitives.scatter, primitives.update_slice) for node in graph.nodes):
        return graph
    merger = _Merger()
    graph = graph.rewrite(merger.rule)
    return graph.with_outputs([merger.current(output) for output in graph.outputs])


class _Merger:
    def __init__(self) -> None:
        #: For a scatter into a slice that has been put back, the same slice of the updated whole.
        self._merged: dict[Node, Node] = {}

    def current(self, node: Node) -> Node:
        """Return the node, read from the updated whole if it is a view of a merged scatter."""
        source, steps = source_of(node)
        if source not in self._merged:
            return node
        while source in self._merged:
            source, outer = source_of(self._merged[source])
            steps = outer + steps
        return viewed_through(source, steps)

    def rule(self, _: Node, node: Node) -> Node:
        if self._merged:
            node = node.with_operands(map(self.current, node.operands))
        if node.primitive in REARRANGING and source_of(node, REARRANGING)[0].primitive is primitives.scatter:
            # Made anew, it cancels the view that it undoes.
            if node.primitive is primitives.reshape:
                return building.reshape(node.operands[0], node.shape)
            return building.permute(node.operands[0], node.attributes["axes"])
        if node.primitive is primitives.scatter:
            return _into_source(node, node.operands[0], ())
        if node.primitive is not primitives.update_slice:
            return node
        whole, part = node.operands
        step: Steps = ((primitives.slice, {**node.attributes, "shape": part.shape}),)
        source, steps = source_of(whole)
        if part.primitive is primitives.scatter and source_of(part.operands[0]) == (source, steps + step):
            result = _into_source(part, whole, step)
            self._merged[part] = viewed_through(result, step)
            return result
        attributes = {"axis": 0, "wrap": False, "combine": None}
        return _into_source(replace(node, primitive=primitives.scatter, attributes=attributes), whole, step)


def _into_source(scatter: Node, whole: Node, steps: Steps) -> Node:
    """Return `whole` after the scatter is made into its view by `steps`, in the memory under any reshapes."""
    source, outer = source_of(whole, REARRANGING)
    # A broadcast has no memory to write to.
    if source.primitive is primitives.expand or len(outer) > _MOST_REARRANGEMENTS:
        source, outer = whole, ()
    attributes = {**scatter.attributes, "through": outer + steps + scatter.attributes.get("through", ())}
    result = replace(
        scatter, operands=(source, *scatter.operands[1:]), attributes=attributes, shape=source.shape
    )
    # Python ends `x[a:b] += y` by assigning the same part again.
    is_repeat = (
        source.primitive is primitives.scatter
        and not has_indices(result)
        and (source.operands[1:], source.attributes) == (result.operands[1:], attributes)
    )
    return viewed_through(source if is_repeat else result, outer)
