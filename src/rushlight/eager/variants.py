"""One compiled program, together with the tensors outside the function that it reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.observation import current_observer
from rushlight.compiler.pipeline import compile_graph
from rushlight.core.dtypes import Array
from rushlight.core.errors import TracingError
from rushlight.core.graph import Graph
from rushlight.eager import structures
from rushlight.eager.tensor import Tensor, wrap
from rushlight.eager.tracing import Trace
from rushlight.kernels.target import Target
from rushlight.runtime.executable import Executable, Prepared
from rushlight.runtime.native import dense
from rushlight.runtime.threads import Pool


class AliasError(TracingError):
    """A tensor that the program writes is read-only, or shares memory with another that it uses."""


class Variant:
    """The program for one kind of call. Its inputs are the arguments, then the outside tensors written."""

    def __init__(
        self,
        function: Callable[[list[Tensor]], Any],
        arguments: Sequence[Tensor],
        size_names: Sequence[Mapping[int, str]],
        target: Target,
        *,
        strict: bool = False,
    ) -> None:
        current_observer().step("Tracing")
        trace = Trace()
        outputs: list[Tensor] = []
        with trace.active():
            inputs = list(map(trace.add_input, arguments, size_names))
            self._results = structures.flatten(function(inputs), outputs)
            writes, gradients = trace.writes(), trace.gradients()
            self._gradients = structures.flatten([grad for _, grad in gradients], outputs)
            graph = trace.finish([*outputs, *(value for _, value in writes)])
        self._devices = [output._device for output in outputs]
        self.hints = trace.environment.hints

        written = {id(tensor) for tensor, _ in writes}
        captured = list(zip(trace.captured, graph.weights))
        self._state = [tensor for tensor, _ in captured if id(tensor) in written]
        self._weights = [tensor for tensor, _ in captured if id(tensor) not in written]
        self._outside_types = self._types()
        places = {id(tensor): place for place, tensor in enumerate((*arguments, *self._state))}
        # An argument is known by its place, since the next call brings another.
        owner = {id(tensor): place for place, tensor in enumerate(arguments)}.get
        self._gradient_owners = [owner(id(tensor), tensor) for tensor, _ in gradients]
        self._gradients_read = [(owner(id(tensor), tensor), grad) for tensor, grad in trace.gradients_read()]
        self._written = [places[id(tensor)] for tensor, _ in writes]
        nodes = [*graph.inputs, *(node for tensor, node in captured if id(tensor) in written)]
        assignments = [
            building.derive(primitives.assign, [nodes[place], value], nodes[place].shape)
            for place, value in zip(self._written, graph.outputs[len(outputs) :])
        ]
        weights = [node for tensor, node in captured if id(tensor) not in written]
        graph = Graph(
            nodes, weights, [*graph.nodes, *assignments], graph.outputs[: len(outputs)], graph.guards
        )
        self.executable = Executable(compile_graph(graph, target, strict=strict))
        self._prepared: tuple[list[Any], list[Array], Prepared] | None = None

    def _types(self) -> list[Any]:
        return [(tensor._data.shape, tensor.dtype) for tensor in (*self._weights, *self._state)]

    def _prepared_weights(self) -> Prepared | None:
        """The packed weights, made again if any has changed. None if one no longer fits the program."""
        stamp = [(id(weight._data), weight._version.count) for weight in self._weights]
        current = self._prepared
        if current is None or current[0] != stamp:
            if self._types() != self._outside_types:
                return None
            # Holding the arrays keeps their ids from being reused.
            arrays = [weight._data for weight in self._weights]
            current = self._prepared = stamp, arrays, self.executable.prepare(arrays)
        return current[2]

    def accepts(self, arguments: Sequence[Tensor]) -> bool:
        return (
            self.executable.bind(tuple(tensor._data.shape for tensor in (*arguments, *self._state)))
            is not None
        )

    def run(self, arguments: Sequence[Tensor], arrays: list[Array], pool: Pool) -> tuple[Any] | None:
        """The results, in a tuple of one. None if the program is not for this call.

        `arrays` hold the arguments' elements, perhaps with the axes in another order.
        """
        for owner, grad in self._gradients_read:
            if (arguments[owner] if isinstance(owner, int) else owner).grad is not grad:
                return None
        if self._state:
            if self._types() != self._outside_types:
                return None
            arguments, arrays = (
                [*arguments, *self._state],
                [*arrays, *[tensor._data for tensor in self._state]],
            )
        bindings = self.executable.bind(tuple([array.shape for array in arrays]))
        if bindings is None or (prepared := self._prepared_weights()) is None:
            return None
        working = self._writable(arguments, arrays) if self._written else arrays
        outputs = self.executable.run(prepared, bindings, working, pool)
        if outputs is None:
            return None
        for place in self._written:
            arguments[place]._version.count += 1
            if working[place] is not arrays[place]:
                np.copyto(arrays[place], working[place])
        tensors = map(wrap, outputs, self._devices)
        results = structures.unflatten(self._results, tensors)
        if self._gradient_owners:
            for owner, grad in zip(self._gradient_owners, structures.unflatten(self._gradients, tensors)):
                (arguments[owner] if isinstance(owner, int) else owner).grad = grad
        return (results,)

    def _writable(self, tensors: Sequence[Tensor], arrays: list[Array]) -> list[Array]:
        """The arrays, with a dense stand-in for each written one that generated code cannot write itself."""
        everything = (*tensors, *self._weights)
        is_shared = len({id(tensor._version) for tensor in everything}) < len(everything)
        working = list(arrays)
        for place in self._written:
            array = arrays[place]
            others = (other._data for number, other in enumerate(everything) if number != place)
            if not array.flags.writeable or (
                is_shared and any(np.may_share_memory(array, x) for x in others)
            ):
                raise AliasError(
                    "a compiled function writes to a tensor that is read-only, "
                    "or that shares memory with another of its tensors: clone() it"
                )
            working[place] = dense(array)
        return working
