"""The one door from tensor functions to primitives: compute now, or add a node to the trace."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec

from rushlight import primitives
from rushlight.core.devices import CPU, Device
from rushlight.core.errors import DeviceError, RushlightError
from rushlight.core.sizes import Size
from rushlight.eager.state import state
from rushlight.eager.tensor import Tensor, wrap
from rushlight.primitives import Family, Primitive
from rushlight.primitives.evaluation import quietly

_Parameters = ParamSpec("_Parameters")


def apply(primitive: Primitive, *operands: Tensor, **attributes: Any) -> Tensor:
    """Apply a primitive to operands that are already promoted, with attributes in normal form."""
    device = _common_device(operands)
    if state.trace is not None:
        return state.trace.record(primitive, operands, attributes, device)
    dtype = None if primitive.checks_itself else primitive.infer(*operands, **attributes)[1]
    array = quietly(primitive.reference, *[operand._data for operand in operands], **attributes)
    result = wrap(array, device, dtype)
    if primitive.family is Family.VIEW:
        result._version = operands[0]._version
    return result


def create(primitive: Primitive, device: Device, **attributes: Any) -> Tensor:
    """Apply a primitive that has no operands."""
    if state.trace is not None:
        return state.trace.record(primitive, (), attributes, device)
    return wrap(quietly(primitive.reference, **attributes), device)


def _common_device(operands: tuple[Tensor, ...]) -> Device:
    """As in PyTorch, a 0-d tensor on the CPU goes with any device."""
    devices = {
        operand._device.type: operand._device
        for operand in operands
        if operand.ndim or operand._device is not CPU
    }
    if len(devices) > 1:
        raise DeviceError(f"tensors must be on one device, got {' and '.join(devices)}")
    return next(iter(devices.values()), CPU)


def read_sizes(tensor: Tensor) -> list[Size]:
    """The elements of a small integer or bool tensor, flattened, for use as sizes.

    Under tracing, what follows from shapes and constants stays symbolic and costs nothing. An
    element that depends on data becomes a new symbol, which ends a stage of the program.
    """
    if state.trace is not None:
        return state.trace.read_sizes(tensor)
    return [int(element) for element in tensor._data.flat]


def known_values(tensor: Tensor) -> Any:
    """The tensor's NumPy array if it can be read without making a trace depend on data, else None."""
    return tensor._data if state.trace is None else state.trace.constant_value(tensor)


@contextmanager
def located(origin: str) -> Iterator[None]:
    """Say where in the user's model the operations inside come from, for errors and for `explain`."""
    trace = state.trace
    outer = trace.origin if trace else None
    if trace:
        trace.origin = origin
    try:
        yield
    except RushlightError as error:
        error.locate(origin)
        raise
    finally:
        if trace:
            trace.origin = outer


def composition(function: Callable[_Parameters, Tensor]) -> Callable[_Parameters, Tensor]:
    """Mark a function of tensors (positional) and attributes (keywords) as one named operation."""
    name = function.__name__.lstrip("_")

    @functools.wraps(function)
    def composed(*inputs: _Parameters.args, **attributes: _Parameters.kwargs) -> Tensor:
        result = function(*inputs, **attributes)
        if state.trace is None:
            return result
        tensors = [tensor for tensor in inputs if isinstance(tensor, Tensor)]
        given = tuple(tensor is not None for tensor in inputs)
        return apply(
            primitives.composition, result, *tensors, name=name, attributes={"given": given, **attributes}
        )

    return composed
