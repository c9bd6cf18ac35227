"""Ending a stretch of a recording: running its program, and giving each tensor that is alive its values."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rushlight import primitives
from rushlight.compiler.building import inverse
from rushlight.core import dtypes, gpu
from rushlight.core.devices import CPU, CUDA, Device
from rushlight.core.errors import RushlightError
from rushlight.core.expressions import Symbol
from rushlight.core.graph import Node
from rushlight.jit.histories import History, Recomputation, SavedValue, SavedValues
from rushlight.jit.launching import BoundProgram, on_devices
from rushlight.jit.programs import Programs
from rushlight.primitives import Family
from rushlight.tensors import views
from rushlight.tensors.autograd import old_values
from rushlight.tensors.autograd.nodes import Node as HistoryNode
from rushlight.tensors.strides import Order
from rushlight.tensors.tensor import Tensor, Traced
from rushlight.tensors.versions import Version

if TYPE_CHECKING:
    from rushlight.jit.calls import Call


def arranged(array: Any, order: Order | None) -> Any:
    """Return an output, which holds its axes in this order, with the axes in their own."""
    return array if order is None else array.transpose(inverse(order))


class Settlement:
    """Runs the pending operations as one program.

    Its outputs are the memory of the live tensors, the sizes that depend on data, and the saved values.
    """

    def __init__(self, call: Call, history: History, *, lazily: bool) -> None:
        self._call, self._history = call, history
        self.captures = call.captures
        self._outputs: list[tuple[Node, Device]] = []
        #: For each pending memory that is in use: its output, the order of its axes, and its tensors.
        self.homes: dict[Version, tuple[int, Order | None, list[Tensor]]] = {}
        self._find_tensors()
        #: Each symbol that the program reads from data, and the output that has its value.
        self.sizes_read: dict[Symbol, int] = {
            symbol: self._add_output(call.add(_as_tensor(symbol)), CPU) for symbol in call.sizes_found()
        }
        self._needed_now = len(self._outputs)
        self.saved = SavedValues(call.environment)
        self._saves: list[tuple[Any, int, tuple[Any, ...]]] = []
        self._find_saved_values()
        self.is_lazy = lazily and not self.captures.written
        self._whole = call.segment(self._outputs)
        self.segment = (
            replace(self._whole, outputs=self._whole.outputs[: self._needed_now])
            if self.is_lazy
            else self._whole
        )
        self.devices = [device for _, device in self._outputs]
        self.bound_program: BoundProgram | None = None
        self.recomputation: Recomputation | None = None
        #: Whether the primitives' NumPy definitions had to stand in for the program.
        self.is_interpreted = False

    def _add_output(self, node: Node, device: Device) -> int:
        self._outputs.append((node, device))
        return len(self._outputs) - 1

    def _find_tensors(self) -> None:
        call = self._call
        live = {
            id(x): x
            for reference in call.tensors
            if (x := reference()) is not None and type(x._data) is Traced
        }
        for tensor in live.values():
            version = views.current(tensor)._version
            if version not in self.homes:
                whole, order = version.value, version.order
                if order is not None:
                    whole = call.replay(whole, [(primitives.permute, {"axes": order})])
                self.homes[version] = self._add_output(whole.node, tensor._device), order, []
            self.homes[version][2].append(tensor)

    def _find_saved_values(self) -> None:
        """Find where each value that a live node of autograd has saved will lie."""
        call = self._call
        self._nodes = list(dict.fromkeys(x for reference in call.histories if (x := reference()) is not None))
        memories = self.captures.by_version
        own_outputs: dict[Node, int] = {}
        for node in self._nodes:
            for place, saved in enumerate(() if node.is_released else node.saved):
                if not saved or type(saved[0]) is not Traced:
                    continue
                value, dtype, device, version, count = saved
                # The value lies in its tensor's memory, unless that has been written or is gone.
                roots = {x.placeholder: ~x.number for x in memories.get(version, ()) if not x.writes}
                order = None
                if version in self.homes and version.count == count:
                    roots[version.value.node], order, _ = self.homes[version]
                root, steps = _view_of(value.node, roots)
                if root not in roots:
                    if root not in own_outputs:
                        own_outputs[root] = self._add_output(root, device)
                    roots[root], order, version = own_outputs[root], None, Version()
                stored = SavedValue(self.saved, roots[root], order, root.shape, steps, value.node.shape)
                self._saves.append((node, place, (stored, dtype, device, version, version.count)))

    def run(self, programs: Programs, steady: Collection[int], *, compiles: bool, runs: bool) -> None:
        segment = self.segment
        is_empty = not (segment.outputs or segment.writes or segment.effects)
        if compiles and not is_empty:
            self.bound_program = programs.program_for(segment, self.captures.memories, steady)
        if runs:
            self._finish(programs, [] if is_empty else self._outputs_of_program())

    def _outputs_of_program(self) -> list[Any]:
        outputs = None
        if self.bound_program is not None:
            try:
                outputs = self.bound_program.run(
                    *self.captures.arrays_and_versions(), self._call.environment.hints
                )
            except RushlightError as error:
                if error.is_clean:
                    self._salvage(error)
                raise
        if outputs is not None:
            return on_devices(outputs, self.devices, self.segment.uses_gpu)
        # The call has raised, or the sizes that Python saw came from NumPy, which rounds differently.
        self.is_interpreted = True
        try:
            return self._interpret()
        except RushlightError as error:
            self._salvage(error)
            raise

    def _finish(self, programs: Programs, outputs: list[Any]) -> None:
        memories = self.captures.memories
        if len(outputs) < len(self._outputs):
            whole = replace(self._whole, environment=self._call.environment.at({}))
            varying = {memory.number for memory in memories if id(memory.array) in self._call.varying}
            self.recomputation = Recomputation(programs, whole, self.devices, varying)
        if self._saves:
            values = [saved[0] for _, _, saved in self._saves]
            self.saved.keep([value.root for value in values], outputs, [memory.array for memory in memories])
            self.saved.hand_out(values)
            if self.recomputation is not None:
                self.recomputation.wait(self.saved, *self.captures.arrays_and_versions())
        self._deliver(outputs)

    def _interpret(self) -> list[Any]:
        for node in self.segment.effects:
            self._call.example(node)
        outputs = list(map(self._by_numpy, self.segment.outputs, self.devices))
        self._write(self.segment.writes)
        return outputs

    def _by_numpy(self, node: Node, device: Device) -> Any:
        array = np.array(self._call.example(node), order="C")
        return gpu.upload(array) if device is CUDA else array

    def _write(self, writes: Iterable[tuple[int, Node]]) -> None:
        for number, value in [(number, self._by_numpy(node, CPU)) for number, node in writes]:
            memory = self.captures.memories[number]
            gpu.copy_into(memory.array, value)
            memory.version.count += 1

    def _salvage(self, error: RushlightError) -> None:
        """After a failure that has written nothing, compute what was recorded before the node that failed."""
        nodes = self.segment.nodes
        for node, line in self._call.unchecked.items():
            try:
                self._call.example(node)
            except RushlightError:
                error.locate(str(line))
                error.add_note(
                    "The error showed only when the program ran, so the Python after that line has run."
                )
                lost = set(nodes[nodes.index(node) :]).difference(nodes[: nodes.index(node)])
                pairs = zip(self.segment.outputs, self.devices)
                outputs = [None if x in lost else self._by_numpy(x, device) for x, device in pairs]
                self._write(write for write in self.segment.writes if write[1] not in lost)
                self._saves = []
                self._deliver(outputs)
                return

    def lose_the_rest(self) -> None:
        """Mark the tensors that got no values, and restore any `data` or `grad` that was set to one."""
        is_whole = True
        for _, _, tensors in self.homes.values():
            for tensor in tensors:
                if type(tensor._data) is Traced:
                    is_whole = False
                    tensor._data.trace = tensor._version.value.trace = None
        for tensor, fields in () if is_whole else reversed(self._call.earlier):
            holder = tensor._grad if "_grad" in fields else tensor
            if holder is not None and type(holder._data) is Traced:
                vars(tensor).update(fields)
        self.homes = {version: (number, order, []) for version, (number, order, _) in self.homes.items()}
        self._nodes, self._saves = [], []

    def _deliver(self, outputs: list[Any]) -> None:
        call, is_symbolic = self._call, bool(self._call.environment.hints)
        for version, (number, order, tensors) in self.homes.items():
            if outputs[number] is None:
                continue
            whole = arranged(outputs[number], order)
            for tensor in tensors:
                shape = tensor._data.shape
                tensor._data = (
                    whole if tensor._steps is None else views.of_array(whole, views.steps_of(tensor))
                )
                if is_symbolic:
                    call.declare(tensor._data, shape)
                    if isinstance(tensor._node, HistoryNode) and tensor._node.number > call.first_history:
                        tensor._node.shape = shape
            version.value, version.order, version.is_result = None, None, True
        for node, place, saved in self._saves:
            node.saved[place] = saved
        for node in self._nodes:
            node.call = node.call or self._history
            if node.keeps_old_values:
                old_values.register(node)


def _as_tensor(symbol: Symbol) -> Node:
    attributes = {"values": (symbol.expression,), "shape": (), "dtype": dtypes.int64}
    return Node(primitives.from_sizes, (), attributes, (), dtypes.int64)


def _view_of(node: Node, roots: Collection[Node | None]) -> tuple[Node, list[views.Step]]:
    """Return the node that this one is a view of, one of `roots` if possible, and the steps from there."""
    chain = [node]
    while chain[-1] not in roots and chain[-1].primitive.family is Family.VIEW:
        chain.append(chain[-1].operands[0])
    if chain[-1] not in roots:
        # A reshape of another view may be a copy, which the program makes sooner than NumPy.
        for place, each in enumerate(chain[:-1]):
            if each.primitive is primitives.reshape and any(
                x.primitive is not primitives.reshape for x in chain[place:-1]
            ):
                del chain[place + 1 :]
                break
    return chain[-1], [(each.primitive, each.attributes) for each in reversed(chain[:-1])]
