"""A model as a session needs it, all of it plain data: its interface, and a plan for each kind of input."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from rushlight.compiler.explanation import describe_operation, explain
from rushlight.core import gpu
from rushlight.core.allocation import result_array
from rushlight.core.dtypes import Array
from rushlight.core.expressions import Symbol
from rushlight.core.precision import Precision
from rushlight.core.streams import DEFAULT_STREAM, borrowed
from rushlight.kernels.target import Target
from rushlight.onnx.descriptions import Labels, Map, Scores, as_dicts
from rushlight.onnx.running.preludes import LoadedPrelude, Prelude
from rushlight.runtime.driver import binder
from rushlight.runtime.executable import Needs, load
from rushlight.runtime.families import DECLINED
from rushlight.runtime.memory import address_of, dense
from rushlight.runtime.packed_weights import PackedWeight
from rushlight.runtime.program import Program
from rushlight.runtime.threads import Pool

_STREAM_SHAPE = (2,)


class Settings(NamedTuple):
    target: Target
    strict: bool
    precision: Precision


class Delivery(NamedTuple):
    """The outputs that a plan does not return, by their positions. Its results have None in their places."""

    #: The input that each is to overwrite.
    updates: Mapping[int, str] = MappingProxyType({})
    #: Those that are not computed.
    omitted: tuple[int, ...] = ()


class Plan(NamedTuple):
    #: Without its preparation, which has run.
    program: Program
    #: The model's outputs, with the number of one of the program's in the place of each tensor.
    results: list[Any]
    #: The program's last inputs: an array, the number of a random stream, or None for the default stream.
    state: tuple[Array | int | None, ...]
    #: The sizes for which it was traced.
    hints: dict[Symbol, int]
    prelude: Prelude | None
    labels: Labels

    def bind(self, inputs: Sequence[Array]) -> dict[Symbol, int] | None:
        """Return the values of the symbols for these inputs, or None if the plan is not for their shapes."""
        state_shapes = (getattr(source, "shape", _STREAM_SHAPE) for source in self.state)
        bind = binder(self.program) if self.prelude is None else self.prelude.bind
        return bind((*(array.shape for array in inputs), *state_shapes))

    def explain(self) -> str:
        tasks = self.prelude.tasks if self.prelude else ()
        first = (f"first, {describe_operation(task.operation)}" for task in tasks)
        return "\n".join([*first, explain(self.program, self.hints)])


def fill(template: Any, leaves: Sequence[Any], make_map: Callable[..., Any] = Map) -> Any:
    """Put a leaf in the place of each number."""
    kind = type(template)
    if kind is int:
        return leaves[template]
    if kind is Scores:
        return make_map(template.labels, leaves[template.values])
    if template is None:
        return None
    parts = [leaves[part] if type(part) is int else fill(part, leaves, make_map) for part in template]
    return make_map(*parts) if kind is Map else parts


class LoadedPlan:
    """A plan that is ready to run, the same whether it was just compiled or came from the cache."""

    def __init__(self, plan: Plan, weights: list[PackedWeight], slot: int | None) -> None:
        #: The slot is where the disk cache has it, if it does. Other plans share the weights while it lives.
        self.plan, self.slot, self._weights = plan, slot, weights
        self._executable = load(plan.program)
        self._prepared = self._executable.prepare([weight.array for weight in weights])
        self._prelude = plan.prelude and LoadedPrelude(plan.prelude)
        self._strings = np.array(plan.labels.strings, object)
        #: Whether the model's outputs are just the program's.
        self._is_flat = plan.results == list(range(len(plan.program.outputs)))

    def run(
        self, inputs: list[Array], streams: Sequence[Array], pool: Pool, destinations: Mapping[int, Array]
    ) -> Any:
        """Return the model's outputs, or `DECLINED` if the plan is not for these inputs.

        An output is stored in the destination that has its position, if it is known beforehand to fit.
        """
        if not self.plan.state:
            return self._run(inputs, pool, destinations)
        with ExitStack() as loans:
            state = [
                loans.enter_context(borrowed(DEFAULT_STREAM if source is None else streams[source]))
                if source is None or isinstance(source, int)
                else source
                for source in self.plan.state
            ]
            return self._run(inputs + state, pool, destinations)

    def _run(self, inputs: list[Array], pool: Pool, destinations: Mapping[int, Array]) -> Any:
        executable = self._executable
        if self._prelude and not self._prelude.extend(inputs := inputs.copy()):
            return DECLINED
        if (bindings := executable.bind(tuple([array.shape for array in inputs]))) is None:
            return DECLINED
        if destinations:
            needs = executable.needs(bindings, pool)
            memories, inputs = self._memories(needs, destinations), [*map(dense, inputs)]
            outputs = executable.run_into(self._prepared, bindings, needs, inputs, memories, address_of, pool)
        else:
            outputs = executable.run(self._prepared, bindings, inputs, pool)
        if outputs is None:
            return DECLINED
        if executable.program.is_for_gpu:
            outputs = list(map(gpu.download, outputs))
        for number in self.plan.labels.outputs:
            outputs[number] = self._strings[outputs[number], ...]
        return outputs if self._is_flat else fill(self.plan.results, outputs, as_dicts)

    def _memories(self, needs: Needs, destinations: Mapping[int, Array]) -> list[Array]:
        """Return an array for each of the program's outputs that has a buffer of its own."""
        program, results = self.plan.program, self.plan.results
        given = {results[place]: x for place, x in destinations.items() if type(results[place]) is int}
        own = (n for n, output in enumerate(program.outputs) if program.buffers.block_of(output[0]) is None)
        return [
            memory
            if (memory := given.get(number)) is not None and (memory.shape, memory.dtype) == layout[:2]
            else result_array(*layout)
            for number, layout in zip(own, needs.outputs)
        ]
