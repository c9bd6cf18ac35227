"""Tracing the one call that a library will repeat."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.core.devices import CUDA
from rushlight.core.dtypes import Array
from rushlight.core.errors import (
    ArgumentError,
    DeviceError,
    IndexRangeError,
    InputError,
    ShapeError,
    UnsupportedError,
)
from rushlight.core.graph import Graph
from rushlight.deploy.limits import listed, require_limits
from rushlight.deploy.tables import OutputLabels
from rushlight.jit.dynamic_shapes import DynamicShapes, read_call
from rushlight.jit.freezing import observed, warn_of_doubts
from rushlight.jit.places import Entry
from rushlight.jit.recordings import Recording
from rushlight.jit.snapshots import Snapshot
from rushlight.onnx.descriptions import Scores
from rushlight.onnx.labels import number_labels, with_fixed_keys
from rushlight.onnx.module import OnnxModule
from rushlight.tensors import structures
from rushlight.tensors.state import recording as recording_gradients
from rushlight.tensors.tensor import Tensor, wrap

# Above 1, because a size of 1 broadcasts and would give a program that is not the general one.
_MADE_UP_SIZE = 8


@dataclass(frozen=True)
class TracedModel:
    #: The module or the function that was traced.
    source: Callable[..., Any]
    recording: Recording
    #: What it was traced on.
    inputs: list[Array]
    #: The recording's graph, but it writes only to its states, and gives only the model's results.
    graph: Graph
    input_names: list[str]
    output_names: list[str]
    #: For each input, the names of the axes that vary.
    size_names: list[dict[int, str]]
    #: For each output of an ONNX model, the shape that the file declares.
    declared_shapes: list[tuple[Any, ...]] = field(default_factory=list)
    #: By the number of an output, what its elements or its columns stand for.
    labels: dict[int, OutputLabels] = field(default_factory=dict)

    def renamed(self, input_names: Sequence[str], output_names: Sequence[str]) -> TracedModel:
        from rushlight.onnx.writing.capture import completed_names  # Imports onnx, which is slow.

        inputs = completed_names("input", input_names, self.input_names, ())
        outputs = completed_names("output", output_names, self.output_names, ())
        return replace(self, input_names=inputs, output_names=outputs)


def trace_model(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic_shapes: DynamicShapes,
    limits: Mapping[str, int],
) -> TracedModel:
    from rushlight.onnx.writing.capture import argument_names, result_names

    structure, tensors, size_names = read_call(model, args, kwargs, dynamic_shapes)
    input_names = argument_names(model, *structures.unflatten(structure, iter(tensors)))
    output_names: list[str] = []

    replaced: list[tuple[str, Tensor, Tensor]] = []
    earlier: list[Tensor] = []
    labels: dict[int, OutputLabels] = {}

    def function(inputs: list[Tensor]) -> Any:
        args, kwargs = structures.unflatten(structure, iter(inputs))
        with observed(model, args, kwargs) as observer:
            with observer.watching():
                results = model(*args, **kwargs)
            replaced.extend(_replaced_tensors(observer.snapshot))
        warn_of_doubts(observer, "the library")
        earlier.extend(old for _, old, _ in replaced)
        results = _without_maps(results, labels)
        output_names.extend(result_names(results))
        return results, [new for _, _, new in replaced]

    with recording_gradients(False):
        recording = Recording(function, tensors, size_names, earlier, size_bounds=limits)
    if CUDA in (x._device for x in (*tensors, *recording.weights, *recording.state)):
        raise DeviceError('a library runs on the processor: move the model and its inputs with .to("cpu")')
    if recording.uses_gradients:
        raise UnsupportedError("a library cannot read or set the grad of a tensor")
    if written := [name for place, name in enumerate(input_names) if place in recording.written]:
        message = f"the model changes the input {', '.join(written)}, but a library changes only its own copy"
        warnings.warn(message, UserWarning, stacklevel=3)
    if not output_names:
        raise ArgumentError("there is nothing to build: the model returns no tensor")
    graph, numbered = number_labels(_library_graph(recording, replaced))
    labels |= dict.fromkeys(numbered.outputs, OutputLabels("elements", numbered.strings))
    inputs = [tensor._data for tensor in tensors]
    traced = TracedModel(
        model, recording, inputs, graph, input_names, output_names, size_names, labels=labels
    )
    if not isinstance(model, OnnxModule) or len(model._outputs) != len(output_names):
        return traced
    names, shapes = zip(*((value.name, value.shape or ()) for value in model._outputs))
    return replace(traced, output_names=list(names), declared_shapes=list(shapes))


def _without_maps(results: Any, labels: dict[int, OutputLabels]) -> Any:
    """Put the values of each of ZipMap's results in its place, and note its keys."""
    parts, leaves = list(results) if type(results) is tuple else [results], list[Tensor]()
    for place, part in enumerate(map(with_fixed_keys, parts)):
        if type(part) is Scores:
            labels[len(leaves)], parts[place] = OutputLabels("columns", part.labels), part.values
        structures.flatten(parts[place], leaves)
    return tuple(parts) if type(results) is tuple else parts[0]


def trace_onnx(
    model: OnnxModule,
    limits: Mapping[str, int],
    sizes: Mapping[str, int] | None = None,
    given: Mapping[str, Array] | None = None,
    *,
    dynamic_shapes: DynamicShapes = None,
) -> TracedModel:
    """Trace on the inputs that are `given` and on made-up ones, whose dimensions may have `sizes`."""
    from rushlight.onnx.outline import Outline
    from rushlight.onnx.sample_inputs import sample_inputs

    outline = Outline.of(model)
    for value in (*outline.inputs.values(), *model._outputs):
        is_scores = value.type.startswith("seq(map(") and value.name not in outline.inputs
        if not (is_scores or value.type.startswith(("tensor", "undefined"))):
            raise UnsupportedError(f'"{value.name}" is of type {value.type}, and a library has only tensors')
    shapes = {name: value.shape or () for name, value in outline.inputs.items()}
    settled = {size for name in given or () for size in shapes.get(name, ())}
    free = {size for shape in shapes.values() for size in shape if size in limits and size not in settled}

    def trace(choose: Callable[[int], int]) -> TracedModel:
        chosen = {str(size): choose(limits[str(size)]) for size in free} | dict(sizes or {})
        inputs = sample_inputs(outline, chosen, default_size=_MADE_UP_SIZE, given=given)
        return trace_model(model, (), inputs, dynamic_shapes, limits)

    try:
        return trace(lambda limit: min(limit, _MADE_UP_SIZE))
    except (ShapeError, IndexRangeError) as error:
        if dynamic_shapes is None:
            require_limits((x for shape in shapes.values() for x in shape if isinstance(x, str)), limits)
        # Small sizes do not suit every model: an image may have to be large, or one length a sum of two.
        with suppress(ShapeError, IndexRangeError):
            return trace(lambda limit: limit)
        advice = "the sizes were made up: give ones that fit with --dim or --input, or in `args`"
        error.args = (f"{error.args[0]}\n  {advice}",)
        raise


def trace_converted(
    model: Any, limits: Mapping[str, int], sizes: Mapping[str, int], given: Mapping[str, Array]
) -> TracedModel:
    """Trace a converted PyTorch model on the inputs that are `given`, and on its examples at `sizes`."""
    examples = model._example_inputs()
    axes_of = {id(tensor): axes for tensor, axes in model._declared_sizes(examples)}
    if unknown := sizes.keys() - (known := {name for axes in axes_of.values() for name in axes.values()}):
        raise InputError(
            f'there is no dynamic dimension "{min(unknown)}": the inputs have {listed(sorted(known))}'
        )

    def resized(tensor: Tensor) -> Tensor:
        shape = [
            sizes.get(axes_of.get(id(tensor), {}).get(x, ""), size) for x, size in enumerate(tensor.shape)
        ]
        return wrap(np.resize(tensor._data, shape), tensor.device)

    tensors: list[Tensor] = []
    inputs = structures.unflatten(structures.flatten(examples, tensors), map(resized, tensors))
    return trace_model(model, (), inputs | dict(given), None, limits)


def _replaced_tensors(snapshot: Snapshot) -> list[tuple[str, Tensor, Tensor]]:
    """Return the name and both values of each tensor that the call replaced. Refuse other changes."""
    replaced = []
    for place in (*snapshot.arguments.changes(), *snapshot.outside.changes()):
        old, new = (place.old, place.read()) if isinstance(place, Entry) else (None, None)
        if not (isinstance(old, Tensor) and isinstance(new, Tensor) and snapshot.holders[id(old)] == 1):
            _refuse_change(place.name, f"\n  at {place.line}")
        replaced.append((place.name, old, new))
    return replaced


def _refuse_change(place: str, line: str = "") -> NoReturn:
    owner, _, name = place.rpartition(".")
    raise UnsupportedError(
        "a library cannot repeat the model's changes to Python, and can only replace a tensor with another "
        f"of the same shape and dtype: take it as an input, and return its next value. "
        f"The model sets {name!r}{owner and ' of '}{owner}{line}"
    )


def _library_graph(recording: Recording, replaced: Sequence[tuple[str, Tensor, Tensor]]) -> Graph:
    """Drop the writes to the caller's inputs, and assign to each state the tensor that replaced it."""
    graph = recording.graph
    states = graph.inputs[len(graph.inputs) - len(recording.state) :]
    state_of = {id(tensor._data): node for tensor, node in zip(recording.state, states)}
    values = {x.operands[0]: x.operands[1] for x in graph.nodes if x.primitive is primitives.assign}
    result_count = len(graph.outputs) - len(replaced)
    for (name, old, _), value in zip(replaced, graph.outputs[result_count:]):
        if (node := state_of.get(id(old._data))) is not None:  # Or it is only overwritten.
            if node.layout != value.layout:
                _refuse_change(name)
            values[node] = value
    nodes = [
        *(node for node in graph.nodes if node.primitive is not primitives.assign),
        *(building.assignment(x, values[x]) for x in states if x in values),
    ]
    return replace(graph, nodes=nodes).with_outputs(graph.outputs[:result_count])
