"""The programs behind large eager operations. Each serves every size of its operands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight import primitives
from rushlight.compiler.building import inverse
from rushlight.core import gpu, guards
from rushlight.core.devices import CUDA
from rushlight.core.dtypes import DType, get_default_dtype
from rushlight.core.errors import RushlightError
from rushlight.core.keys import Exact
from rushlight.jit.following import FollowingTrace
from rushlight.jit.programs import Programs, on_devices
from rushlight.kernels.arithmetic import operations
from rushlight.runtime.driver import REMEMBERED_SHAPES
from rushlight.tensors.captures import may_overlap
from rushlight.tensors.dispatch import apply
from rushlight.tensors.strides import elementwise_order, order_of
from rushlight.tensors.tensor import Tensor, wrap
from rushlight.tensors.versions import Version

_MOST_PROGRAMS = 512
_MOST_LAYOUTS = 4096


@dataclass(frozen=True)
class _Layout:
    """What a program is specific to, of one operand."""

    dtype: DType
    #: The axes as they nest in memory, or None if that is in the usual order.
    order: tuple[int, ...] | None
    #: Which of them, in that order, have a size other than 1. Those are symbolic.
    free_axes: tuple[int, ...]
    rank: int
    on_gpu: bool


@functools.lru_cache(_MOST_LAYOUTS)
def _layout(dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...], on_gpu: bool = False) -> _Layout:
    order = order_of(shape, strides)
    free_axes = tuple(place for place, axis in enumerate(order or range(len(shape))) if shape[axis] != 1)
    return _Layout(dtype, order, free_axes, len(shape), on_gpu)


class Variant:
    """The program for the sizes that one trace's guards allow."""

    def __init__(self, trace: FollowingTrace, programs: Programs, results: Any) -> None:
        #: The results are None, one tensor, or a sequence of tensors and Nones.
        self._kind = type(results) if isinstance(results, list | tuple) else None
        parts = results if self._kind else [results]
        self._are_given = [part is not None for part in parts]
        outputs = [part for part in parts if part is not None]
        self._devices = [tensor._device for tensor in outputs]
        segment = trace.segment([(trace.node_of(tensor), tensor._device) for tensor in outputs])
        memories, environment = trace.captures.memories, trace.environment
        self._launch = programs.launch_for(segment, memories, ())
        self._outside = [memory.array for memory in trace.outside]
        self._written = [number for number, _ in segment.writes]
        patterns = segment.placeholders[: len(trace.inputs)]
        checked = [guard for guard in environment.guards if guard not in segment.guards_on_data()]
        self._bind = functools.lru_cache(REMEMBERED_SHAPES)(
            lambda shapes: guards.bind((node.shape for node in patterns), shapes, checked, {})
        )

    def run(self, tensors: list[Tensor], arrays: list[Any]) -> tuple[Any] | None:
        if (bindings := self._bind(tuple([array.shape for array in arrays]))) is None:
            return None
        versions = [tensor._version for tensor in tensors] if self._written else []
        if versions:
            _check_writable(self._written, arrays, versions)
        if (outputs := self._launch.run(arrays + self._outside, versions, bindings)) is None:
            return None
        if self._launch.program.uses_gpu:
            outputs = on_devices(outputs, self._devices, uses_gpu=True)
        made = map(wrap, outputs, self._devices)
        parts = [next(made) if is_given else None for is_given in self._are_given]
        return (self._kind(parts) if self._kind else parts[0],)


class _AliasError(Exception):
    """An operand that the program would write is read-only, or overlaps another."""


def _check_writable(written: Sequence[int], arrays: Sequence[Any], versions: Sequence[Version]) -> None:
    is_shared = len(set(versions)) < len(versions)
    for number in written:
        array = arrays[number]
        if not gpu.is_writable(array):
            raise _AliasError
        others = (*arrays[:number], *arrays[number + 1 :]) if is_shared or versions[number].open_loans else ()
        if others and any(may_overlap(array, other) for other in others):
            raise _AliasError


@functools.lru_cache(_MOST_PROGRAMS)
def _programs_of(function: Callable[..., Any], settings: Hashable, layouts: Hashable) -> Programs:
    """Attributes that differ only in their floats share programs, in which those become inputs."""
    return Programs()


def _without_floats(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_without_floats, value))
    return float if isinstance(value, float) else value


class _Program:
    """A function, with its attributes, on operands of these layouts, traced under this default dtype."""

    def __init__(
        self,
        function: Callable[..., Any],
        attributes: Exact,
        layouts: tuple[_Layout | None, ...],
        default: DType,
    ) -> None:
        self._function, self._attributes, self._layouts = function, attributes.value, layouts
        self._programs = _programs_of(function, _without_floats(tuple(self._attributes.items())), layouts)
        self._given = [layout for layout in layouts if layout is not None]
        self._has_kernels = all(layout.dtype in operations.DTYPES for layout in self._given)
        self._variants: list[Variant] = []

    def _trace(self, tensors: list[Tensor], arrays: list[Any]) -> Variant:
        trace, operands = FollowingTrace(self._programs.memo), []
        with trace.active():
            for number, (tensor, array, layout) in enumerate(zip(tensors, arrays, self._given)):
                names = {axis: f"size{number}_{axis}" for axis in layout.free_axes}
                operand = trace.add_input(wrap(array, tensor._device), names)
                if layout.order is not None:
                    operand = apply(primitives.permute, operand, axes=inverse(layout.order))
                operands.append(operand)
            given = iter(operands)
            results = self._function(
                *(layout and next(given) for layout in self._layouts), **self._attributes
            )
            return Variant(trace, self._programs, results)

    def run(self, tensors: list[Tensor]) -> tuple[Any] | None:
        arrays = [
            tensor._data if layout.order is None else tensor._data.transpose(layout.order)
            for tensor, layout in zip(tensors, self._given)
        ]
        for variant in self._variants:
            if (results := variant.run(tensors, arrays)) is not None:
                return results
        if not self._has_kernels:
            return None
        try:
            variant = self._trace(tensors, arrays)
        except RushlightError:
            return None  # The plain call raises it again, in terms of the user's own sizes.
        self._variants = [*self._variants, variant]
        return variant.run(tensors, arrays)


_NO_ATTRIBUTES = Exact({})
_program = functools.lru_cache(_MOST_PROGRAMS)(_Program)


@functools.lru_cache(_MOST_LAYOUTS)
def _program_for(
    function: Callable[..., Any], attributes: Exact, operands: tuple[Any, ...], default: DType
) -> _Program:
    """One look-up from exact shapes and strides, so that a repeated call analyses nothing."""
    return _program(
        function, attributes, tuple(operand and _layout(*operand) for operand in operands), default
    )


def call(
    function: Callable[..., Any], tensors: Sequence[Tensor | None], attributes: Mapping[str, Any]
) -> Any:
    operands = [
        None if x is None else (x.dtype, x._data.shape, x._data.strides, x._device is CUDA) for x in tensors
    ]
    program = _program_for(
        function,
        Exact(dict(attributes)) if attributes else _NO_ATTRIBUTES,
        tuple(operands),
        get_default_dtype(),
    )
    try:
        result = program.run([tensor for tensor in tensors if tensor is not None])
    except _AliasError:
        result = None
    return function(*tensors, **attributes) if result is None else result[0]


def call_elementwise(
    function: Callable[..., Tensor], tensors: Sequence[Tensor | None], attributes: Mapping[str, Any]
) -> Any:
    """`call`, with the result's axes lying in memory as those of its first whole operand do.

    Later calls of `view` rely on that. It also spares a transposition, and a program for each layout.
    """
    given = [x for x in tensors if x is not None]
    if all(x._data.flags.c_contiguous for x in given):
        return call(function, tensors, attributes)
    order = elementwise_order([x._data for x in given])
    if order is None:
        return call(function, tensors, attributes)
    reordered = [x if x is None or not x.ndim else _reordered(x, order) for x in tensors]
    return _reordered(call(function, reordered, attributes), inverse(order))


def _reordered(tensor: Tensor, order: Sequence[int]) -> Tensor:
    """A new base over the same memory, whose missing leading axes have size 1."""
    array = tensor._data[(None,) * (len(order) - tensor.ndim)]
    return wrap(array.transpose(order), tensor._device, tensor.dtype)
