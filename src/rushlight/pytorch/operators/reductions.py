"""Reductions, scans, sorts and searches."""

from __future__ import annotations

from rushlight import functions
from rushlight.functions.linear_algebra import norms
from rushlight.pytorch.registry import operator, same_as_aten

for function in (
    *(
        functions.amax,
        functions.amin,
        functions.argmax,
        functions.argmin,
        functions.logsumexp,
        functions.kthvalue,
        functions.topk,
        functions.bincount,
    ),
    *(functions.cummax, functions.cummin, functions.cumprod, functions.cumsum, functions.logcumsumexp),
):
    same_as_aten(function)

for function in (functions.max, functions.mean, functions.median, functions.min, functions.nanmedian):
    same_as_aten(function, "default", "dim")

for function in (functions.std, functions.std_mean, functions.var, functions.var_mean):
    same_as_aten(function, "correction")

same_as_aten(functions.all, "default", "dim", "dims")
same_as_aten(functions.any, "default", "dim", "dims")
same_as_aten(functions.bucketize, "Tensor", "Scalar")
same_as_aten(functions.prod, "default", "dim_int")
same_as_aten(functions.searchsorted, "Tensor", "Scalar")
same_as_aten(functions.sort, "default", "stable")
same_as_aten(functions.sum, "default", "dim_IntList")
operator("aten.linalg_vector_norm.default")(norms.vector_norm)
