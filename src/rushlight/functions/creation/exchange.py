"""Sharing memory with other libraries: NumPy's arrays, Python's buffers and DLPack."""

from __future__ import annotations

import ctypes
from contextlib import nullcontext
from typing import Any

import numpy as np

from rushlight.core import dtypes, gpu
from rushlight.core.devices import CPU, CUDA, Device
from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import ArgumentError, DeviceError, DTypeError
from rushlight.functions.arguments.options import Place, dtype_or, leaf
from rushlight.functions.creation.conversion import to
from rushlight.tensors.observing import doubt
from rushlight.tensors.tensor import Tensor, wrap

#: DLPack's number for ordinary memory, and the device's index.
_HOST = (1, 0)
_GPU = (2, 0)
#: The kinds of memory that are the GPU's: its own, and managed memory.
_GPU_KINDS = (2, 13)
#: DLPack's number for the stream that CUDA calls 0.
_DEFAULT_STREAM = 1
_UNSIGNED_CODE = 1
#: DLPack's codes for the dtypes that NumPy cannot exchange. They pass through it as unsigned integers.
_CODES = {
    dtypes.bfloat16: 4,
    dtypes.float8_e4m3fn: 10,
    dtypes.float8_e4m3fnuz: 11,
    dtypes.float8_e5m2: 12,
    dtypes.float8_e5m2fnuz: 13,
    dtypes.float8_e8m0fnu: 14,
}


def from_numpy(ndarray: Array) -> Tensor:
    """A tensor that shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy needs a NumPy array, got {type(ndarray).__name__}")
    if not ndarray.dtype.isnative:
        raise ArgumentError("from_numpy needs an array in this machine's byte order")
    return _borrowed(ndarray, CPU)


def _borrowed(array: Any, device: Device) -> Tensor:
    """Return a tensor over memory that another library can change."""
    doubt("shares a tensor's memory with another library")
    tensor = wrap(array, device)
    if device is CUDA:
        tensor._version.share_for_good()
    else:
        tensor._data = tensor._version.borrow(array)
    return tensor


def frombuffer(
    buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A 1-d tensor that shares the memory of a buffer: `count` elements, or all, from byte `offset` on."""
    return leaf(
        _borrowed(np.frombuffer(buffer, dtype_or(dtype, dtypes.uint8).numpy, count, offset), CPU),
        requires_grad,
    )


class _Description(ctypes.Structure):
    """The beginning of DLPack's `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The beginning of `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("description", _Description),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _description(capsule: Any) -> _Description:
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Description.from_address(_capsule_pointer(capsule, name))
    if name != b"dltensor_versioned":
        raise ArgumentError("this is not a DLPack capsule, or it has been used: each can be used only once")
    managed = _Versioned.from_address(_capsule_pointer(capsule, name))
    if managed.major != 1:
        raise BufferError(f"DLPack {managed.major} is not supported: only version 1 is")
    return managed.description


class _Offer:
    """A capsule, in the form that NumPy takes."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


class _Writable:
    """The memory of an array, which this keeps alive, without its read-only flag."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def _host_array(capsule: Any) -> Array:
    """Take a capsule's memory. Only a versioned one can be read-only, but NumPy takes the others for so."""
    is_versioned = _capsule_name(capsule) == b"dltensor_versioned"
    array = np.from_dlpack(_Offer(capsule))
    return array if is_versioned else np.asarray(_Writable(array))


def from_dlpack(ext_tensor: Any, *, device: Place = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of any object with `__dlpack__`, or of a DLPack capsule."""
    if hasattr(ext_tensor, "__dlpack__"):
        order = {}
        if hasattr(ext_tensor, "__dlpack_device__") and ext_tensor.__dlpack_device__()[0] in _GPU_KINDS:
            # The producer makes our stream wait for its own work.
            order["stream"] = gpu.cupy().cuda.get_current_stream().ptr or _DEFAULT_STREAM
        try:
            capsule = ext_tensor.__dlpack__(max_version=(1, 0), **order)
        except TypeError:  # The protocol's way to meet a producer from before version 1.
            capsule = ext_tensor.__dlpack__(**order)
    elif type(ext_tensor).__name__ == "PyCapsule":
        capsule = ext_tensor
    else:
        raise TypeError(f"from_dlpack needs an object with __dlpack__, got {type(ext_tensor).__name__}")
    description = _description(capsule)
    on_gpu = description.device[0] in _GPU_KINDS
    if on_gpu and description.device[1]:
        raise DeviceError(f"a process uses one GPU, 'cuda:0', and this is on 'cuda:{description.device[1]}'")
    kind = (description.code, description.bits)
    special = next((dtype for dtype, code in _CODES.items() if kind == (code, dtype.bits)), None)
    if special:
        description.code = _UNSIGNED_CODE
    try:
        if on_gpu:
            with gpu.errors:
                array = gpu.cupy().from_dlpack(capsule)
        else:
            array = _host_array(capsule)
    finally:
        description.code = kind[0]
    shared = _borrowed(array.view(special.numpy) if special else array, CUDA if on_gpu else CPU)
    result = to(shared, device=device, copy=bool(copy))
    if copy is False and result is not shared:
        raise ArgumentError(f"moving to the device {device} takes a copy, which copy=False forbids")
    return result


def to_dlpack(tensor: Tensor) -> Any:
    """Return a DLPack capsule of the tensor's memory, which one call of any `from_dlpack` can take."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"to_dlpack needs a tensor, got {type(tensor).__name__}")
    tensor = tensor.detach()
    # Every library takes a capsule without a version, but that cannot say that memory is read-only.
    is_writable = tensor._device is CUDA or tensor.numpy().flags.writeable
    return dlpack_capsule(tensor, max_version=None if is_writable else (1, 0))


def dlpack_capsule(
    input: Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule of the tensor's memory, for another library's `from_dlpack`."""
    if input.requires_grad:
        raise BufferError("a tensor that requires a gradient cannot be exported: use tensor.detach()")
    if input.dtype.bits < 8 or input.dtype is dtypes.string:
        raise DTypeError(f"a tensor of {input.dtype.name} cannot be exported through DLPack")
    if input._device is CUDA:
        input.data_ptr()  # From now on, whoever has the address can write.
    array: Any = gpu.upload(input._data) if input._device is CUDA else input.numpy()
    if input.dtype in _CODES:
        array = array.view(f"u{input.dtype.itemsize}")
    with gpu.errors if input._device is CUDA else nullcontext():
        capsule = array.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)
    if input.dtype in _CODES:
        _description(capsule).code = _CODES[input.dtype]
    return capsule


def dlpack_device(input: Tensor) -> tuple[int, int]:
    """DLPack's number for the kind of memory that holds the tensor, and the device's index."""
    return _GPU if input._device is CUDA else _HOST
