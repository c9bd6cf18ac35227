"""Making tensors, and converting them between dtypes, devices and layouts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from rushlight import primitives
from rushlight.core import devices, dtypes, sizes
from rushlight.core.devices import CPU, Device
from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import DTypeError, ShapeError
from rushlight.core.sizes import Size, SymbolicSize
from rushlight.eager.dispatch import apply, create, read_sizes
from rushlight.eager.functions.arguments import Sizes, sizes_of
from rushlight.eager.promotion import Scalar, cast, check_fits, scalar_array, scalar_dtype
from rushlight.eager.state import state
from rushlight.eager.tensor import Tensor, literal, wrap
from rushlight.primitives.evaluation import quietly

Place: TypeAlias = "str | Device | None"


def tensor(data: Any, *, dtype: DType | None = None, device: Place = None) -> Tensor:
    """A copy of a number, nested sequences, an array or a tensor. Python's floats give float32."""
    if isinstance(data, Tensor):
        return to(data, device=device, dtype=dtype, copy=True)
    target = devices.resolve(device)
    if state.trace is not None:
        elements: Array = np.array(data if isinstance(data, list | tuple | SymbolicSize) else (), object)
        if SymbolicSize in map(type, elements.flat) and all(map(sizes.is_size, elements.flat)):
            return cast(tensor_of_sizes(list(elements.flat), elements.shape, target), dtype or dtypes.int64)
    array = np.array(data, order="C")
    if array.dtype.kind in "OUST":
        raise DTypeError(
            f"a tensor holds numbers of at most 64 bits, which this {type(data).__name__} does not"
        )
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    dtype = dtype or _inferred_dtype(data, array)
    if array.dtype != dtype.numpy:
        if dtype.is_integer and not isinstance(data, np.ndarray) and array.size:
            check_fits(array.min().item(), dtype)
            check_fits(array.max().item(), dtype)
        array = quietly(primitives.cast.reference, array, dtype=dtype)
    if state.trace is None:
        return wrap(array, target, dtype)
    return create(primitives.constant, target, value=array)


def _inferred_dtype(data: Any, array: Array) -> DType:
    """NumPy's choice, but Python's own floats and complex numbers are of single precision."""
    dtype = dtypes.from_numpy(array.dtype)
    if dtype not in (dtypes.float64, dtypes.complex128) or _holds_double(data):
        return dtype
    return dtypes.complex64 if dtype.is_complex else dtypes.float32


def _holds_double(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return any(map(_holds_double, data))
    return type(data) not in (bool, int, float, complex) and np.asarray(data).dtype.char in "dD"


def from_numpy(ndarray: Array) -> Tensor:
    """A tensor that shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy needs a NumPy array, got {type(ndarray).__name__}")
    if not ndarray.dtype.isnative:
        raise ValueError("from_numpy needs an array in this machine's byte order")
    return wrap(np.asarray(ndarray), CPU)


def as_tensor(data: Any, dtype: DType | None = None, device: Place = None) -> Tensor:
    """Like `tensor`, but shares the memory of a tensor or an array that needs no conversion."""
    if isinstance(data, np.ndarray):
        data = from_numpy(data)
    if isinstance(data, Tensor):
        return to(data, device=device, dtype=dtype)
    return tensor(data, dtype=dtype, device=device)


def tensor_of_sizes(sizes: Sequence[Size], shape: Sequence[int], device: Place = None) -> Tensor:
    """An int64 tensor of this shape whose elements are sizes, which stay symbolic under tracing."""
    target = devices.resolve(device)
    return create(primitives.from_sizes, target, values=tuple(sizes), shape=tuple(shape), dtype=dtypes.int64)


def full(
    size: Sizes, fill_value: Scalar | Tensor, *, dtype: DType | None = None, device: Place = None
) -> Tensor:
    """A tensor with one value everywhere. Without `dtype`, the value's kind decides."""
    shape, target = sizes_of((size,)), devices.resolve(device)
    if any(extent < 0 for extent in shape):
        raise ShapeError(f"a tensor cannot have a negative size, got {shape}")
    if isinstance(fill_value, Tensor | SymbolicSize):
        dtype = dtype or (fill_value.dtype if isinstance(fill_value, Tensor) else dtypes.int64)
        value = apply(primitives.reshape, to(cast(fill_value, dtype), target), shape=())
    else:
        dtype = dtype or scalar_dtype(fill_value)
        check_fits(fill_value, dtype)
        value = literal(scalar_array(fill_value, dtype), target)
    if state.trace is None:
        return wrap(np.full(tuple(map(int, shape)), value._data), target, dtype)
    return apply(primitives.expand, value, shape=shape)


def zeros(
    *sizes: Sizes, size: Sizes | None = None, dtype: DType | None = None, device: Place = None
) -> Tensor:
    """A tensor of zeros, float32 by default."""
    return full(sizes_of(sizes, size), 0, dtype=dtype or dtypes.float32, device=device)


def ones(
    *sizes: Sizes, size: Sizes | None = None, dtype: DType | None = None, device: Place = None
) -> Tensor:
    """A tensor of ones, float32 by default."""
    return full(sizes_of(sizes, size), 1, dtype=dtype or dtypes.float32, device=device)


def empty(
    *sizes: Sizes, size: Sizes | None = None, dtype: DType | None = None, device: Place = None
) -> Tensor:
    """A tensor whose values are not specified, float32 by default."""
    return zeros(*sizes, size=size, dtype=dtype, device=device)


def full_like(
    input: Tensor, fill_value: Scalar | Tensor, *, dtype: DType | None = None, device: Place = None
) -> Tensor:
    """`full`, with the shape of `input`, and by default its dtype and device."""
    return full(input.shape, fill_value, dtype=dtype or input.dtype, device=device or input.device)


def zeros_like(input: Tensor, *, dtype: DType | None = None, device: Place = None) -> Tensor:
    """`zeros`, with the shape of `input`, and by default its dtype and device."""
    return full_like(input, 0, dtype=dtype, device=device)


def ones_like(input: Tensor, *, dtype: DType | None = None, device: Place = None) -> Tensor:
    """`ones`, with the shape of `input`, and by default its dtype and device."""
    return full_like(input, 1, dtype=dtype, device=device)


def empty_like(input: Tensor, *, dtype: DType | None = None, device: Place = None) -> Tensor:
    """`empty`, with the shape of `input`, and by default its dtype and device."""
    return empty(input.shape, dtype=dtype or input.dtype, device=device or input.device)


def _number(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return read_sizes(value)[0] if value.dtype.is_integer and not value.ndim else value.item()


def arange(
    start: Any = 0, end: Any = None, step: Any = 1, *, dtype: DType | None = None, device: Place = None
) -> Tensor:
    """The numbers from `start` up to but not including `end`, `step` apart. `arange(n)` starts at 0."""
    if end is None:
        start, end = 0, start
    start, end, step = map(_number, (start, end, step))
    if step == 0 or not (end >= start if step > 0 else end <= start):
        raise ShapeError(f"arange cannot go from {start} to {end} in steps of {step}")
    if all(map(sizes.is_size, (start, end, step))):
        start, end, step = sizes_of((start, end, step))
        count = (end - start + step - (1 if step > 0 else -1)) // step
        exact, default = dtypes.int64, dtypes.int64
    else:
        start, end, step = float(start), float(end), float(step)
        if not math.isfinite(end - start):
            raise ShapeError(f"arange needs finite bounds, got {start} and {end}")
        count = math.ceil((end - start) / step)
        exact, default = dtypes.float64, dtypes.float32
    values = cast(positions(count, devices.resolve(device)), exact)
    if isinstance(step, SymbolicSize) or step != 1:
        values = values * step
    if isinstance(start, SymbolicSize) or start != 0:
        values = values + start
    return cast(values, dtype or default)


def positions(size: Size, device: Device, *, trailing: int = 0) -> Tensor:
    """0, 1, ... as int64, followed by `trailing` axes of size 1 so that it broadcasts along one axis."""
    result = create(primitives.iota, device, size=size)
    return apply(primitives.reshape, result, shape=(size, *[1] * trailing)) if trailing else result


def to(
    input: Tensor, *targets: Any, device: Place = None, dtype: DType | None = None, copy: bool = False
) -> Tensor:
    """Convert to a dtype, a device, or those of another tensor. Copies only if it must or is told to."""
    for target in targets:
        if isinstance(target, Tensor):
            device, dtype = target.device, target.dtype
        elif isinstance(target, DType):
            dtype = target
        elif isinstance(target, str | Device):
            device = target
        elif target is not None:
            raise TypeError(f"to() takes a dtype, a device or a tensor, got {type(target).__name__}")
    place = input.device if device is None else devices.resolve(device)
    result = cast(input, dtype or input.dtype)
    if result is input and (copy or place is not input.device):
        result = clone(input)
    return result if place is input.device else wrap(result._data, place, result.dtype)


def type_as(input: Tensor, other: Tensor) -> Tensor:
    """Convert to the dtype and device of `other`."""
    return to(input, other)


def clone(input: Tensor) -> Tensor:
    """The same values in new memory."""
    return apply(primitives.copy, input, order=tuple(range(input.ndim)))


def contiguous(input: Tensor) -> Tensor:
    """The tensor itself if its elements lie in row-major order, else such a copy."""
    return input if state.trace is None and input._data.flags.c_contiguous else clone(input)
