"""Reductions, scans, sorts and searches."""

from __future__ import annotations

from rushlight import functions
from rushlight.core.errors import ArgumentError
from rushlight.functions.checks import check
from rushlight.functions.linear_algebra import norms
from rushlight.pytorch.registry import operator, same_as_aten
from rushlight.tensors.promotion import cast, widen
from rushlight.tensors.tensor import Tensor

same_as_aten(functions, "amax amin argmax argmin logsumexp kthvalue topk bincount")
same_as_aten(functions, "cummax cummin cumprod cumsum logcumsumexp")
same_as_aten(functions, "max mean median min nanmedian", "default dim")
same_as_aten(functions, "std std_mean var var_mean", "correction")
same_as_aten(functions, "all", "default dim dims")
same_as_aten(functions, "any", "default dim dims")
same_as_aten(functions, "bucketize", "Tensor Scalar")
same_as_aten(functions, "prod", "default dim_int")
same_as_aten(functions, "searchsorted", "Tensor Scalar")
same_as_aten(functions, "sort", "default stable")
same_as_aten(functions, "sum", "default dim_IntList")
operator("aten.linalg_vector_norm.default")(norms.vector_norm)


@operator("aten.histc.default")
def histogram(x: Tensor, bins: int, low: float, high: float) -> Tensor:
    """Count the elements in equal bins. Equal limits stand for the least and the greatest element."""
    values = widen(x.detach()).flatten()
    first, last = (cast(limit, values.dtype) for limit in (low, high))
    if low == high and values.numel():
        first, last = values.amin(), values.amax()
    first, last = first - (first == last).to(first.dtype), last + (first == last).to(last.dtype)
    check(first.isfinite() & last.isfinite() & (first < last), ArgumentError, "histc needs a finite range")
    is_inside = (values >= first) & (values <= last)
    places = (
        functions.where(is_inside, (values - first) * bins / (last - first), 0).long().clamp(max=bins - 1)
    )
    return places.new_zeros(bins).index_add(0, places, is_inside.long()).to(x.dtype)


@operator("aten._unique2.default")
def unique(x: Tensor, is_sorted: bool, has_inverse: bool, has_counts: bool) -> tuple[Tensor, ...]:
    values, inverse, counts = functions.unique(x, True, True, True)
    return values, inverse if has_inverse else counts[:0], counts if has_counts else counts[:0]
