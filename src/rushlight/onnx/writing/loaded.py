"""A loaded model's own graph, written back with the weights that it has now."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rushlight.core import gpu
from rushlight.core.dtypes import Array
from rushlight.core.errors import UnsupportedError
from rushlight.onnx.definitions import GraphDefinition, ModelDefinition, NodeDefinition
from rushlight.onnx.descriptions import ValueDefinition
from rushlight.onnx.module import OnnxModule
from rushlight.onnx.ordering import in_order
from rushlight.onnx.registry import NEWEST_OPSETS
from rushlight.onnx.writing.protos import attribute_type, format_version


def own_model(module: OnnxModule) -> tuple[onnx.ModelProto, dict[str, Array]]:
    definition = module._definition
    tensors = {**module._literals, **module._buffers, **module._parameters}
    arrays = {name: gpu.download(tensor._data) for name, tensor in tensors.items() if tensor is not None}
    versions = _opsets(definition)
    opsets = [helper.make_opsetid(*each) for each in versions.items()]
    graph = _graph(definition.graph, "main", list(arrays), versions)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=format_version(opsets))
    model.producer_name = definition.metadata.producer_name
    model.producer_version = definition.metadata.producer_version
    return model, arrays


def copy_metadata(module: OnnxModule, model: onnx.ModelProto) -> None:
    metadata = module._definition.metadata
    model.graph.name = metadata.graph_name or model.graph.name
    model.graph.doc_string, model.doc_string = metadata.graph_description, metadata.description
    model.domain, model.model_version = metadata.domain, metadata.version
    added = {entry.key: entry.value for entry in model.metadata_props}
    helper.set_model_props(model, metadata.custom_metadata_map | added)


def _opsets(model: ModelDefinition) -> dict[str, int]:
    """Functions are written inline, so their operators must mean the same in the model's opsets."""
    versions = dict(model.opsets)
    for node in (node for graph in model.graph.graphs() for node in graph.nodes if node.opset):
        assert node.opset is not None
        both = {node.opset, versions.setdefault(node.domain, node.opset)}
        if len(both) > 1 and len({_introduced(node, version) for version in both}) > 1:
            raise UnsupportedError(
                f"{model.name} uses {node.full_operator} at opsets {sorted(both)}: "
                "give example inputs and an opset_version, so that it is traced"
            )
    domains = {node.domain for graph in model.graph.graphs() for node in graph.nodes}
    return versions | {domain: NEWEST_OPSETS[domain] for domain in sorted(domains - versions.keys())}


def _introduced(node: NodeDefinition, opset: int) -> int | None:
    if not onnx.defs.has(node.operator, opset, node.domain):
        return None
    return onnx.defs.get_schema(node.operator, opset, node.domain).since_version


def _graph(graph: GraphDefinition, name: str, outer: list[str], opsets: dict[str, int]) -> onnx.GraphProto:
    given = [*outer, *graph.initializers, *(value.name for value in graph.inputs)]
    return helper.make_graph(
        [_node(node, opsets) for node in in_order(graph, given, name)],
        name,
        [helper.make_value_info(value.name, _type(value)) for value in graph.inputs],
        [helper.make_value_info(value.name, _type(value)) for value in graph.outputs],
        [numpy_helper.from_array(array, label) for label, array in graph.initializers.items()],
    )


def _node(node: NodeDefinition, opsets: dict[str, int]) -> onnx.NodeProto:
    def convert(name: str, value: Any) -> Any:
        match value:
            case GraphDefinition():
                return _graph(value, name, value.captures(), opsets)
            case ValueDefinition():
                return _type(value)
            case np.ndarray():
                return numpy_helper.from_array(value)
            case tuple():
                return [convert(name, item) for item in value]
            case str():
                return value.encode(errors="surrogateescape")
        return value

    proto = helper.make_node(node.operator, node.inputs, node.outputs, node.name, domain=node.domain or None)
    for name, value in node.attributes.items():
        kind = attribute_type(node.domain, node.operator, opsets[node.domain], name, value)
        proto.attribute.append(helper.make_attribute(name, convert(name, value), attr_type=kind))
    return proto


def _type(value: ValueDefinition) -> onnx.TypeProto:
    match value.kind:
        case "tensor":
            return helper.make_tensor_type_proto(_element(value), value.shape)
        case "seq":
            return helper.make_sequence_type_proto(_type(value.parts[0]))
        case "optional":
            return helper.make_optional_type_proto(_type(value.parts[0]))
        case "map":
            return helper.make_map_type_proto(_element(value.parts[0]), _type(value.parts[1]))
    return onnx.TypeProto()


def _element(value: ValueDefinition) -> int:
    return int(onnx.TensorProto.DataType.Value(value.type.removeprefix("tensor(").removesuffix(")").upper()))
