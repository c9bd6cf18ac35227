"""A model as a session needs it, all of it plain data: its interface, and a plan for each kind of input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

from rushlight.core import loading
from rushlight.core.dtypes import Array
from rushlight.core.expressions import Symbol
from rushlight.core.streams import borrowed
from rushlight.onnx.definitions import Map, ModelMetadata, ValueDefinition
from rushlight.runtime.executable import Executable
from rushlight.runtime.program import Program
from rushlight.runtime.shared_weights import Weight
from rushlight.runtime.threads import Pool


class Interface(NamedTuple):
    required: tuple[ValueDefinition, ...]
    overridable: tuple[ValueDefinition, ...]
    outputs: tuple[ValueDefinition, ...]
    metadata: ModelMetadata
    #: The first state of each random stream that a node with a seed has to itself.
    streams: tuple[Array, ...]


class Plan(NamedTuple):
    #: Without its preparation, which has run.
    program: Program
    #: The model's outputs, with the number of one of the program's in the place of each tensor.
    results: list[Any]
    #: The program's last inputs: an array, the number of a random stream, or None for the default stream.
    state: tuple[Array | int | None, ...]
    #: The sizes for which it was traced.
    hints: dict[Symbol, int]


def fill(template: Any, leaves: Sequence[Any], make_map: Callable[..., Any] = Map) -> Any:
    """Put a leaf in the place of each number."""
    if type(template) is int:
        return leaves[template]
    if template is None:
        return None
    parts = [fill(part, leaves, make_map) for part in template]
    return make_map(*parts) if type(template) is Map else parts


def _as_dicts(keys: Array, values: Array) -> Any:
    names, rows = keys.tolist(), values.tolist()
    return dict(zip(names, rows)) if values.ndim == 1 else [dict(zip(names, row)) for row in rows]


def _default_stream() -> Array:
    with loading.one_at_a_time:
        from rushlight.functions.randomness.generator import default_generator

    return default_generator._state._data


@dataclass(eq=False)
class LoadedPlan:
    """A plan that is ready to run, the same whether it was just compiled or came from the cache."""

    plan: Plan
    executable: Executable
    #: Arrays of Python's objects, such as strings, stand for themselves.
    weights: list[Weight | Array]
    #: Where the cache has it, if it does.
    slot: int | None = None

    def __post_init__(self) -> None:
        arrays = (weight.data if isinstance(weight, Weight) else weight for weight in self.weights)
        self._prepared = self.executable.restore(arrays)

    def run(self, inputs: list[Array], streams: Sequence[Array], pool: Pool) -> list[Any] | None:
        """The model's outputs, or None if the plan is not for these inputs."""
        if not self.plan.state:
            return self._run(inputs, pool)
        with ExitStack() as loans:
            state = [
                loans.enter_context(borrowed(_default_stream() if source is None else streams[source]))
                if source is None or isinstance(source, int)
                else source
                for source in self.plan.state
            ]
            return self._run(inputs + state, pool)

    def _run(self, inputs: list[Array], pool: Pool) -> list[Any] | None:
        bindings = self.executable.bind(tuple([array.shape for array in inputs]))
        outputs = None if bindings is None else self.executable.run(self._prepared, bindings, inputs, pool)
        return None if outputs is None else self._results(outputs)

    def _results(self, outputs: list[Array]) -> list[Any]:
        return fill(self.plan.results, outputs, _as_dicts)
