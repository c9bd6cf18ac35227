"""ONNX Runtime's handles on values and devices. Their memory is always the host's."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.core.allocation import Bytes
from rushlight.core.capacity import check_memory
from rushlight.core.dtypes import Array
from rushlight.core.errors import ArgumentError, DeviceError, DTypeError, ShapeError, UnsupportedError
from rushlight.onnx import element_types

_DEVICE_TYPES = {"cpu": 0, "cuda": 1}


@dataclass(frozen=True)
class OrtDevice:
    """A device: the CPU, or a GPU by its number."""

    _type: int
    _id: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        """Return the device "cpu" or "cuda"."""
        if (kind := _DEVICE_TYPES.get(ort_device_name.lower())) is None:
            raise DeviceError(f"the devices are 'cpu' and 'cuda', got {ort_device_name!r}")
        return OrtDevice(kind, device_id)

    def device_type(self) -> int:
        """Return 0 for the CPU, and 1 for a GPU."""
        return self._type

    def device_id(self) -> int:
        """Return the device's number."""
        return self._id


def _require_host(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise DeviceError(
            f"an OrtValue or a bound buffer must be on the device 'cpu', got {device_type!r}. "
            "A session on the GPU copies its inputs and outputs itself"
        )


def _numpy_dtype(element_type: Any) -> np.dtype[Any]:
    """Return the dtype for a NumPy type, or for one of ONNX's numbers."""
    is_number = isinstance(element_type, int)
    dtype = element_types.dtype_of(element_type) if is_number else dtypes.from_numpy(np.dtype(element_type))
    if dtype is dtypes.string or dtype.bits < 8:  # ONNX Runtime packs those, and we give each a byte.
        raise UnsupportedError(f"an OrtValue cannot be made for elements of {dtype.name}")
    return dtype.numpy


def _layout(shape: Sequence[int], element_type: Any) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    sizes, dtype = tuple(map(operator.index, shape)), _numpy_dtype(element_type)
    if min(sizes, default=0) < 0:
        raise ShapeError(f"a tensor's sizes must not be negative, got {list(sizes)}")
    return sizes, dtype, math.prod(sizes) * dtype.itemsize


def array_at(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> Array:
    """Return a view of the caller's memory, which the caller must keep alive."""
    _require_host(device_type)
    sizes, dtype, byte_count = _layout(shape, element_type)
    if not byte_count:  # PyTorch gives an empty tensor the address 0.
        return np.empty(sizes, dtype)
    if operator.index(address) <= 0:
        raise ArgumentError(f"buffer_ptr must be the address of {byte_count:,} bytes, got {address}")
    return np.asarray(Bytes(operator.index(address), byte_count, None)).view(dtype).reshape(sizes)


def _element_type(array: Array) -> int:
    return element_types.number_of(dtypes.from_numpy(array.dtype))


def _type_of(content: Any) -> str:
    """Return a value's type as ONNX spells it. A dict holds Python's numbers, which were 32-bit floats."""
    match content:
        case np.ndarray():
            return f"tensor({element_types.name_of(_element_type(content))})"
        case [first, *_]:
            return f"seq({_type_of(first)})"
        case dict() if content:
            key, value = next(iter(content.items()))
            names = {str: "string", int: "int64", float: "float"}
            return f"map({names[type(key)]},tensor({names[type(value)]}))"
    raise ArgumentError("this OrtValue is empty, so its type is not known")


class OrtValue:
    """A tensor whose memory a session reads or writes in place, or any other output of a session.

    One comes from `ortvalue_from_numpy`, `ortvalue_from_shape_and_type`, `from_dlpack` or a run.
    """

    def __init__(self, content: Any) -> None:
        #: An array, a list, a dict, or None.
        self._content = content

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """Return a value that shares the array's memory, or has a copy if that is not in row-major order."""
        _require_host(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise DTypeError(f"an OrtValue is made from a NumPy array, got {type(numpy_obj).__name__}")
        return cls(np.asarray(numpy_obj, _numpy_dtype(numpy_obj.dtype), order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """Return a value that reads the array's bits as this type, such as uint16 as bfloat16."""
        dtype = _numpy_dtype(onnx_element_type)
        if data.itemsize != dtype.itemsize:
            raise DTypeError(f"elements of {data.dtype} cannot be read as {dtype}, which has another size")
        return cls(cls.ortvalue_from_numpy(data)._tensor.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """Return a new tensor of zeros. `element_type` is a NumPy type, or one of ONNX's numbers."""
        _require_host(device_type)
        sizes, dtype, byte_count = _layout(shape, element_type)
        check_memory(byte_count, "a tensor")
        return cls(np.zeros(sizes, dtype))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """Return a value that shares the memory of another library's tensor."""
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    @property
    def _tensor(self) -> Array:
        if not self.is_tensor():
            held = "nothing" if self._content is None else f"a {type(self._content).__name__}"
            raise ArgumentError(f"this needs an OrtValue that holds a tensor, but it holds {held}")
        return self._content

    def numpy(self) -> Array:
        """Return the tensor as an array that shares its memory."""
        return self._tensor.view()

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Overwrite the tensor with as many elements of the same dtype."""
        tensor, source = self._tensor, np.asarray(data)
        if source.dtype != tensor.dtype or source.size != tensor.size:
            raise ArgumentError(
                f"the update must have {tensor.size} elements of {tensor.dtype}, "
                f"got {source.size} of {source.dtype}"
            )
        np.copyto(tensor, source.reshape(tensor.shape))

    def shape(self) -> list[int]:
        """Return the tensor's sizes."""
        return list(self._tensor.shape)

    def data_type(self) -> str:
        """Return the type as ONNX spells it, such as "tensor(float)"."""
        return _type_of(self._content)

    def element_type(self) -> int:
        """Return ONNX's number for the tensor's dtype."""
        return _element_type(self._tensor)

    def data_ptr(self) -> int:
        """Return the address of the tensor's first element."""
        return self._tensor.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        """Return the size of the tensor's memory."""
        return self._tensor.nbytes

    def device_name(self) -> str:
        """Return "cpu"."""
        return "cpu"

    def has_value(self) -> bool:
        """Return False for an empty optional, and for a bound output that no run has made yet."""
        return self._content is not None

    def is_tensor(self) -> bool:
        """Return whether this holds a tensor."""
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Return whether this holds a sequence of tensors."""
        return isinstance(self._content, list) and all(isinstance(x, np.ndarray) for x in self._content)

    def is_sparse_tensor(self) -> bool:
        """Return False: every tensor is dense."""
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()


def content_of(value: Any) -> Any:
    """Return what an `OrtValue` holds, and anything else as it is."""
    return value._content if isinstance(value, OrtValue) else value
