"""Tracing and compiling the step, for what the disk cache does not have."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight.compiler.pipeline import compile_graph
from rushlight.core import guards
from rushlight.core.devices import CPU
from rushlight.core.dtypes import Array
from rushlight.core.expressions import symbols_of
from rushlight.jit.recordings import Recording
from rushlight.kernels.target import host_target
from rushlight.llm.plans import StepPlan
from rushlight.llm.snapshots import Snapshot
from rushlight.llm.steps import size_names, step
from rushlight.tensors.grad_mode import no_grad
from rushlight.tensors.state import autocasting
from rushlight.tensors.tensor import wrap

# No two are equal and none is 1, so that the trace holds for all sizes. They are small, since a mixture of
# experts is computed at them.
_GENERAL_SIZES = {"batch": 3, "length": 4, "kept": 2, "capacity": 7}


def plan_step(
    model: Any, snapshot: Snapshot, inputs: Sequence[Array], *, is_general: bool
) -> StepPlan | None:
    """Compile the step for these inputs, or for any if it can. Return None if it has further state."""
    recording = _record(model, _general_examples(inputs)) if is_general else None
    if recording is None or not _accepts(recording, inputs):
        recording = _record(model, inputs)
    if recording.state:  # As a dropout's generator is.
        return None
    numbers = {id(tensor._data): number for number, tensor in enumerate(snapshot.tensors)}
    weights = tuple(numbers.get(id(tensor._data), tensor._data) for tensor in recording.weights)
    program = compile_graph(recording.graph, host_target(), is_idempotent=True)
    return StepPlan(program, weights, recording.hints)


def _record(model: Any, inputs: Sequence[Array]) -> Recording:
    tensors = [wrap(array, CPU) for array in inputs]
    with no_grad(), autocasting(()):
        return Recording(functools.partial(step, model), tensors, size_names(len(inputs)))


def _general_examples(inputs: Sequence[Array]) -> list[Array]:
    examples = []
    for array, names in zip(inputs, size_names(len(inputs))):
        shape = [_GENERAL_SIZES[names[axis]] if axis in names else n for axis, n in enumerate(array.shape)]
        examples.append(np.zeros(shape, array.dtype) if names else array)
    return examples


def _accepts(recording: Recording, inputs: Sequence[Array]) -> bool:
    """Return whether the inputs meet the trace's guards, but for those on data."""
    graph = recording.graph
    given = {symbol for node in graph.inputs for symbol in node.symbols}
    on_sizes = [guard for guard in graph.guards if given.issuperset(symbols_of(guard.difference))]
    patterns = (node.shape for node in graph.inputs)
    return guards.bind(patterns, [array.shape for array in inputs], on_sizes, {}) is not None
