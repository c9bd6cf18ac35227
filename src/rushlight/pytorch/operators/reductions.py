"""Reductions, scans, sorts and searches."""

from __future__ import annotations

import rushlight as rl
from rushlight.pytorch.registry import operator, same_as_aten

for function in (
    *(rl.amax, rl.amin, rl.argmax, rl.argmin, rl.logsumexp, rl.kthvalue, rl.topk, rl.bincount),
    *(rl.cummax, rl.cummin, rl.cumprod, rl.cumsum, rl.logcumsumexp),
):
    same_as_aten(function)

for function in (rl.max, rl.mean, rl.median, rl.min, rl.nanmedian):
    same_as_aten(function, "default", "dim")

for function in (rl.std, rl.std_mean, rl.var, rl.var_mean):
    same_as_aten(function, "correction")

same_as_aten(rl.all, "default", "dim", "dims")
same_as_aten(rl.any, "default", "dim", "dims")
same_as_aten(rl.bucketize, "Tensor", "Scalar")
same_as_aten(rl.prod, "default", "dim_int")
same_as_aten(rl.searchsorted, "Tensor", "Scalar")
same_as_aten(rl.sort, "default", "stable")
same_as_aten(rl.sum, "default", "dim_IntList")
operator("aten.linalg_vector_norm.default")(rl.linalg.vector_norm)
