"""The order in which a graph's nodes can run. Files should be sorted, but tools that edit them forget."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable

from rushlight.core.errors import ModelError
from rushlight.onnx.definitions import GraphDefinition, NodeDefinition


def in_order(graph: GraphDefinition, given: Iterable[str], model_name: str) -> list[NodeDefinition]:
    """Each node after those whose outputs it reads, and otherwise where the file has it."""

    def fault(message: str, node: NodeDefinition) -> ModelError:
        error = ModelError(message)
        error.locate(f'node "{node.name or node.operator}" of {model_name}')
        return error

    known, computed = set(given), set[str]()
    for node in graph.nodes:
        for name in filter(None, node.outputs):
            if name in known or name in computed:
                raise fault(f'"{name}" is defined twice', node)
            computed.add(name)
    awaited = [dict.fromkeys(name for name in node.reads() if name not in known) for node in graph.nodes]
    readers = defaultdict(list)
    for place, names in enumerate(awaited):
        for name in names:
            if name not in computed:
                raise fault(f'"{name}" is read, but nothing defines it', graph.nodes[place])
            readers[name].append(place)
    for value in graph.outputs:
        if not value.name or not (value.name in known or value.name in computed):
            raise ModelError(f'"{value.name}" is an output of {model_name}, but nothing defines it')

    ready, ordered = [place for place, names in enumerate(awaited) if not names], []
    while ready:
        ordered.append(graph.nodes[heapq.heappop(ready)])
        for name in ordered[-1].outputs:
            for place in readers[name]:
                del awaited[place][name]
                if not awaited[place]:
                    heapq.heappush(ready, place)
    for node, names in zip(graph.nodes, awaited):
        if names:
            raise fault(f'"{next(iter(names))}" cannot be computed: the nodes form a cycle', node)
    return ordered
