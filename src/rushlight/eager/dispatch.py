"""The one door from tensor functions to primitives: compute now, or add a node to the trace."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.core.devices import CPU, Device
from rushlight.core.errors import DeviceError, RushlightError, UnsupportedError
from rushlight.core.sizes import Size
from rushlight.eager import views
from rushlight.eager.autograd.compositions import composition
from rushlight.eager.autograd.nodes import OperationNode
from rushlight.eager.state import state
from rushlight.eager.tensor import Tensor, wrap
from rushlight.primitives import Family, Primitive
from rushlight.primitives.evaluation import quietly

__all__ = ["apply", "composition", "create", "known_values", "located", "read_sizes"]

_VIEW = Family.VIEW


def apply(primitive: Primitive, *operands: Tensor, **attributes: Any) -> Tensor:
    """Apply a primitive to operands that are already promoted, with attributes in normal form."""
    trace = state.trace
    if trace is not None:
        operands = tuple(map(views.current, operands))
    device, tracked, elements = CPU, False, 0
    for operand in operands:
        if operand._seen != operand._version.updates:
            views.refresh(operand)
        if operand._requires_grad:
            tracked = state.grad_enabled
        if operand._device is not CPU:
            device = _common_device(operands)
    if trace is not None:
        result = trace.record(primitive, operands, attributes, device)
    else:
        dtype = None if primitive.checks_itself else primitive.infer(*operands, **attributes)[1]
        array = quietly(primitive.reference, *[operand._data for operand in operands], **attributes)
        result = wrap(array, device, dtype)
    if primitive.family is _VIEW and (primitive is not primitives.reshape or _is_view(result, operands[0])):
        views.attach(result, operands[0], primitive, attributes)
    if tracked:
        if result.dtype.is_floating_point and primitive is not primitives.bitcast:
            OperationNode(primitive, result, operands, attributes)
        elif result.dtype.is_complex:
            raise UnsupportedError("gradients of complex tensors are not supported: use detach()")
    return result


def _is_view(reshaped: Tensor, operand: Tensor) -> bool:
    if state.trace is not None:
        return operand._steps is None or views.can_reshape(operand, reshaped.shape)
    return operand._data.flags.c_contiguous or np.may_share_memory(reshaped._data, operand._data)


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
