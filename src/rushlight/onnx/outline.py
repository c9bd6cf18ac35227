"""What a model declares, whether or not Rushlight can run its operators."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from rushlight.onnx.definitions import GraphDefinition
from rushlight.onnx.descriptions import ValueDefinition
from rushlight.onnx.inputs import Inputs
from rushlight.onnx.model_files import Source
from rushlight.onnx.reader import read_model


class Outline:
    def __init__(self, source: Source | GraphDefinition) -> None:
        self.graph = source if isinstance(source, GraphDefinition) else read_model(source).graph
        self.outputs = {value.name: value for value in self.graph.outputs}
        inputs = Inputs.of(self.graph)
        names = inputs.size_names()
        #: The inputs that a caller must give. Each dynamic dimension has the name that the plan calls it by.
        self.inputs = {value.name: _with_names(value, names[value.name]) for value in inputs.required}

    def graphs(self) -> Iterator[GraphDefinition]:
        return self.graph.graphs()

    def operator_counts(self) -> Counter[str]:
        return Counter(node.full_operator for graph in self.graphs() for node in graph.nodes)


def _with_names(value: ValueDefinition, names: dict[int, str]) -> ValueDefinition:
    if value.shape is None:
        return value
    return replace(value, shape=tuple(names.get(axis, size) for axis, size in enumerate(value.shape)))
