"""From a file, bytes or a `ModelProto` to a `ModelDefinition`."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any, BinaryIO, TypeGuard

from google.protobuf.message import DecodeError

from rushlight.core.capacity import MOST_NESTING, MOST_NODES, MOST_RANK
from rushlight.core.dtypes import Array
from rushlight.core.errors import ModelError, RushlightError, UnsupportedError
from rushlight.onnx import element_types
from rushlight.onnx.definitions import (
    AttributeReference,
    FunctionDefinition,
    GraphDefinition,
    ModelDefinition,
    NodeDefinition,
    without_trailing_gaps,
)
from rushlight.onnx.descriptions import Dimension, ModelMetadata, ValueDefinition
from rushlight.onnx.impostors import HEAD_BYTES, other_format
from rushlight.onnx.messages import messages
from rushlight.onnx.model_files import SERIALISED, ModelFiles
from rushlight.onnx.stored_tensors import read_sparse_tensor, read_tensor
from rushlight.onnx.wire import WireError, separate_weights

_NO_FILES = ModelFiles(None)

# By `AttributeProto.AttributeType`.
_ATTRIBUTE_FIELDS = dict(
    enumerate(
        [
            *("f", "i", "s", "t", "g", "floats", "ints", "strings", "tensors", "graphs"),
            *("sparse_tensor", "sparse_tensors", "tp", "type_protos"),
        ],
        start=1,
    )
)
_LIST_FIELDS = {"floats", "ints", "strings", "tensors", "graphs", "sparse_tensors", "type_protos"}


def read_model(source: object, *, may_borrow: bool = False) -> ModelDefinition:
    """With `may_borrow`, the weights of a model given as `bytes` are read-only views of those."""
    lender = source if may_borrow and isinstance(source, bytes) else None
    files = source if isinstance(source, ModelFiles) else ModelFiles(source)
    name = files.name
    if isinstance(source, (ModelFiles, *SERIALISED)):
        with files.open() as file:
            model, weights = _parse(file, str(files.path or name), lender)
    elif _is_model_proto(source):
        model, weights = source, {}
    else:
        raise TypeError(f"a model is given as a path, bytes or a ModelProto, not {type(source).__name__}")
    # A file cut between two fields still parses. The opsets come after the graph.
    for part, present in (("graph", model.HasField("graph")), ("opset", len(model.opset_import))):
        if not present:
            raise ModelError(f"{files.path or name} has no {part}: it is truncated, or is not an ONNX model")
    _check_size(model, name)
    try:
        functions = {
            (_domain(function.domain), _text(function.name), _text(function.overload)): read_function(
                function, files
            )
            for function in model.functions
        }
        graph = _read_graph(model.graph, files, weights)
        opsets, metadata = _read_opsets(model), _read_metadata(model)
        return ModelDefinition(name, opsets, graph, functions, metadata, is_secret=files.path is None)
    except RushlightError as error:
        error.locate(name)
        raise


def _is_model_proto(source: object) -> TypeGuard[messages.ModelProto]:
    import onnx  # Whoever made one has imported it already.

    return isinstance(source, onnx.ModelProto)


def _parse(file: BinaryIO, name: str, lender: bytes | None) -> tuple[messages.ModelProto, dict[int, Array]]:
    head = file.read(HEAD_BYTES)
    if not head:
        raise ModelError(f"{name} is empty")
    if complaint := other_format(head):
        raise ModelError(f"{name} {complaint}")
    try:
        structure, weights = separate_weights(file, lender)
        return messages.ModelProto.FromString(structure), weights
    except (WireError, DecodeError) as error:
        if "depth" in str(error).lower():
            raise UnsupportedError(f"{name} nests subgraphs more deeply than protobuf reads") from error
        # Writers put the format's version first, which is field 1 and a varint.
        cause = "is truncated or damaged" if head[0] == 0x08 else "is not an ONNX model"
        raise ModelError(f"{name} {cause}: its {file.seek(0, io.SEEK_END):,} bytes do not parse") from error


def _check_size(model: messages.ModelProto, name: str) -> None:
    """Before anything is read. The nodes of a graph are counted before any is looked at."""
    graphs, count = [model.graph, *model.functions], 0
    for _ in range(MOST_NESTING + 1):
        if (count := count + sum(len(graph.node) for graph in graphs)) > MOST_NODES:
            raise UnsupportedError(f"{name} has more than {MOST_NODES:,} nodes")
        attributes = (each for graph in graphs for node in graph.node for each in node.attribute)
        graphs = [inner for each in attributes for inner in ([each.g] if each.HasField("g") else each.graphs)]
    if graphs:
        raise UnsupportedError(f"{name} nests subgraphs more than {MOST_NESTING} deep")


def _text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else _text(name)


def _read_opsets(owner: messages.ModelProto | messages.FunctionProto) -> dict[str, int]:
    return {_domain(opset.domain): opset.version for opset in owner.opset_import}


def _read_metadata(model: messages.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=_text(model.producer_name),
        producer_version=_text(model.producer_version),
        graph_name=_text(model.graph.name),
        graph_description=_text(model.graph.doc_string),
        domain=_text(model.domain),
        description=_text(model.doc_string),
        version=model.model_version,
        custom_metadata_map={_text(entry.key): _text(entry.value) for entry in model.metadata_props},
    )


def read_function(function: messages.FunctionProto, files: ModelFiles = _NO_FILES) -> FunctionDefinition:
    attributes = dict.fromkeys(map(_text, function.attribute)) | {
        _text(attribute.name): read_attribute(attribute, files) for attribute in function.attribute_proto
    }
    inputs, outputs = (
        tuple(ValueDefinition(_text(name), "undefined", None, None) for name in names)
        for names in (function.input, function.output)
    )
    nodes = tuple(_read_node(node, files) for node in function.node)
    return FunctionDefinition(_read_opsets(function), attributes, GraphDefinition(inputs, outputs, {}, nodes))


def _read_graph(
    graph: messages.GraphProto, files: ModelFiles, weights: Mapping[int, Array]
) -> GraphDefinition:
    initializers = {
        _text(tensor.name): read_tensor(tensor, files, weights.get(place))
        for place, tensor in enumerate(graph.initializer)
    }
    for sparse in graph.sparse_initializer:
        initializers[_text(sparse.values.name)] = read_sparse_tensor(sparse, files)
    nodes = tuple(_read_node(node, files) for node in graph.node)
    inputs, outputs = (
        tuple(_read_value(_text(value.name), value.type) for value in values)
        for values in (graph.input, graph.output)
    )
    return GraphDefinition(inputs, outputs, initializers, nodes)


def _read_node(node: messages.NodeProto, files: ModelFiles) -> NodeDefinition:
    # ONNX leaves the names that begin with two underscores to tools, for their own notes.
    attributes = (each for each in node.attribute if not _text(each.name).startswith("__"))
    return NodeDefinition(
        _text(node.name),
        _domain(node.domain),
        _text(node.op_type),
        without_trailing_gaps(map(_text, node.input)),
        without_trailing_gaps(map(_text, node.output)),
        {_text(attribute.name): read_attribute(attribute, files) for attribute in attributes},
        _text(node.overload),
    )


def read_attribute(attribute: messages.AttributeProto, model_files: ModelFiles | None) -> Any:
    files = model_files or _NO_FILES

    def convert(value: Any) -> Any:
        match field:
            case "s" | "strings":
                return value.decode(errors="surrogateescape")
            case "t" | "tensors":
                return read_tensor(value, files)
            case "sparse_tensor" | "sparse_tensors":
                return read_sparse_tensor(value, files)
            case "g" | "graphs":
                return _read_graph(value, files, {})
            case "tp" | "type_protos":
                return _read_value("", value).type
        return value

    if attribute.ref_attr_name:
        return AttributeReference(_text(attribute.ref_attr_name))
    if (field := _ATTRIBUTE_FIELDS.get(attribute.type)) is None:
        raise ModelError(f'attribute "{attribute.name}" has no value')
    value = getattr(attribute, field)
    if field in ("floats", "ints"):  # A forest has millions.
        return tuple(value)
    return tuple(map(convert, value)) if field in _LIST_FIELDS else convert(value)


def _read_value(name: str, declared: messages.TypeProto) -> ValueDefinition:
    match declared.WhichOneof("value"):
        case None:
            return ValueDefinition(name, "undefined", None, None)
        case "tensor_type":
            tensor = declared.tensor_type
            if len(tensor.shape.dim) > MOST_RANK:
                raise UnsupportedError(
                    f'"{name}" has {len(tensor.shape.dim):,} axes, and the limit is {MOST_RANK}'
                )
            shape = tuple(map(_read_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
            return _tensor_value(name, tensor.elem_type, shape)
        case "sequence_type":
            element = _read_value(name, declared.sequence_type.elem_type)
            return ValueDefinition(name, f"seq({element.type})", None, None, (element,))
        case "optional_type":
            element = _read_value(name, declared.optional_type.elem_type)
            return ValueDefinition(name, f"optional({element.type})", None, None, (element,))
        case "map_type":
            number, values = declared.map_type.key_type, _read_value(name, declared.map_type.value_type)
            spelling = f"map({element_types.name_of(number)},{values.type})"
            return ValueDefinition(name, spelling, None, None, (_tensor_value(name, number, None), values))
        case other:
            raise UnsupportedError(f"values of {other} are not supported")


def _tensor_value(name: str, number: int, shape: tuple[Dimension, ...] | None) -> ValueDefinition:
    if not number:
        return ValueDefinition(name, "tensor(undefined)", None, shape)
    dtype = element_types.dtype_of(number)
    return ValueDefinition(name, f"tensor({element_types.name_of(number)})", dtype, shape)


def _read_dimension(dimension: messages.TensorShapeProto.Dimension) -> Dimension:
    if dimension.HasField("dim_value"):
        # Some exporters write -1 for a size that varies.
        return dimension.dim_value if dimension.dim_value >= 0 else None
    return _text(dimension.dim_param) or None
