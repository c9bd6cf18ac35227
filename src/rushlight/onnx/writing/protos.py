"""From values to a `ModelProto` whose initializers have no data yet."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rushlight.core.dtypes import Array
from rushlight.core.errors import UnsupportedError
from rushlight.core.expressions import Index, symbols_of
from rushlight.onnx.writing.builder import Builder
from rushlight.onnx.writing.values import Operation, Subgraph, Value, element_type, needed_by


def make_model(
    build: Builder, name: str, inputs: Mapping[str, Value], outputs: Mapping[str, Value]
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The model, and its initializers by name."""
    for value in outputs.values():
        if value.refusal:
            raise UnsupportedError(f"cannot export to ONNX: {value.refusal}")
    versions = {"": build.opset, **build.domains}
    writer = _Writer(versions, inputs, outputs)
    needed = needed_by(outputs.values())
    # Those that have names of their own choose first.
    stored = sorted((x for x in needed if x.array is not None), key=lambda value: value.name is None)
    arrays = {writer.name_of(value): value.array for value in stored if value.array is not None}
    graph = writer.graph(name, Subgraph(list(inputs.values()), list(outputs.values()), 0), list(outputs))
    opsets = [helper.make_opsetid(*each) for each in versions.items()]
    version = format_version(opsets)
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=version, producer_name="rushlight"
    ), arrays


def format_version(opsets: Sequence[onnx.OperatorSetIdProto]) -> int:
    """The oldest that has the opsets, which most runtimes read. Before 4, every weight had to be an input."""
    return max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), 4)


def attribute_type(domain: str, operator: str, opset: int, name: str, value: Any) -> Any:
    """The type of an empty list, which does not show it. None for any other attribute."""
    if not isinstance(value, tuple | list) or value:
        return None
    if not onnx.defs.has(operator, opset, domain):
        return onnx.AttributeProto.INTS
    schema: Any = onnx.defs.get_schema(operator, opset, domain)
    return schema.attributes[name].type.value


def dimension(size: Index) -> int | str:
    if isinstance(size, int):
        return size
    return next((symbol.name for symbol in symbols_of(size) if symbol.expression == size), str(size))


class _Writer:
    def __init__(
        self, opsets: Mapping[str, int], inputs: Mapping[str, Value], outputs: Mapping[str, Value]
    ) -> None:
        self._opsets = opsets
        self._names = {value: name for name, value in outputs.items() if value.source}
        self._names |= {value: name for name, value in inputs.items()}
        self._taken = {*inputs, *outputs}
        self._node_names: set[str] = set()
        self._counts = collections.Counter[str]()

    def _unique(self, wanted: str, taken: set[str]) -> str:
        name = wanted
        while name in taken:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        taken.add(name)
        return name

    def name_of(self, value: Value | None) -> str:
        if value is None:
            return ""
        if (value := value.outermost) not in self._names:
            kind = value.source.operator.lower() if value.source else "state" if value.depth else "constant"
            self._names[value] = self._unique(value.name or kind, self._taken)
        return self._names[value]

    def graph(self, name: str, graph: Subgraph, output_names: Sequence[str] = ()) -> onnx.GraphProto:
        operations = {value.source for value in needed_by(graph.outputs, graph.depth) if value.source}
        own = sorted((each for each in operations if each.depth == graph.depth), key=lambda each: each.order)
        nodes = [self._node(operation) for operation in own]
        # An output needs a node of its own in this graph, and one name cannot be two outputs.
        output_names = output_names or [self._unique("result", self._taken) for _ in graph.outputs]
        for output_name, value in zip(output_names, graph.outputs):
            if self.name_of(value) != output_name:
                label = self._unique("Identity", self._node_names)
                nodes.append(helper.make_node("Identity", [self.name_of(value)], [output_name], label))
        inputs = [_information(self.name_of(value), value) for value in graph.inputs]
        return helper.make_graph(nodes, name, inputs, list(map(_information, output_names, graph.outputs)))

    def _node(self, operation: Operation) -> onnx.NodeProto:
        node = helper.make_node(
            operation.operator,
            [self.name_of(value) for value in operation.inputs],
            [self.name_of(value) for value in operation.results],
            self._unique(operation.name or operation.operator, self._node_names),
            domain=operation.domain or None,
        )
        for name, value in operation.attributes.items():
            kind = attribute_type(
                operation.domain, operation.operator, self._opsets[operation.domain], name, value
            )
            node.attribute.append(helper.make_attribute(name, self._attribute(name, value), attr_type=kind))
        return node

    def _attribute(self, name: str, value: Any) -> Any:
        if isinstance(value, Subgraph):
            return self.graph(name, value)
        if isinstance(value, np.ndarray):
            return numpy_helper.from_array(value)
        if isinstance(value, tuple | list):
            return [self._attribute(name, item) for item in value]
        return value.encode(errors="surrogateescape") if isinstance(value, str) else value


def _information(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = None if value.shape is None else [dimension(size) for size in value.shape]
    return helper.make_tensor_value_info(name, element_type(value.dtype), shape)
