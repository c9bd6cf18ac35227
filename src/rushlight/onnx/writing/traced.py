"""The ONNX model of a traced call."""

from __future__ import annotations

import warnings

import onnx

from rushlight.core import gpu
from rushlight.core.dtypes import Array
from rushlight.core.errors import ArgumentError
from rushlight.core.expressions import Symbol, symbols_of
from rushlight.core.graph import Node
from rushlight.core.guards import Guard
from rushlight.jit.freezing import warn_of_doubts
from rushlight.onnx.writing import assumptions
from rushlight.onnx.writing.capture import Capture, DynamicAxes, named_axes
from rushlight.onnx.writing.protos import make_model
from rushlight.onnx.writing.shaping import Shaper
from rushlight.onnx.writing.translation import Translation
from rushlight.onnx.writing.values import Value

OLDEST_OPSET, DEFAULT_OPSET = 14, 20


def traced_model(
    call: Capture, name: str, opset: int | None, dynamic_axes: DynamicAxes
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    graph, trace = call.graph, call.trace
    if opset is None:
        opset = max([DEFAULT_OPSET, *(each.opset for each in trace.originals if not each.node.domain)])
    newest = onnx.defs.onnx_opset_version()
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= newest:
        raise ArgumentError(f"opset_version must lie between {OLDEST_OPSET} and {newest}, got {opset!r}")
    build = Shaper(opset)
    inputs = [Value(node.dtype, node.shape) for node in graph.inputs]
    for value, node in zip(inputs, graph.inputs):
        build.bind_axes(value, node.attributes["declared"].shape)
    translation = Translation(build, dict(zip(graph.inputs, inputs)) | _weights(call), trace.originals)
    outputs = translation.run(graph)
    for node, label in trace.names.items():
        translation[node].name = translation[node].name or label

    build.origin = None
    guards = assumptions.worth_checking(graph, trace.environment)
    fixed = _fixed_sizes(call)
    # The inputs' shapes already say which sizes are fixed.
    guards = [guard for guard in guards if not symbols_of(guard.difference) <= fixed.keys()]
    outputs = assumptions.checked(build, outputs, [*guards, *assumptions.signs(graph)])
    model, arrays = make_model(
        build, name, dict(zip(call.input_names, inputs)), dict(zip(call.output_names, outputs))
    )
    for output in model.graph.output:
        dimensions = output.type.tensor_type.shape.dim
        for axis, label in named_axes(output.name, len(dimensions), dynamic_axes).items():
            if dimensions[axis].dim_param:
                dimensions[axis].dim_param = label
    if guards:
        model.metadata_props.add(key="rushlight.assumes", value="; ".join(map(str, guards)))
    _warn(call, fixed, assumptions.worth_reporting(guards, graph, trace.environment))
    return model, arrays


def _weights(call: Capture) -> dict[Node, Value]:
    """Tensors that are tied share one initializer."""
    by_array: dict[int, Value] = {}
    values = {}
    for node, tensor, name in zip(call.graph.weights, call.trace.captured, call.weight_names):
        if id(tensor._data) not in by_array:
            by_array[id(tensor._data)] = Value(node.dtype, node.shape, array=gpu.download(tensor._data))
        value = by_array[id(tensor._data)]
        value.name = value.name or name
        values[node] = value
    return values


def _fixed_sizes(call: Capture) -> dict[Symbol, int]:
    """The sizes that were declared to vary, and turned out to have one value."""
    return {
        symbol: size
        for node in call.graph.inputs
        for declared, size in zip(node.attributes["declared"].shape, node.shape)
        if isinstance(size, int)
        for symbol in symbols_of(declared)
    }


def _warn(call: Capture, fixed: dict[Symbol, int], guards: list[Guard]) -> None:
    warn_of_doubts(call.observer, "the file")
    messages = []
    if fixed:
        listed = ", ".join(f"{symbol} at {size}" for symbol, size in fixed.items())
        messages.append(f"the model's code fixes {listed}, so the file accepts no other size there")
    if guards:
        messages.append(
            f"the model's code took a path that holds only if {' and '.join(map(str, guards))}; "
            "the file checks that as it runs, and fails otherwise"
        )
    if call.written:
        messages.append(
            f"the model changes {', '.join(call.written)}, which an ONNX file cannot do: "
            "call eval() before exporting if that comes from training mode"
        )
    for message in messages:
        warnings.warn(message, UserWarning, stacklevel=4)
