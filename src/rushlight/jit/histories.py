"""The history that a compiled call leaves behind.

It is autograd's own, node for node, so hooks, unused results and second derivatives mean what they do in
eager code. But its saved values are outputs of the call's program, and a backward pass visits its nodes
under a trace, which makes them one program too.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from rushlight import primitives
from rushlight.compiler.building import inverse
from rushlight.core import gpu, sizes
from rushlight.core.devices import Device
from rushlight.core.errors import AutogradError
from rushlight.core.expressions import Index
from rushlight.core.guards import SizeEnvironment
from rushlight.core.sizes import Shape
from rushlight.jit.following import Segment
from rushlight.jit.launching import on_devices
from rushlight.jit.programs import Programs
from rushlight.tensors import views
from rushlight.tensors.autograd.nodes import Stored
from rushlight.tensors.autograd.old_values import add_keeper
from rushlight.tensors.state import state
from rushlight.tensors.strides import Order
from rushlight.tensors.tensor import Tensor, wrap
from rushlight.tensors.versions import Version


class History:
    """What the nodes of one compiled call share."""

    def __init__(
        self,
        environment: SizeEnvironment,
        traced: Callable[[SizeEnvironment], AbstractContextManager[None]],
        first: float,
    ) -> None:
        """The nodes' numbers are above `first`."""
        self.environment, self.traced, self.first = environment, traced, first

    def run_backward(self, visit: Callable[[], None]) -> None:
        """The nodes' sizes are in the call's symbols, so the backward pass goes on in the same ones."""
        self.environment.gives_integers = True
        with self.traced(self.environment if self.environment.hints else self.environment.at({})):
            visit()


class Recomputation:
    """How to compute the saved values of calls that expected no backward pass."""

    def __init__(
        self, programs: Programs, segment: Segment, devices: list[Device], varying: set[int]
    ) -> None:
        """`varying` has the numbers of the memories that differ between calls."""
        self._programs, self._segment, self._devices, self._varying = programs, segment, devices, varying
        #: The calls that may yet need their inputs, with those.
        self._waiting: weakref.WeakKeyDictionary[SavedValues, list[Any]] = weakref.WeakKeyDictionary()
        #: The numbers of the other memories. Each is copied for those calls before it is overwritten.
        self._numbers: dict[Version, list[int]] = {}
        self._is_watching = False

    def wait(self, saved: SavedValues, memories: Sequence[Any], versions: Sequence[Version]) -> None:
        saved.recomputation = self
        inputs = self._waiting[saved] = list(memories)
        for number, version in enumerate(versions):
            if number in self._varying or (version.open_loans and version.is_shared()):
                inputs[number] = gpu.copied(inputs[number])
        if not self._is_watching:
            self._is_watching, self._numbers = True, {}
            for number, version in enumerate(versions):
                if number not in self._varying:
                    self._numbers.setdefault(version, []).append(number)
                    add_keeper(version, self)

    def before_write(self, version: Version) -> None:
        self._is_watching, copies = False, {}
        for inputs in list(self._waiting.values()):
            for number in self._numbers.get(version, ()):
                if id(array := inputs[number]) not in copies:
                    copies[id(array)] = array, gpu.copied(array)
                inputs[number] = copies[id(array)][1]

    def run(self, saved: SavedValues) -> list[Any]:
        self._programs.has_met_backward = True
        outputs = self._programs.program_for(self._segment, (), ()).run(
            self._waiting.pop(saved), (), saved.environment.hints
        )
        if outputs is None:
            raise AutogradError("a size that depends on data came out differently in the backward pass")
        return on_devices(outputs, self._devices, self._segment.uses_gpu)


class SavedValues:
    """The arrays that a program's nodes need. A root `n >= 0` is output n, and `~n` is memory n."""

    def __init__(self, environment: SizeEnvironment) -> None:
        self.environment = environment
        self._arrays: dict[int, Any] = {}
        self.recomputation: Recomputation | None = None

    def keep(self, roots: Iterable[int], outputs: Sequence[Any], memories: Sequence[Any]) -> None:
        self._arrays = {
            root: outputs[root] if root >= 0 else memories[~root] for root in roots if root < len(outputs)
        }

    def hand_out(self, values: Iterable[SavedValue]) -> None:
        """Give each its own array, so that a node that lives on keeps no other node's."""
        for value in values:
            value.array = self._arrays.get(value.root)
        self._arrays = {}

    def recomputed(self, root: int) -> Any:
        if not self._arrays:
            assert self.recomputation is not None
            self._arrays = dict(enumerate(self.recomputation.run(self)))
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
        self.array: Any = None
        self.layout = order, root_shape, steps, shape

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return sizes.wrap_all(self.layout[3], self._values.environment)

    def restore(self, device: Device, version: Version) -> Tensor:
        environment, trace = self._values.environment, state.trace
        order, root_shape, steps, _ = self.layout
        array = self._values.recomputed(self.root) if self.array is None else self.array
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
