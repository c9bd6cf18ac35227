"""Maxima, minima and sorts that treat NaN as tensors do.

ONNX does not say what its own do with NaN, and ONNX Runtime often skips it. So the file looks for NaN itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from rushlight.core import dtypes
from rushlight.core.expressions import Index
from rushlight.onnx.writing.runtime_types import carrier
from rushlight.onnx.writing.shaping import Shaper
from rushlight.onnx.writing.values import Value


def _nan_flags(build: Shaper, x: Value) -> Value:
    return build.cast(build("IsNaN", x), dtypes.float32)


def _has_nan(build: Shaper, x: Value, axes: Sequence[int]) -> Value:
    """Magnitudes cannot cancel, so only NaN makes their sum NaN."""
    return build("IsNaN", build.reduce("ReduceL1", x, axes))


def extreme(build: Shaper, operator: str, x: Value, axes: Sequence[int]) -> Value:
    """Apply ReduceMax or ReduceMin, with NaN wherever one of the elements is."""
    result = build.reduce(operator, x, axes)
    if not (x.dtype.is_floating_point and axes):
        return result
    return build("Where", _has_nan(build, x, axes), math.nan, result)


def pooled_maximum(build: Shaper, pool: Callable[[Value], Value], x: Value) -> Value:
    """Apply a MaxPool. ONNX Runtime starts from the least finite number, so it loses -inf as well as NaN."""
    # 0 for -inf, 1 for any other number, and 2 for NaN.
    kinds = build("Where", build("IsNaN", x), 2, build.cast(build("Less", -math.inf, x), x.dtype))
    kinds.shape = x.shape
    found = pool(kinds)
    result = build("Where", build("Equal", found, 0), -math.inf, pool(x))
    return build("Where", build("Equal", found, 2), math.nan, result)


def scattered_extreme(
    build: Shaper, scatter: Callable[[str, Value, Value], Value], reduction: str, x: Value, updates: Value
) -> Value:
    """Scatter with the reduction "max" or "min", with NaN wherever one is met."""
    result = scatter(reduction, x, updates)
    if not x.dtype.is_floating_point:
        return result
    found = scatter("max", _nan_flags(build, x), _nan_flags(build, updates))
    return build("Where", build("Equal", found, 1), math.nan, result)


def place_of_extreme(build: Shaper, operator: str, x: Value, axis: int) -> Value:
    """Apply ArgMax or ArgMin, with the place of the first NaN wherever there is one."""
    place = build(operator, x, dtype=dtypes.int64, axis=axis)
    if not x.dtype.is_floating_point:
        return place
    first_nan = build("ArgMax", _nan_flags(build, x), dtype=dtypes.int64, axis=axis)
    return build("Where", _has_nan(build, x, [axis]), first_nan, place)


def sorting_order(build: Shaper, x: Value, axis: int, descending: bool, count: Index) -> Value:
    """Return the first `count` indices of a stable sort, in which NaN is greater than infinity."""

    def order_of(keys: Value, count: Index) -> Value:
        # TopK puts the lower index first among equals, which makes it stable.
        keys = build.cast(keys, carrier("TopK", keys.dtype))
        inputs, attributes = [keys, build.size(count)], {"axis": axis, "largest": int(descending)}
        return build.results("TopK", inputs, [keys.dtype, dtypes.int64], attributes)[1]

    if not x.dtype.is_floating_point:
        return order_of(x, count)
    by_number = order_of(build("Where", build("IsNaN", x), 0, x), x.sizes[axis])
    nans_apart = order_of(build("GatherElements", _nan_flags(build, x), by_number, axis=axis), count)
    return build("GatherElements", by_number, nans_apart, axis=axis)
