"""Primitives that combine the elements along axes. A reduced axis stays, with size 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.core.errors import DTypeError
from rushlight.primitives.primitive import Family, Operand, Primitive, TensorType


def identity(name: str, dtype: dtypes.DType) -> Any:
    """What a reduction gives for no elements."""
    if name in ("reduce_max", "reduce_min"):
        return dtypes.extremes(dtype)[name == "reduce_min"]
    return int(name == "reduce_product")


def _reduction(name: str, combine: np.ufunc, *, arithmetic: bool) -> Primitive:
    def infer(x: Operand, *, axes: tuple[int, ...]) -> TensorType:
        if x.dtype.kind in ("string", "bool" if arithmetic else "complex"):
            raise DTypeError(f"{name} is not defined for {x.dtype.name}")
        return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), x.dtype

    def reference(x: Array, *, axes: tuple[int, ...]) -> Array:
        dtype = dtypes.from_numpy(x.dtype)
        # NumPy sums pairwise only along a contiguous axis; a wide total is accurate along any.
        total = np.float64 if arithmetic and dtype.is_floating_point else x.dtype
        result = combine.reduce(x, axes, total, keepdims=True, initial=identity(name, dtype))
        return result.astype(x.dtype, copy=False)

    return Primitive(name, Family.REDUCTION, infer, reference)


reduce_sum = _reduction("reduce_sum", np.add, arithmetic=True)
reduce_product = _reduction("reduce_product", np.multiply, arithmetic=True)
#: NaN wins. On bool these two are "any" and "all".
reduce_max = _reduction("reduce_max", np.maximum, arithmetic=False)
reduce_min = _reduction("reduce_min", np.minimum, arithmetic=False)

_SCANS = {"add": np.add, "multiply": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


def _scan(x: Array, *, axis: int, combine: str) -> Array:
    total = np.float64 if dtypes.from_numpy(x.dtype).is_floating_point else x.dtype
    return _SCANS[combine].accumulate(x, axis, total).astype(x.dtype, copy=False)


#: The running total along `axis`, each element included.
scan = Primitive("scan", Family.OTHER, lambda x, *, axis, combine: (x.shape, x.dtype), _scan)


def _argsort(x: Array, *, axis: int, descending: bool) -> Array:
    if x.dtype.kind == "V":  # NumPy does not order the NaNs of ml_dtypes' types.
        x = x.astype(np.float32)
    if not descending:
        return np.argsort(x, axis, kind="stable").astype(np.int64, copy=False)
    return x.shape[axis] - 1 - np.flip(_argsort(np.flip(x, axis), axis=axis, descending=False), axis)


#: Stable in both directions. NaN counts as the greatest value.
argsort = Primitive("argsort", Family.OTHER, lambda x, *, axis, descending: (x.shape, dtypes.int64), _argsort)
