"""A piece of an FX graph that we can run whole, and its trace for tensors of some layouts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx

import rushlight as rl
from rushlight.compiler.building import inverse
from rushlight.core import forks
from rushlight.core.devices import CPU
from rushlight.core.dtypes import Array
from rushlight.core.errors import ShapeError, UnsupportedError
from rushlight.core.sizes import is_size
from rushlight.jit.recordings import Recording
from rushlight.pytorch import interpreter
from rushlight.pytorch.compiling.layouts import Layout, Order, restrided
from rushlight.pytorch.compiling.symbols import can_evaluate, evaluate, formula_of, is_symbol
from rushlight.tensors.grad_mode import no_grad
from rushlight.tensors.tensor import Tensor, wrap


@dataclass(frozen=True, eq=False)
class Piece:
    #: It takes the inputs, the integers and the sizes. It gives the results, and the written inputs' values.
    module: fx.GraphModule
    #: Fake tensors. The frozen ones come last.
    inputs: list[torch.Tensor]
    frozen_count: int
    #: The formulas of the integers that earlier turns have computed.
    integers: list[Any]
    #: The whole graph's symbols, and the formulas in them that the piece reads.
    symbols: list[Any]
    sizes: list[Any]
    #: Fake tensors, or None for a number, and how the axes of each are to nest.
    results: list[torch.Tensor | None]
    orders: list[Order]
    #: The places of those that need not have their fakes' strides.
    free: set[int]
    #: The places of those that a training step makes and frees each time.
    recycled: set[int]
    #: The places of the inputs that it overwrites.
    written: list[int]

    @forks.cached_property
    def arithmetic(self) -> set[Any]:
        """The formulas of the integers that it takes or computes, and that are known before it runs."""
        given = {*self.integers, *self.symbols}
        values = (node.meta.get("val") for node in self.module.graph.nodes)
        formulas = {formula_of(x) for x in values if isinstance(x, torch.SymInt)}
        return {x for x in formulas if x in given or given.issuperset(getattr(x, "free_symbols", ()))}

    def run_in_pytorch(
        self, tensors: list[torch.Tensor], integers: list[int], values: Mapping[Any, int]
    ) -> Any:
        # The graph's views were traced for the fakes' strides, which a saved tensor need not have.
        given = tensors.copy()
        for place, fake in enumerate(self.inputs):
            if all(can_evaluate(formula_of(stride), values) for stride in fake.stride()):
                given[place] = restrided(
                    given[place], [evaluate(formula_of(x), values) for x in fake.stride()]
                )
        outputs = self.module(*given, *integers, *(evaluate(size, values) for size in self.sizes))
        news = [value.clone() for value in outputs[len(self.results) :]]
        for place, value in zip(self.written, news):
            tensors[place].copy_(value)
        return outputs

    def record(
        self, arrays: Sequence[Array], layouts: Sequence[Layout], numbers: Sequence[int]
    ) -> tuple[Recording, list[int | Array]]:
        """Trace the piece on dense arrays. `numbers` are the integers, and then the symbols' values.

        A program takes each of those as the length of an empty tensor, after the inputs that are not frozen.
        Return also each of the recording's weights: a frozen input's place, or an array that the trace made.
        """
        count, formulas = len(self.inputs) - self.frozen_count, [*self.integers, *self.symbols]
        stored = [wrap(array, CPU) for array in arrays]
        names = [_size_names(fake, layout) for fake, layout in zip(self.inputs[:count], layouts)]
        names += [{} if isinstance(formula, int) else {0: str(formula)} for formula in formulas]
        carriers = [wrap(np.empty((abs(number), 0), np.uint8), CPU) for number in numbers]

        def function(given: list[Tensor]) -> list[Tensor]:
            integers = [x.shape[0] * (-1 if number < 0 else 1) for x, number in zip(given[count:], numbers)]
            values = {x: value for x, value in zip(formulas, integers) if is_symbol(x)}
            tensors = [
                _as_given(*parts, values)
                for parts in zip([*given[:count], *stored[count:]], self.inputs, layouts)
            ]
            sizes = [evaluate(size, values) for size in self.sizes]
            outputs = interpreter.run(self.module, [*tensors, *integers[: len(self.integers)], *sizes])
            # A result may be an input as it was, and a new value another input's old one.
            outputs = [x.clone() if isinstance(x, Tensor) else _as_tensor(x) for x in outputs]
            for place, value in zip(self.written, outputs[len(self.results) :]):
                given[place].copy_(value.expand(tensors[place].shape).permute(layouts[place].order))
            return [x.permute(order) for x, order in zip(outputs, self.orders)]

        with no_grad():
            recording = Recording(function, [*stored[:count], *carriers], names)
        if recording.state or not set(recording.written) <= set(self.written):
            raise UnsupportedError("the graph changes state of its own")
        places = {id(array): place for place, array in enumerate(arrays)}
        return recording, [places.get(id(weight._data), weight._data) for weight in recording.weights]


def _size_names(fake: torch.Tensor, layout: Layout) -> dict[int, str]:
    formulas = {place: formula_of(fake.shape[axis]) for place, axis in enumerate(layout.order)}
    return {
        place: str(formula)
        for place, formula in formulas.items()
        if not isinstance(formula, int) and layout.order[place] not in layout.repeats
    }


def _as_given(stored: Tensor, fake: torch.Tensor, layout: Layout, values: Mapping[Any, Any]) -> Tensor:
    """Return the tensor that a dense array stands for, with its sizes in terms of the graph's symbols."""
    tensor = stored if list(layout.order) == sorted(layout.order) else stored.permute(inverse(layout.order))
    formulas = list(map(formula_of, fake.shape))
    if not layout.repeats and all(isinstance(x, int) or is_symbol(x) for x in formulas):
        return tensor
    shape = [
        evaluate(x, values) if can_evaluate(x, values) else size for x, size in zip(formulas, tensor.shape)
    ]
    own = [1 if axis in layout.repeats else size for axis, size in enumerate(shape)]
    if list(tensor.shape) != own:
        raise ShapeError(f"a tensor has shape {tuple(tensor.shape)}, and its fake tensor has {tuple(own)}")
    return tensor.reshape(own).expand(shape)


def _as_tensor(number: Any) -> Tensor:
    dtype = rl.bool if isinstance(number, bool) else rl.int64 if is_size(number) else rl.float64
    return rl.full((), number, dtype=dtype)
