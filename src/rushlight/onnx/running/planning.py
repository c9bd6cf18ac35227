"""Making plans from the model itself, for what the cache does not have."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from rushlight.compiler.pipeline import compile_graph
from rushlight.core.devices import CPU
from rushlight.core.dtypes import Array
from rushlight.functions.randomness.generator import default_generator
from rushlight.jit.recordings import Recording
from rushlight.jit.weight_names import names_for
from rushlight.kernels.gpu.target import GPU
from rushlight.onnx.definitions import ModelDefinition
from rushlight.onnx.descriptions import Interface
from rushlight.onnx.inputs import misfit
from rushlight.onnx.labels import number_labels, with_fixed_keys
from rushlight.onnx.module import OnnxModule
from rushlight.onnx.operators.microsoft.caches import copies_caches
from rushlight.onnx.running.plans import Delivery, Plan, Settings, fill
from rushlight.onnx.running.text_work import split_prelude
from rushlight.onnx.wide_floats import is_for_gpu
from rushlight.tensors import structures
from rushlight.tensors.grad_mode import no_grad
from rushlight.tensors.tensor import Tensor, wrap


class Draft(NamedTuple):
    """A plan whose program still has its preparation, and the file's weights for that."""

    plan: Plan
    weights: list[Array]
    #: Whether it advances state that only this `Planner` has, so that no other could continue from it.
    needs_planner: bool


class Planner:
    """The model as a module, with the weights of its file."""

    def __init__(self, model: ModelDefinition) -> None:
        self.module = module = OnnxModule(model)
        module.requires_grad_(False)
        # A constant would live as long as the preparation, but a weight goes as soon as it is packed.
        for name in module._interpreter.codes() & module._literals.keys():
            module._literals[name] = wrap(module._literals[name]._data, CPU)
        self._streams = [generator._state for generator in module._interpreter.generators()]
        self.interface = Interface(
            module._inputs.required,
            module._inputs.overridable,
            module._outputs,
            module._metadata,
            tuple(stream._data.copy() for stream in self._streams),
        )

    def draft(
        self,
        template: Mapping[str, Any],
        inputs: Sequence[Array],
        size_names: Sequence[Mapping[int, str]],
        streams: Sequence[Array],
        settings: Settings,
        *,
        on_gpu: bool,
        delivery: Delivery,
        finish_in: ExitStack | None,
    ) -> Draft:
        for stream, current in zip(self._streams, streams):
            stream._data = current  # A size or a branch may depend on the next draw.
        recording = self.record(template, inputs, size_names, on_gpu=on_gpu, delivery=delivery)
        return self.compile(recording, settings._replace(target=GPU) if on_gpu else settings, finish_in)

    def record(
        self,
        template: Mapping[str, Any],
        inputs: Sequence[Array],
        size_names: Sequence[Mapping[int, str]],
        *,
        on_gpu: bool = False,
        delivery: Delivery | None = None,
        **options: Any,
    ) -> Recording:
        """Trace the model. The options are those of `Recording`."""
        updates, omitted = delivery or Delivery()

        def function(tensors: list[Tensor]) -> list[Any]:
            outer = is_for_gpu.set(on_gpu), copies_caches.set(not updates)
            try:
                results = self.module.forward(**{name: fill(x, tensors) for name, x in template.items()})
            finally:
                is_for_gpu.reset(outer[0])
                copies_caches.reset(outer[1])
            outputs = list(map(with_fixed_keys, results if type(results) is tuple else [results]))
            for position in omitted:
                outputs[position] = None
            targets = {position: tensors[template[name]] for position, name in updates.items()}
            return self._stored(outputs, targets) if targets else outputs

        with no_grad():
            return Recording(function, [wrap(array, CPU) for array in inputs], size_names, **options)

    def compile(self, recording: Recording, settings: Settings, finish_in: ExitStack | None = None) -> Draft:
        target, strict, precision = settings
        names = names_for(precision, self.module, recording.weights)
        # With `strict`, the compiler is to refuse what a prelude would do.
        prelude, graph = (None, recording.graph) if strict else split_prelude(recording.graph)
        graph, labels = number_labels(graph)
        program = compile_graph(
            graph, target, strict=strict, precision=precision, weight_names=names, finish_in=finish_in
        )

        known: dict[int, int | None] = {id(stream): number for number, stream in enumerate(self._streams)}
        known[id(default_generator._state)] = None
        state = tuple(known.get(id(tensor), tensor._data) for tensor in recording.state)
        first = len(recording.graph.inputs) - len(state)
        written = (recording.state[place - first] for place in recording.written if place >= first)
        results = structures.unflatten(recording.results, itertools.count())
        return Draft(
            Plan(program, results, state, recording.hints, prelude, labels),
            [tensor._data for tensor in recording.weights],
            needs_planner=any(id(tensor) not in known for tensor in written),
        )

    def _stored(self, outputs: list[Any], targets: Mapping[int, Tensor]) -> list[Any]:
        """Write outputs to their targets, and return the others, with None in the places of those."""
        leaves: list[Tensor] = []
        structure = structures.flatten(outputs, leaves)
        # An output may be a view of an input that is about to change.
        outputs = structures.unflatten(structure, (leaf.clone() for leaf in leaves))
        for position, target in targets.items():
            value = outputs[position]
            if (
                not isinstance(value, Tensor)
                or value.dtype is not target.dtype
                or value.shape != target.shape
            ):
                raise misfit(self.interface.outputs[position].name, value, target)
            target.copy_(value)
            outputs[position] = None
        return outputs
