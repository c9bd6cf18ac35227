"""The ONNX model of a traced call."""

from __future__ import annotations

import warnings
from dataclasses import replace

import onnx

from rushlight.core import gpu
from rushlight.core.dtypes import Array
from rushlight.core.errors import ArgumentError
from rushlight.core.expressions import Symbol, symbols_of
from rushlight.functions.randomness.generator import is_stream
from rushlight.jit.freezing import warn_of_doubts
from rushlight.onnx.writing.assumptions import Assumption, Assumptions
from rushlight.onnx.writing.capture import Capture, DynamicAxes, named_axes
from rushlight.onnx.writing.protos import make_model
from rushlight.onnx.writing.shaping import Shaper
from rushlight.onnx.writing.translation import translate
from rushlight.onnx.writing.values import Value

OLDEST_OPSET, DEFAULT_OPSET = 14, 20

_NO_GENERATOR = "the model reads a random generator's state, which a file cannot keep"


def traced_model(
    call: Capture, name: str, opset: int | None, dynamic_axes: DynamicAxes
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    graph, trace = call.graph, call.trace
    if opset is None:
        opset = max([DEFAULT_OPSET, *trace.opsets])
    newest = onnx.defs.onnx_opset_version()
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= newest:
        raise ArgumentError(f"opset_version must lie between {OLDEST_OPSET} and {newest}, got {opset!r}")
    build = Shaper(opset)
    inputs = [Value(node.dtype, node.shape) for node in graph.inputs]
    for value, node in zip(inputs, graph.inputs):
        build.bind_axes(value, node.attributes["declared"].shape)
    fixed = _fixed_sizes(call)
    # The inputs' shapes already say which sizes are fixed.
    graph = replace(graph, guards=[x for x in graph.guards if not symbols_of(x.difference) <= fixed.keys()])
    assumptions = Assumptions(build, graph, trace.environment)
    outputs = translate(build, assumptions, graph, [*inputs, *_weights(call)])
    model, arrays = make_model(
        build, name, dict(zip(call.input_names, inputs)), dict(zip(call.output_names, outputs))
    )
    for output in model.graph.output:
        dimensions = output.type.tensor_type.shape.dim
        for axis, label in named_axes(output.name, len(dimensions), dynamic_axes).items():
            if dimensions[axis].dim_param:
                dimensions[axis].dim_param = label
    if checks := assumptions.needed_by(outputs):
        model.metadata_props.add(key="rushlight.assumes", value="; ".join(check.text for check in checks))
    _warn(call, fixed, checks)
    return model, arrays


def _weights(call: Capture) -> list[Value]:
    """Return a value for each of the graph's weights. Tensors that are tied share one initializer."""
    by_array: dict[int, Value] = {}
    for node, tensor, name in zip(call.graph.weights, call.trace.captured, call.weight_names):
        if is_stream(tensor):
            by_array[id(tensor._data)] = Value(node.dtype, node.shape, refusal=_NO_GENERATOR)
        elif id(tensor._data) not in by_array:
            by_array[id(tensor._data)] = Value(node.dtype, node.shape, array=gpu.download(tensor._data))
        value = by_array[id(tensor._data)]
        value.name = value.name or name
    return [by_array[id(tensor._data)] for tensor in call.trace.captured]


def _fixed_sizes(call: Capture) -> dict[Symbol, int]:
    """Return the sizes that were declared to vary, and turned out to have one value."""
    return {
        symbol: size
        for node in call.graph.inputs
        for declared, size in zip(node.attributes["declared"].shape, node.shape)
        if isinstance(size, int)
        for symbol in symbols_of(declared)
    }


def _warn(call: Capture, fixed: dict[Symbol, int], checks: list[Assumption]) -> None:
    warn_of_doubts(call.observer, "the file")
    messages = []
    if fixed:
        listed = ", ".join(f"{symbol} at {size}" for symbol, size in fixed.items())
        messages.append(f"the model's code fixes {listed}, so the file accepts no other size there")
    if conditions := [check.text for check in checks if check.is_reported and not check.error]:
        messages.append(
            f"the model's code took a path that holds only if {' and '.join(conditions)}; "
            "the file checks that as it runs, and fails otherwise"
        )
    messages += (
        f"one side of a branch could not be traced, so the file fails whenever it is taken: {check.error}"
        for check in checks
        if check.error
    )
    if call.written:
        messages.append(
            f"the model changes {', '.join(call.written)}, which an ONNX file cannot do: "
            "call eval() before exporting if that comes from training mode"
        )
    for message in messages:
        warnings.warn(message, UserWarning, stacklevel=4)
