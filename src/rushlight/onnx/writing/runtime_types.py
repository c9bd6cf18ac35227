"""Dtypes that ONNX Runtime has no kernel for, and the wider ones that give the same result."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.dtypes import DType, int8, int16, int32, int64, uint8, uint16, uint32, uint64

_BOOL = dtypes.bool
_NARROW = (_BOOL, int8, int16, uint8, uint16, uint32)


def _each(operators: str, *missing: DType) -> dict[str, tuple[DType, ...]]:
    return dict.fromkeys(operators.split(), missing)


# A signed type stands in for uint64 only where the sign makes no difference to the bits.
_MISSING_INTEGERS = {
    **_each("Add Sub Mul Less LessOrEqual Sign", _BOOL),
    **_each("Max Min Clip", _BOOL, int16, uint16),
    **_each("ArgMax ArgMin ReduceMax ReduceMin TopK", _BOOL, int16, uint16, uint32),
    **_each("ReduceSum ReduceProd CumSum CumProd MatMul", *_NARROW, uint64),
    **_each("Trilu NonZero", *_NARROW[1:], uint64),
    **_each("Where", _BOOL, int8, int16, uint16, uint32, uint64),
    **_each("Pad", int16, uint16),
    **_each("Neg", uint8, uint16, uint32, uint64),
}
# These only move elements, and have kernels for bfloat16. ONNX Runtime widens float16 by itself.
_MOVES = {
    "Concat",
    "Gather",
    "GatherND",
    "Reshape",
    "ScatterND",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}
_TAKES_ANYTHING = {"BitCast", "Cast", "Identity", "Shape"}


def carrier(operator: str, dtype: DType) -> DType:
    """The dtype in which to apply the operator to values of `dtype`."""
    if operator in _TAKES_ANYTHING:
        return dtype
    if dtype.storage_only or (dtype is dtypes.bfloat16 and operator not in _MOVES):
        return dtypes.float32 if dtype.is_floating_point else int32
    if dtype in _MISSING_INTEGERS.get(operator, ()):
        return int64 if dtype.bits >= 32 else int32
    return dtype
