"""From a file, bytes or a `ModelProto` to a `ModelDefinition`. Importing this imports onnx, which is slow."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import onnx
from google.protobuf.message import DecodeError

from rushlight.core.dtypes import Array
from rushlight.core.errors import ModelError, RushlightError, UnsupportedError
from rushlight.onnx import element_types
from rushlight.onnx.definitions import (
    Dimension,
    GraphDefinition,
    ModelDefinition,
    NodeDefinition,
    ValueDefinition,
)
from rushlight.onnx.stored_tensors import read_sparse_tensor, read_tensor
from rushlight.onnx.wire import WireError, separate_weights

_UNNAMED = "the model"

# How the files begin that people most often give in place of a model.
_IMPOSTORS = {
    b"version https://git-lfs": "is a Git LFS pointer, not the model itself: fetch it with `git lfs pull`",
    b"PK\x03\x04": "is a zip archive, such as a PyTorch checkpoint, not an ONNX model",
    b"<!DOCTYPE": "is a web page, not an ONNX model",
}


def read_model(source: object) -> ModelDefinition:
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    name = path.name if path else _UNNAMED
    if path:
        with path.open("rb") as file:
            model, weights = _parse(file, str(path))
    elif isinstance(source, bytes | bytearray | memoryview):
        model, weights = _parse(io.BytesIO(source), name)
    elif isinstance(source, onnx.ModelProto):
        model, weights = source, {}
    else:
        raise TypeError(f"a model is given as a path, bytes or a ModelProto, not {type(source).__name__}")
    # A file cut between two fields still parses. The opsets come after the graph.
    for part, present in (("graph", model.HasField("graph")), ("opset", len(model.opset_import))):
        if not present:
            raise ModelError(f"{path or name} has no {part}: it is truncated, or is not an ONNX model")
    try:
        opsets = {_domain(opset.domain): opset.version for opset in model.opset_import}
        return ModelDefinition(name, opsets, _read_graph(model.graph, path, weights))
    except RushlightError as error:
        error.locate(name)
        raise


def _parse(file: BinaryIO, name: str) -> tuple[onnx.ModelProto, dict[int, Array]]:
    head = file.read(max(map(len, _IMPOSTORS)))
    if not head:
        raise ModelError(f"{name} is empty")
    for beginning, complaint in _IMPOSTORS.items():
        if head.startswith(beginning):
            raise ModelError(f"{name} {complaint}")
    try:
        structure, weights = separate_weights(file)
        return onnx.ModelProto.FromString(structure), weights
    except (WireError, DecodeError) as error:
        # Writers put the format's version first, which is field 1 and a varint.
        cause = "is truncated or damaged" if head[0] == 0x08 else "is not an ONNX model"
        raise ModelError(f"{name} {cause}: its {file.seek(0, io.SEEK_END):,} bytes do not parse") from error


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _read_graph(graph: onnx.GraphProto, path: Path | None, weights: Mapping[int, Array]) -> GraphDefinition:
    initializers = {
        tensor.name: read_tensor(tensor, path, weights.get(place))
        for place, tensor in enumerate(graph.initializer)
    }
    for sparse in graph.sparse_initializer:
        initializers[sparse.values.name] = read_sparse_tensor(sparse, path)
    nodes = tuple(
        NodeDefinition(
            node.name,
            _domain(node.domain),
            node.op_type,
            _without_trailing_gaps(node.input),
            _without_trailing_gaps(node.output),
            {attribute.name: _read_attribute(attribute, path) for attribute in node.attribute},
        )
        for node in graph.node
    )
    inputs, outputs = (tuple(map(_read_value, values)) for values in (graph.input, graph.output))
    return GraphDefinition(inputs, outputs, initializers, nodes)


def _without_trailing_gaps(names: Sequence[str]) -> tuple[str, ...]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return tuple(kept)


def _read_attribute(attribute: onnx.AttributeProto, path: Path | None) -> Any:
    def convert(value: Any) -> Any:
        match value:
            case list():
                return tuple(map(convert, value))
            case bytes():
                return value.decode(errors="surrogateescape")
            case onnx.TensorProto():
                return read_tensor(value, path)
            case onnx.SparseTensorProto():
                return read_sparse_tensor(value, path)
            case onnx.GraphProto():
                return _read_graph(value, path, {})
            case onnx.TypeProto():
                return _type_name(value)
        return value

    if attribute.ref_attr_name or attribute.type == onnx.AttributeProto.UNDEFINED:
        raise ModelError(f'attribute "{attribute.name}" has no value')
    return convert(onnx.helper.get_attribute_value(attribute))


def _read_value(value: onnx.ValueInfoProto) -> ValueDefinition:
    tensor = value.type.tensor_type
    dtype = element_types.find_dtype(tensor.elem_type) if tensor.elem_type else None
    shape = tuple(map(_read_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    return ValueDefinition(value.name, _type_name(value.type), dtype, shape)


def _read_dimension(dimension: onnx.TensorShapeProto.Dimension) -> Dimension:
    if dimension.HasField("dim_value"):
        # Some exporters write -1 for a size that varies.
        return dimension.dim_value if dimension.dim_value >= 0 else None
    return dimension.dim_param or None


def _type_name(value: onnx.TypeProto) -> str:
    match value.WhichOneof("value"):
        case None:
            return "undefined"
        case "tensor_type":
            number = value.tensor_type.elem_type
            return f"tensor({element_types.name_of(number) if number else 'undefined'})"
        case "sequence_type":
            return f"seq({_type_name(value.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(value.optional_type.elem_type)})"
        case "map_type":
            key = element_types.name_of(value.map_type.key_type)
            return f"map({key},{_type_name(value.map_type.value_type)})"
        case other:
            raise UnsupportedError(f"values of {other} are not supported")
