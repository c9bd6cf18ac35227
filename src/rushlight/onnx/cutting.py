"""The part of a model that computes chosen values."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import replace

from rushlight.core.errors import InputError
from rushlight.onnx.definitions import ModelDefinition
from rushlight.onnx.descriptions import ValueDefinition


def with_outputs(model: ModelDefinition, names: Sequence[str]) -> ModelDefinition:
    """The model must be flattened. Its required inputs all stay, so that it is called as before."""
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"outputs is a list of the names of values, got {names!r}")
    if not names or len(set(names)) < len(names):
        raise InputError(f"outputs must name at least one value, and none twice, got {list(names)}")
    graph, known = model.graph, set(model.graph.own_names())
    for name in names:
        if name not in known:
            raise InputError(f'{model.name} has no value "{name}"{_advice(model, name)}')
    makers = {name: place for place, node in enumerate(graph.nodes) for name in node.outputs if name}
    needed, kept, pending = set(names), set(), list(names)
    while pending:
        if (place := makers.get(pending.pop())) is not None and place not in kept:
            kept.add(place)
            pending.extend(reads := graph.nodes[place].reads())
            needed.update(reads)
    declared = {value.name: value for value in (*graph.inputs, *graph.outputs)}
    part = replace(
        graph,
        inputs=tuple(x for x in graph.inputs if x.name in needed or x.name not in graph.initializers),
        outputs=tuple(declared.get(name, ValueDefinition(name, "undefined", None, None)) for name in names),
        initializers={name: array for name, array in graph.initializers.items() if name in needed},
        nodes=tuple(graph.nodes[place] for place in sorted(kept)),
    )
    return replace(model, graph=part)


def _advice(model: ModelDefinition, name: str) -> str:
    graph = model.graph
    if any(name in inner.own_names() for inner in graph.graphs()):
        return " outside its branches and loops"
    if outputs := [output for node in graph.nodes if node.name == name for output in node.outputs if output]:
        return f": that is a node, which gives {_quoted(outputs)}"
    close = difflib.get_close_matches(name, graph.own_names(), n=5, cutoff=0.5)
    return f": the closest names are {_quoted(close)}" if close else ""


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
