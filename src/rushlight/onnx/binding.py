"""ONNX Runtime's `IOBinding`: runs that read and write the caller's memory.

A bound output takes one of three ways into its memory. If nothing else overlaps it, the program stores
there. If it is exactly one input, the program is compiled to update that input. Otherwise it is copied
there after the run, when no input is read any more.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rushlight.core.dtypes import Array
from rushlight.core.errors import ArgumentError, InputError
from rushlight.onnx.inputs import misfit
from rushlight.onnx.values import OrtValue, array_at, content_of
from rushlight.runtime.memory import address_of

if TYPE_CHECKING:
    from rushlight.onnx.session import InferenceSession


class _Output(NamedTuple):
    value: OrtValue
    #: Whether the caller gave the memory. What a run made is reused for as long as the output fits it.
    is_callers: bool


class _Routes(NamedTuple):
    """By the outputs' positions: all that have memory, those that are stored straight, and the updates."""

    memories: dict[int, Array]
    destinations: dict[int, Array]
    updates: dict[int, str]


class _Span(NamedTuple):
    start: int
    end: int
    #: An input's name, or an output's position.
    owner: str | int


def _spans(owner: str | int, value: Any) -> Iterator[_Span]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _spans(owner, item)
    elif hasattr(value, "__array__") and (array := np.asarray(value)).size:
        if array.flags.c_contiguous:
            yield _Span(start := address_of(array), start + array.nbytes, owner)
        else:
            yield _Span(*np.lib.array_utils.byte_bounds(array), owner)


def _overlapping(values: Mapping[str | int, Any]) -> list[list[str | int]]:
    """Return the values' keys in groups, such that no two groups share memory."""
    groups: list[list[str | int]] = []
    end = 0
    for span in sorted((x for item in values.items() for x in _spans(*item)), key=lambda span: span.start):
        if span.start >= end:
            groups.append([])
        groups[-1].append(span.owner)
        end = max(end, span.end)
    return groups


def _fits(memory: Array, value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.shape == memory.shape and value.dtype == memory.dtype


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`, which are read and written in place.

    An output may share memory with inputs, as a recurrent state or a KV cache does. The results are those
    of reading all inputs first.
    """

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        #: By their positions among the model's outputs, in the order in which they were first bound.
        self._outputs: dict[int, _Output] = {}
        #: Worked out by the first run after a change.
        self._routes: _Routes | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Bind an array, which each run reads as it is then."""
        if name not in self._session._input_names:
            known = ", ".join(f'"{name}"' for name in self._session._input_names)
            raise InputError(f'there is no input "{name}": the model takes {known}')
        value = content_of(arr_on_cpu)
        self._inputs[name], self._routes = list(value) if isinstance(value, list) else value, None

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Bind an `OrtValue`, which each run reads as it is then."""
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Bind row-major memory by its address. The caller must keep it alive."""
        self.bind_cpu_input(name, array_at(device_type, element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Ask for an output: in row-major memory at `buffer_ptr`, or else in memory that the run makes."""
        if buffer_ptr is None:
            if device_type.lower() not in ("cpu", "cuda" if self._session._runner.on_gpu else "cpu"):
                raise ArgumentError(f"the session does not run on the device {device_type!r}")
            self._bind_output(name, _Output(OrtValue(None), is_callers=False))
        elif element_type is None or shape is None:
            raise ArgumentError("an output with a buffer_ptr needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(array_at(device_type, element_type, shape, buffer_ptr)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Have each run write an output into a tensor, which must have its shape and dtype."""
        if not isinstance(ortvalue, OrtValue):
            raise ArgumentError(f'output "{name}" must be an OrtValue, got {type(ortvalue).__name__}')
        if not ortvalue._tensor.flags.writeable:
            raise ArgumentError(f'output "{name}" is bound to memory that is read-only')
        self._bind_output(name, _Output(ortvalue, is_callers=True))

    def _bind_output(self, name: str, output: _Output) -> None:
        (position,) = self._session._positions_of([name])
        self._outputs[position], self._routes = output, None

    def get_outputs(self) -> list[OrtValue]:
        """Return the bound outputs, in the order in which they were bound."""
        return [output.value for output in self._outputs.values()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Return copies of the bound outputs, in the forms that `InferenceSession.run` gives."""
        return [copy.deepcopy(output.value._content) for output in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        """Forget the inputs."""
        self._inputs, self._routes = {}, None

    def clear_binding_outputs(self) -> None:
        """Forget the outputs."""
        self._outputs, self._routes = {}, None

    def synchronize_inputs(self) -> None:
        """Return at once, since no input is copied in the background."""

    def synchronize_outputs(self) -> None:
        """Return at once, since a run ends only when its outputs are written."""

    def _run(self) -> None:
        if not self._outputs:
            raise ArgumentError("no output is bound: call bind_output or bind_ortvalue_output")
        runner = self._session._runner
        memories, destinations, updates = self._routes = self._routes or self._find_routes()
        results = runner.run(self._inputs, destinations, updates, wanted=self._outputs)
        copies = []
        for position, output in self._outputs.items():
            memory, result = memories.get(position), results[position]
            if memory is not None and _fits(memory, result):
                if result is not memory:
                    copies.append((memory, result))
            elif memory is not None and output.is_callers:
                raise misfit(runner.interface.outputs[position].name, result, memory)
            else:
                self._outputs[position], self._routes = _Output(OrtValue(result), is_callers=False), None
        for memory, result in copies:
            np.copyto(memory, result)  # An update is a view of that memory, which NumPy does not copy.

    def _find_routes(self) -> _Routes:
        memories = {place: x.value._content for place, x in self._outputs.items() if x.value.is_tensor()}
        destinations, updates = {}, {}
        for group in _overlapping({**self._inputs, **memories}) if memories else ():  # type: ignore[dict-item]
            names = [owner for owner in group if isinstance(owner, str)]
            positions = [owner for owner in group if isinstance(owner, int)]
            if len(positions) != 1 or len(names) > 1:
                continue
            memory = memories[position := positions[0]]
            if not _is_plain(memory):
                continue
            if not names:
                destinations[position] = memory
            elif self._outputs[position].is_callers and _is_same(memory, self._inputs[names[0]]):
                updates[position] = names[0]
        return _Routes(memories, destinations, dict(sorted(updates.items())))


def _is_plain(array: Array) -> bool:
    """Return whether generated code can write to this array."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and flags.writeable and array.dtype != object


def _is_same(memory: Array, value: Any) -> bool:
    return _fits(memory, value) and _is_plain(value) and address_of(value) == address_of(memory)
