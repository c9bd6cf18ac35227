"""The history that a compiled call leaves behind.

It is autograd's own, node for node, so hooks, unused results and second derivatives mean what they do in
eager code. But its saved values are outputs of the call's program, and a backward pass visits its nodes
under a trace, which makes them one program too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from rushlight import primitives
from rushlight.compiler.building import inverse
from rushlight.core import gpu, sizes
from rushlight.core.devices import Device
from rushlight.core.errors import AutogradError
from rushlight.core.expressions import Index, Symbol
from rushlight.core.guards import SizeEnvironment
from rushlight.core.sizes import Shape
from rushlight.eager import views
from rushlight.eager.autograd.nodes import Stored
from rushlight.eager.following import Segment
from rushlight.eager.programs import Programs, on_devices
from rushlight.eager.state import state
from rushlight.eager.strides import Order
from rushlight.eager.tensor import Tensor, wrap
from rushlight.eager.versions import Version


class History:
    """What the nodes of one compiled call share."""

    def __init__(
        self, environment: SizeEnvironment, traced: Callable[[SizeEnvironment], AbstractContextManager[None]]
    ) -> None:
        self.environment, self.traced = environment, traced

    def run_backward(self, visit: Callable[[], None]) -> None:
        """The nodes' sizes are in the call's symbols, so the backward pass goes on in the same ones."""
        self.environment.gives_integers = True
        with self.traced(self.environment if self.environment.hints else self.environment.at({})):
            visit()


class Recomputation:
    """How to compute the saved values of a call that expected no backward pass."""

    def __init__(
        self, programs: Programs, segment: Segment, devices: list[Device], varying: list[int]
    ) -> None:
        self._programs, self._segment, self._devices = programs, segment, devices
        #: The numbers of the memories that the caller is likely to reuse.
        self.varying = varying

    def run(self, arrays: Sequence[Any], bindings: Mapping[Symbol, int]) -> list[Any]:
        self._programs.has_met_backward = True
        outputs = self._programs.launch_for(self._segment, (), ()).run(arrays, (), bindings)
        if outputs is None:
            raise AutogradError("a size that depends on data came out differently in the backward pass")
        return on_devices(outputs, self._devices, self._segment.uses_gpu)


class SavedValues:
    """The arrays that a program's nodes need. A root is an output's number, or a memory's complement."""

    def __init__(self, environment: SizeEnvironment) -> None:
        self.environment = environment
        self._arrays: dict[int, Any] = {}
        self._later: Any = None

    def keep(
        self,
        roots: Iterable[int],
        outputs: Sequence[Any],
        memories: Sequence[Any],
        versions: Sequence[Version],
        recomputation: Recomputation | None,
    ) -> None:
        self._arrays = {
            root: outputs[root] if root >= 0 else memories[~root] for root in roots if root < len(outputs)
        }
        if recomputation is not None:
            arrays, counts = list(memories), [version.count for version in versions]
            for number in recomputation.varying:
                arrays[number], counts[number] = gpu.copied(arrays[number]), -1
            self._later = recomputation, arrays, versions, counts

    def array(self, root: int) -> Any:
        if root not in self._arrays:
            recomputation, arrays, versions, counts = self._later
            if any(count not in (-1, version.count) for version, count in zip(versions, counts)):
                raise AutogradError(
                    "a weight of a compiled module in eval mode has been modified by an inplace operation "
                    "between a call and its backward pass"
                )
            self._arrays = dict(enumerate(recomputation.run(arrays, self.environment.hints))) | self._arrays
            self._later = None
        return self._arrays[root]


class SavedValue(Stored):
    """A view of one of those arrays."""

    def __init__(
        self,
        values: SavedValues,
        root: int,
        order: Order | None,
        root_shape: tuple[Index, ...],
        steps: Sequence[views.Step],
        shape: tuple[Index, ...],
    ) -> None:
        self._values, self.root = values, root
        self.layout = order, root_shape, steps, shape

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return sizes.wrap_all(self.layout[3], self._values.environment)

    def restore(self, device: Device, version: Version) -> Tensor:
        environment, trace = self._values.environment, state.trace
        order, root_shape, steps, _ = self.layout
        array = self._values.array(self.root)
        tensor = wrap(array, device)
        tensor._version, tensor._seen = version, version.updates
        if environment.hints:
            steps = [(primitive, sizes.wrap_all(attributes, environment)) for primitive, attributes in steps]
        if order is not None:
            root_shape = tuple(root_shape[axis] for axis in order)
            steps = [(primitives.permute, {"axes": inverse(order)}), *steps]
        if trace is None:
            tensor._data = views.of_array(array, steps)
            return tensor
        trace.declare(array, sizes.wrap_all(root_shape, environment))
        return wrap(trace.replay(trace.value_of(tensor), steps), device)
