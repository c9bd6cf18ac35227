"""What a model file declares, for any valid file, whether or not Rushlight can run its operators."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from rushlight.core.errors import ModelError


@dataclass(frozen=True)
class Declaration:
    """One input or output of a model."""

    #: A member of `onnx.TensorProto.DataType`. It is UNDEFINED for whatever is not a tensor.
    element_type: int
    type_name: str
    #: A dynamic dimension is a name: its own, or else "VALUE:AXIS". None if even the rank is open.
    shape: tuple[int | str, ...] | None


class Outline:
    """A model's inputs, outputs and nodes. Weights in other files are not read."""

    def __init__(self, path: Path) -> None:
        try:
            self.model = onnx.load(path, format="protobuf", load_external_data=False)
        except DecodeError as error:
            raise ModelError(f"{path} is not an ONNX model: {error}") from error
        if not self.model.HasField("graph"):
            raise ModelError(f"{path} is not an ONNX model: it has no graph")
        graph = self.model.graph
        weights = {weight.name for weight in graph.initializer}
        self.inputs = {value.name: declaration(value) for value in graph.input if value.name not in weights}
        self.outputs = {value.name: declaration(value) for value in graph.output}

    def operator_counts(self) -> Counter[str]:
        return Counter(
            node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
            for graph in nested_graphs(self.model.graph)
            for node in graph.node
        )


def nested_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """A graph, then the branches and loop bodies inside it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from nested_graphs(attribute.g)


def declaration(value: onnx.ValueInfoProto) -> Declaration:
    tensor = value.type.tensor_type
    if tensor.elem_type not in onnx.helper.get_all_tensor_dtypes():
        kind = value.type.WhichOneof("value") or "unknown"
        return Declaration(onnx.TensorProto.UNDEFINED, kind.removesuffix("_type"), None)
    shape = tuple(
        # Some exporters write -1 for a dynamic dimension.
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else size.dim_param or f"{value.name}:{axis}"
        for axis, size in enumerate(tensor.shape.dim)
    )
    is_text = tensor.elem_type == onnx.TensorProto.STRING
    type_name = "string" if is_text else onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return Declaration(tensor.elem_type, type_name, shape if tensor.HasField("shape") else None)
