"""Tracing one call of a module, with the names that its tensors go by."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from rushlight.core import dtypes
from rushlight.core.errors import ArgumentError
from rushlight.core.graph import Node
from rushlight.core.sizes import normalise_axis
from rushlight.functions.randomness.generator import is_stream
from rushlight.jit.dynamic_shapes import AxisNames, DynamicShapes, read_call
from rushlight.jit.freezing import observed
from rushlight.nn.module import Module
from rushlight.onnx.definitions import NodeDefinition
from rushlight.onnx.interpreter import step_observer
from rushlight.onnx.module import OnnxModule
from rushlight.onnx.writing.assumptions import WatchedEnvironment
from rushlight.onnx.writing.notes import note
from rushlight.tensors import structures
from rushlight.tensors.scopes import Scope
from rushlight.tensors.state import recording
from rushlight.tensors.tensor import Tensor, Traced
from rushlight.tensors.tracing import Trace

DynamicAxes = Mapping[str, AxisNames | Sequence[int]]

# A file's sizes have no bounds. A branch that fails at the example's sizes is tried at others up to this.
_LARGEST_TRIED_SIZE = 4096


class _NotingTrace(Trace):
    """Notes the tensors that have names, and the operators of the loaded models that are called."""

    is_for_file = is_for_export = True
    environment: WatchedEnvironment

    def __init__(self, size_names: Iterable[str]) -> None:
        super().__init__(WatchedEnvironment())
        self.size_bounds = dict.fromkeys(size_names, _LARGEST_TRIED_SIZE)
        #: The versions of the default domain that the loaded models use.
        self.opsets: set[int] = set()
        self._named: set[tuple[Node, Scope | None]] = set()

    def _note(self, operands: Sequence[Node], **attributes: Any) -> None:
        self.add(Node(note, tuple(operands), attributes, (), dtypes.bool))

    def value_of(self, tensor: Tensor) -> Traced:
        value = super().value_of(tensor)
        if tensor._name is not None and value.node.operands and (value.node, self.scope) not in self._named:
            self._named.add((value.node, self.scope))
            self._note([value.node], name=tensor._name)
        return value

    def note_step(
        self, node: NodeDefinition, opset: int, inputs: Sequence[Any], results: Sequence[Any]
    ) -> None:
        results = results[: len(node.outputs)]
        if node.subgraphs() or not all(isinstance(x, Tensor) for x in (*_present(inputs), *results)):
            return
        read, made = list(map(self.node_of, _present(inputs))), list(map(self.node_of, results))
        # What was worked out while tracing, or only passed on, needs no operator.
        if all(result.operands and result not in read for result in made):
            self._note(
                [*read, *made], definition=node, opset=opset, given=tuple(x is not None for x in inputs)
            )
            if not node.domain:
                self.opsets.add(opset)


def _present(values: Sequence[Any]) -> list[Any]:
    return [value for value in values if value is not None]


class Capture:
    """A traced call. Its inputs and outputs are the tensors among the arguments and results, in order."""

    def __init__(
        self,
        model: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        input_names: Sequence[str],
        output_names: Sequence[str],
        dynamic_shapes: DynamicShapes,
        dynamic_axes: DynamicAxes,
    ) -> None:
        structure, examples, size_names = read_call(model, args, kwargs, dynamic_shapes)
        #: For each input, the names of the axes that were declared to vary.
        self.size_names = size_names
        own = argument_names(model, *structures.unflatten(structure, iter(examples)))
        self.input_names = completed_names("input", input_names, own, ())
        for name, example, axes in zip(self.input_names, examples, self.size_names):
            axes.update(named_axes(name, example.ndim, dynamic_axes))

        trace = self.trace = _NotingTrace(name for axes in self.size_names for name in axes.values())
        outputs: list[Tensor] = []
        observing = step_observer.set(trace.note_step)
        try:
            with recording(False), trace.active():
                args, kwargs = structures.unflatten(
                    structure, map(trace.add_input, examples, self.size_names)
                )
                with observed(model, args, kwargs) as self.observer:
                    with self.observer.watching():
                        results = model(*args, **kwargs)
                    structures.flatten(results, outputs)
                    self.graph = trace.finish(outputs)
                    snapshot = self.observer.snapshot
                    changed = [
                        x.name for part in (snapshot.arguments, snapshot.outside) for x in part.changes()
                    ]
        finally:
            step_observer.reset(observing)
        if not outputs:
            raise ArgumentError("there is nothing to export: the model returns no tensor")

        is_loaded = isinstance(model, OnnxModule) and len(model._outputs) == len(outputs)
        own = [x.name for x in model._outputs] if is_loaded else list(result_names(results))  # type: ignore[attr-defined]
        self.output_names = completed_names("output", output_names, own, self.input_names)
        if unknown := sorted(dynamic_axes.keys() - {*self.input_names, *self.output_names}):
            known = [*self.input_names, *self.output_names]
            raise ArgumentError(f"dynamic_axes names {unknown}, but the inputs and outputs are {known}")

        state = [*model.named_parameters(), *model.named_buffers()] if isinstance(model, Module) else []
        names = {id(tensor._data): name for name, tensor in reversed(state)}
        self.weight_names = [names.get(id(tensor._data), tensor._name) for tensor in trace.captured]
        #: The tensors and the Python state that the call changes.
        self.written = [
            *(
                names.get(id(x.array), "a tensor from outside")
                for x in trace.outside
                if x.writes and not is_stream(x.tensor)
            ),
            *(f"the input {name}" for name, x in zip(self.input_names, trace.inputs) if x.writes),
            *changed,
        ]


def named_axes(name: str, rank: int, dynamic_axes: DynamicAxes) -> dict[int, str]:
    """Return the axes that `dynamic_axes` names for one input or output, by axis."""
    axes: Any = dynamic_axes.get(name) or {}
    pairs = axes.items() if isinstance(axes, Mapping) else ((axis, f"{name}_size{axis}") for axis in axes)
    return {normalise_axis(axis, rank): str(label) for axis, label in pairs}


def _leaf_names(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, Tensor):
        yield value._name or name
    else:
        for key, item in structures.parts_of(value):
            yield from _leaf_names(item, f"{name}_{key}" if name else str(key))


def result_names(results: Any) -> Iterator[str]:
    has_keys = not isinstance(results, Tensor | tuple | list) or hasattr(results, "_fields")
    return _leaf_names(results, "" if has_keys else "output")


def argument_names(model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
    declared = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    labels = [*declared, *(f"input_{place}" for place in range(len(declared), len(args)))]
    return [
        name for label, value in (*zip(labels, args), *kwargs.items()) for name in _leaf_names(value, label)
    ]


def completed_names(kind: str, given: Sequence[str], own: Sequence[str], taken: Sequence[str]) -> list[str]:
    """Return the given names, and then the remaining tensors' own."""
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in given):
        raise ArgumentError(f"{kind}_names must be a list of names, got {given!r}")
    if len(given) > len(own):
        raise ArgumentError(f"{kind}_names has {len(given)} names, but the model has {len(own)} {kind}(s)")
    if len({*given, *taken}) < len(given) + len(taken):
        raise ArgumentError(f"inputs and outputs need distinct names, got {[*taken, *given]}")
    names = list(given)
    for name in own[len(given) :]:
        while not name or name in names or name in taken:
            name += "_"
        names.append(name)
    return names
