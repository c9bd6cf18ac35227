"""Changes of dtype."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.errors import UnsupportedError
from rushlight.eager.tensor import Tensor
from rushlight.onnx.element_types import dtype_of
from rushlight.onnx.registry import operator


def _convert(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype is not dtype and dtypes.string in (x.dtype, dtype):
        raise UnsupportedError(f"a cast from {x.dtype.name} to {dtype.name} is not supported")
    return x.to(dtype)


@operator("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` bear only on the float8 types, which `dtype_of` refuses."""
    return _convert(x, dtype_of(to))


@operator("CastLike", since=15)
def cast_like(x: Tensor, target: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _convert(x, target.dtype)
