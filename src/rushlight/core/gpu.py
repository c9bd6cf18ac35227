"""The one door to CuPy, and moving arrays between the host and the GPU.

CuPy is optional and slow to import, so nothing else imports it, and this does only when asked.
"""

from __future__ import annotations

import functools
import importlib
import sys
import traceback
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from rushlight.core import dtypes, loading
from rushlight.core.dtypes import Array
from rushlight.core.errors import DeviceError
from rushlight.core.errors import OutOfMemoryError as OutOfMemoryError

#: A `cupy.ndarray`.
GpuArray: TypeAlias = Any

# Values of cudaError_t.
_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100
# The status of a failed allocation, by the class of the error.
_ALLOCATION_FAILED = {"CUDARuntimeError": 2, "CUDADriverError": 2, "CUBLASError": 3}
# CuPy's packages, and NVIDIA's, with which it finds libraries and headers.
_PACKAGES = ("cupy", "cupyx", "cupy_backends", "cuda")
# The values of cudaDeviceAttr for the two parts of the compute capability.
_CAPABILITY = (75, 76)


@functools.cache
def absence() -> str | None:
    """Why there is no GPU to use, or None if there is one."""
    try:
        with loading.one_at_a_time:
            cuda = importlib.import_module("cupy").cuda
    except Exception as error:  # A library that is missing shows as almost any kind.
        if isinstance(error, ImportError) and error.name == "cupy":
            return "CuPy is not installed: install Rushlight with its `cuda` extra"
        return f"CuPy is installed, but does not load: {str(error).strip()}"
    hidden = "the NVIDIA driver finds no GPU, or CUDA_VISIBLE_DEVICES hides it"
    try:
        if not cuda.runtime.getDeviceCount():
            return hidden
        major, minor = (cuda.runtime.deviceGetAttribute(part, 0) for part in _CAPABILITY)
    except cuda.runtime.CUDARuntimeError as error:
        if error.status == _INSUFFICIENT_DRIVER:
            return "there is no NVIDIA driver, or it is older than the CUDA that CuPy was built for"
        return hidden if error.status == _NO_DEVICE else f"CUDA does not start: {error}"
    except Exception as error:
        return f"CUDA does not start: {error}"
    return None if major >= 8 else f"the GPU has compute capability {major}.{minor}, and 8.0 is the least"


def cupy() -> Any:
    """The module `cupy`, if there is a GPU for it."""
    if reason := absence():
        raise DeviceError(f"the device 'cuda' is not available: {reason}")
    return sys.modules["cupy"]


def module(name: str) -> Any:
    """Another of CuPy's modules, such as `cupyx.scipy.special`."""
    cupy()
    with errors:
        return importlib.import_module(name)


class _Errors(AbstractContextManager[None]):
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, frames: Any) -> None:
        if error is None or not _is_cupys(error):
            return
        status = _ALLOCATION_FAILED.get(kind.__name__)
        if isinstance(error, MemoryError) or (status and status == getattr(error, "status", None)):
            raise OutOfMemoryError(f"CUDA out of memory. {error}") from None
        raise DeviceError(f"CUDA failed with {kind.__name__}: {error}") from error


def _is_cupys(error: BaseException) -> bool:
    """Say whether this is a failure of CuPy or of CUDA, rather than of the arguments or of other code.

    Their classes have no common base, and for a missing header or a failed sort they raise Python's own.
    """
    modules = [kind.__module__ for kind in type(error).__mro__]
    if isinstance(error, RuntimeError | OSError | ImportError | MemoryError):
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        modules += [frame.f_globals.get("__name__", "") for frame in frames[-1:]]
    return any(name.partition(".")[0] in _PACKAGES for name in modules)


#: `with gpu.errors:` turns CuPy's exceptions into ours. It goes around whatever allocates or launches.
errors = _Errors()


def library_of(array: Any) -> ModuleType:
    """NumPy or CuPy, for the few functions that NumPy does not hand over to CuPy by itself."""
    return np if isinstance(array, np.ndarray) else cupy()


def has_kernels(dtype: np.dtype[Any]) -> bool:
    """Whether CuPy can compute in a dtype. It can hold the storage types too, but not even copy them."""
    ours = dtypes.from_numpy(dtype)
    return not ours.storage_only and ours is not dtypes.string


def movable(array: GpuArray) -> GpuArray:
    """The same memory, in a dtype that CuPy can copy."""
    return array if has_kernels(array.dtype) else array.view(np.uint8)


def nesting(array: Any) -> tuple[list[int], list[int]]:
    """The axes from the outermost in memory to the innermost, and the order that undoes that."""
    axes = [axis for axis in range(array.ndim) if array.shape[axis] != 1 and array.strides[axis]]
    moves = dict(zip(axes, sorted(axes, key=lambda axis: -abs(array.strides[axis]))))
    order = [moves.get(axis, axis) for axis in range(array.ndim)]
    return order, sorted(range(array.ndim), key=order.__getitem__)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> GpuArray:
    """A dense array in row-major order, of any dtype but strings."""
    with errors:
        return cupy().empty(shape, dtype) if has_kernels(dtype) else cupy().empty(shape, np.uint8).view(dtype)


def upload(array: Array | GpuArray) -> GpuArray:
    """A copy on the GPU, whose axes nest as the array's do. Strings, and arrays already there, pass."""
    if not isinstance(array, np.ndarray) or array.dtype.kind in "OUST":
        return array
    with errors:
        order, back = nesting(array)
        turned = movable(array).transpose(order)
        # What an expanded array repeats crosses the bus once.
        distinct = turned[(*(slice(None) if stride else slice(1) for stride in turned.strides), ...)]
        if distinct.size == 1:
            moved = cupy().full(turned.shape, distinct.reshape(()))  # `asarray` may write -0 as +0.
        else:
            moved = cupy().asarray(distinct, order="C")
            if moved.shape != turned.shape:
                moved = cupy().broadcast_to(moved, turned.shape).copy("C")
        moved = moved.transpose(back)
    return moved if has_kernels(array.dtype) else moved.view(array.dtype)


def download(array: Array | GpuArray) -> Array:
    """A copy on the host, whose axes nest as the array's do. It waits for the GPU. Host arrays pass."""
    if isinstance(array, np.ndarray):
        return array
    order, back = nesting(array)
    with errors:
        return movable(array).transpose(order).get().transpose(back).view(array.dtype)


def dense(array: Array | GpuArray) -> GpuArray:
    """The array on the GPU in row-major order, copied only if it is not so already."""
    array = upload(array)
    if array.flags.c_contiguous:
        return array
    with errors:
        return movable(array).copy("C").view(array.dtype)


def copied(array: Array | GpuArray) -> Array | GpuArray:
    """A copy on the same side, whose axes nest as the array's do."""
    if isinstance(array, np.ndarray):
        return array.copy("K")
    with errors:
        return movable(array).copy("K").view(array.dtype)


def is_writable(array: Array | GpuArray) -> bool:
    """CuPy has no read-only arrays."""
    return not isinstance(array, np.ndarray) or array.flags.writeable


def copy_into(target: Array | GpuArray, source: Array | GpuArray) -> None:
    """`numpy.copyto` for arrays of one dtype, each on either side. They may overlap."""
    if isinstance(target, np.ndarray):
        np.copyto(target, download(source))
        return
    with errors:
        target, source = movable(target), movable(upload(source))
        # CuPy's `copyto` may be a plain copy of memory, which does not look for an overlap.
        cupy().copyto(target, source.copy() if cupy().may_share_memory(target, source) else source)


def synchronize() -> None:
    """Wait for all the work that the GPU has been given."""
    with errors:
        cupy().cuda.runtime.deviceSynchronize()
