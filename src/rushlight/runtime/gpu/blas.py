"""cuBLAS, called directly: CuPy's own wrappers refuse to run while a stream is being captured."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rushlight.core import dtypes, gpu
from rushlight.core.dtypes import DType
from rushlight.core.errors import DeviceError, UnsupportedError

# Values of cudaDataType, cublasComputeType_t, cublasMath_t, cublasGemmAlgo_t and cublasStatus_t.
_DATA_TYPES = {dtypes.float32: 0, dtypes.float64: 1, dtypes.float16: 2, dtypes.bfloat16: 14}
_COMPUTE_FLOAT32, _COMPUTE_FLOAT64, _COMPUTE_TF32 = 68, 70, 77
_NO_NARROW_REDUCTION = 16
_DEFAULT_ALGORITHM = -1
_ALLOCATION_FAILED = 3

# What NVIDIA advises for Hopper and later. Without memory of our own, each graph would be given some.
_WORKSPACE_BYTES = 32 << 20

_OPERAND = [c_void_p, c_int, c_int, c_longlong]
_PARAMETERS: dict[str, list[Any]] = {
    "cublasCreate_v2": [ctypes.POINTER(c_void_p)],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmStridedBatchedEx": [
        *(c_void_p, c_int, c_int, c_int, c_int, c_int),
        *(c_void_p, *_OPERAND, *_OPERAND, c_void_p, *_OPERAND),
        *(c_int, c_int, c_int),
    ],
}


@dataclass
class MatmulSettings:
    #: Whether float32 products may round their operands to 10 bits of fraction, for the tensor cores.
    allow_tf32: bool = False


settings = MatmulSettings()


class PlacedMatrices(NamedTuple):
    """A stack of matrices, as in `launch_lists.Matrices`, at its address."""

    address: int
    stride: int
    pitch: int
    is_transposed: bool


def load_library() -> Any:
    """The copy of cuBLAS that CuPy uses, found as CuPy finds it."""
    pathfinder = importlib.import_module("cuda.pathfinder")
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except pathfinder.DynamicLibNotFoundError as error:
        raise DeviceError(
            f"cuBLAS is not installed: install Rushlight with its `cuda` extra\n{error}"
        ) from None
    except OSError as error:
        raise DeviceError(f"cuBLAS does not load: {error}") from error


class Blas:
    """One handle, for one thread at a time."""

    def __init__(self) -> None:
        library = load_library()
        self._functions = {name: getattr(library, name) for name in _PARAMETERS}
        for name, function in self._functions.items():
            function.argtypes = _PARAMETERS[name]
        self._workspace = gpu.empty((_WORKSPACE_BYTES,), np.dtype(np.uint8))
        self._handle = c_void_p()
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._call("cublasSetMathMode", self._handle, _NO_NARROW_REDUCTION)

    def _call(self, name: str, *arguments: Any) -> None:
        status = self._functions[name](*arguments)
        if status == _ALLOCATION_FAILED:
            raise gpu.OutOfMemoryError(f"CUDA out of memory in {name}")
        if status:
            raise DeviceError(f"{name} failed with cuBLAS status {status}")

    def use(self, stream: Any) -> None:
        self._call("cublasSetStream_v2", self._handle, stream.ptr)
        # Setting the stream forgets the workspace.
        self._call("cublasSetWorkspace_v2", self._handle, self._workspace.data.ptr, _WORKSPACE_BYTES)

    def multiply(
        self, dtype: DType, sizes: Sequence[int], operands: Sequence[PlacedMatrices], *, tf32: bool
    ) -> None:
        """`sizes` are those of the batch, the rows, the depth and the columns. None is 0."""
        (batch, rows, depth, columns), (left, right, result) = sizes, operands
        if max(*sizes, *(operand.pitch for operand in operands)) >= 1 << 31:
            raise UnsupportedError(f"cuBLAS takes sizes below 2**31, but a product has {tuple(sizes)}")
        is_double = dtype is dtypes.float64
        number = ctypes.c_double if is_double else ctypes.c_float
        is_tf32 = tf32 and dtype is dtypes.float32
        compute = _COMPUTE_FLOAT64 if is_double else _COMPUTE_TF32 if is_tf32 else _COMPUTE_FLOAT32
        first, second, third = (
            (operand.address, _DATA_TYPES[dtype], operand.pitch, operand.stride)
            for operand in (right, left, result)
        )
        # To cuBLAS a line is a column, so it sees every matrix transposed, and computes right' left'.
        self._call(
            "cublasGemmStridedBatchedEx",
            *(self._handle, int(right.is_transposed), int(left.is_transposed), columns, rows, depth),
            *(ctypes.byref(number(1)), *first, *second, ctypes.byref(number(0)), *third),
            *(batch, compute, _DEFAULT_ALGORITHM),
        )
