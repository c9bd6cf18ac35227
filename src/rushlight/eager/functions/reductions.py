"""Combining the elements along axes."""

from __future__ import annotations

from typing import Any, NamedTuple

from rushlight import primitives
from rushlight.core import dtypes, sizes
from rushlight.core.dtypes import DType
from rushlight.core.errors import DTypeError, IndexRangeError
from rushlight.eager.dispatch import apply, composition
from rushlight.eager.functions.arguments import Axes, axes_of, axis_of
from rushlight.eager.functions.arithmetic import exp, log, sqrt
from rushlight.eager.functions.comparison import isinf, isnan, maximum, minimum, where
from rushlight.eager.functions.factories import clone, positions
from rushlight.eager.functions.shapes import flatten, reshape
from rushlight.eager.promotion import cast, floating, require_floating, widen
from rushlight.eager.tensor import Tensor
from rushlight.primitives import Primitive


class Extremes(NamedTuple):
    """The greatest or least elements along an axis, and where they are."""

    values: Tensor
    indices: Tensor


def _finished(x: Tensor, axes: tuple[int, ...], keepdim: bool) -> Tensor:
    if keepdim:
        return x
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return apply(primitives.reshape, x, shape=tuple(kept))


def reduce_axes(primitive: Primitive, x: Tensor, dim: Axes, keepdim: bool) -> Tensor:
    """Apply a reduction primitive, keeping the dtype. No elements give its identity."""
    axes = axes_of(dim, x.ndim)
    return _finished(cast(apply(primitive, widen(x), axes=axes), x.dtype), axes, keepdim)


def _accumulated(x: Tensor, dtype: DType | None) -> Tensor:
    """Integers and bool add up in int64, unless told otherwise."""
    return cast(x, dtype or (dtypes.int64 if x.dtype.is_integer or x.dtype is dtypes.bool else x.dtype))


def sum(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum along some axes, or all. Integers give int64."""
    primitive = primitives.reduce_max if dtype is dtypes.bool else primitives.reduce_sum
    return reduce_axes(primitive, _accumulated(input, dtype), dim, keepdim)


def prod(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The product along some axes, or all. Integers give int64."""
    primitive = primitives.reduce_min if dtype is dtypes.bool else primitives.reduce_product
    return reduce_axes(primitive, _accumulated(input, dtype), dim, keepdim)


@composition
def _mean(x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    total = apply(primitives.reduce_sum, widen(x), axes=axes)
    return cast(total / sizes.product(x.shape[axis] for axis in axes), x.dtype)


def mean(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean along some axes, or all."""
    x, axes = cast(input, dtype or input.dtype), axes_of(dim, input.ndim)
    if floating(x.dtype) is not x.dtype:
        raise DTypeError(f"mean needs a floating-point or complex tensor, got {x.dtype.name}")
    return _finished(_mean(x, axes=axes), axes, keepdim)


def var(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance: the sum of squared deviations over the count less `correction`, by default 1."""
    require_floating("var", input)
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = int(unbiased is None or unbiased)
    elif unbiased is not None:
        raise TypeError("give either unbiased or correction, not both")
    x, axes = widen(input), axes_of(dim, input.ndim)
    deviations = x - mean(x, axes, True)
    freedom = maximum(cast(sizes.product(x.shape[axis] for axis in axes), x.dtype) - correction, 0)
    return cast(sum(deviations * deviations, axes, keepdim) / freedom, input.dtype)


def std(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The standard deviation, which is the square root of `var`."""
    return cast(sqrt(var(widen(input), dim, unbiased, keepdim, correction=correction)), input.dtype)


def _extreme(primitive: Primitive, x: Tensor, dim: Axes, keepdim: bool) -> Tensor:
    for axis in axes_of(dim, x.ndim):
        if x.shape[axis] == 0:
            raise IndexRangeError(f"axis {axis} of shape {x.shape} has no greatest or least element")
    return reduce_axes(primitive, x, dim, keepdim)


def amax(input: Tensor, dim: Axes = (), keepdim: bool = False) -> Tensor:
    """The greatest element along some axes, or all. NaN wins."""
    return _extreme(primitives.reduce_max, input, dim, keepdim)


def amin(input: Tensor, dim: Axes = (), keepdim: bool = False) -> Tensor:
    """The least element along some axes, or all. NaN wins."""
    return _extreme(primitives.reduce_min, input, dim, keepdim)


@composition
def _first_extreme(x: Tensor, *, axis: int, greatest: bool) -> Tensor:
    found = x == (amax if greatest else amin)(x, axis, True)
    if x.dtype.is_floating_point:
        found = found | isnan(x)
    places = positions(x.shape[axis], x.device, trailing=x.ndim - 1 - axis)
    return apply(primitives.reduce_min, where(found, places, x.shape[axis]), axes=(axis,))


def _place_of_extreme(x: Tensor, dim: int | None, keepdim: bool, *, greatest: bool) -> Tensor:
    axis = 0 if dim is None else axis_of(dim, x.ndim)
    if dim is None or not x.ndim:
        return reshape(_first_extreme(flatten(x), axis=0, greatest=greatest), [1] * (x.ndim * keepdim))
    return _finished(_first_extreme(x, axis=axis, greatest=greatest), (axis,), keepdim)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first greatest element along an axis, or in the flattened tensor."""
    return _place_of_extreme(input, dim, keepdim, greatest=True)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first least element along an axis, or in the flattened tensor."""
    return _place_of_extreme(input, dim, keepdim, greatest=False)


def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The greatest element; with an axis, `(values, indices)` along it; with a tensor, `maximum`."""
    if isinstance(dim, Tensor):
        return maximum(input, dim)
    values = amax(input, dim, keepdim)
    return values if dim is None else Extremes(values, argmax(input, dim, keepdim))


def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The least element; with an axis, `(values, indices)` along it; with a tensor, `minimum`."""
    if isinstance(dim, Tensor):
        return minimum(input, dim)
    values = amin(input, dim, keepdim)
    return values if dim is None else Extremes(values, argmin(input, dim, keepdim))


def _truth(primitive: Primitive, x: Tensor, dim: Axes, keepdim: bool) -> Tensor:
    # Unlike the other reductions, these read an empty list of axes as none. They keep uint8.
    flags = cast(x, dtypes.bool)
    result = clone(flags) if dim in ((), []) else reduce_axes(primitive, flags, dim, keepdim)
    return cast(result, dtypes.uint8) if x.dtype is dtypes.uint8 else result


def any(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether some element is not zero, along some axes or all."""
    return _truth(primitives.reduce_max, input, dim, keepdim)


def all(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether no element is zero, along some axes or all."""
    return _truth(primitives.reduce_min, input, dim, keepdim)


@composition
def _logsumexp(x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    wide = widen(x)
    peak = apply(primitives.reduce_max, wide, axes=axes)
    shift = where(isinf(peak), 0, peak)
    return cast(log(apply(primitives.reduce_sum, exp(wide - shift), axes=axes)) + shift, x.dtype)


def logsumexp(input: Tensor, dim: Axes, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` along some axes, without overflow."""
    axes = axes_of(dim, input.ndim)
    return _finished(_logsumexp(cast(input, floating(input.dtype)), axes=axes), axes, keepdim)


def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum along an axis. Integers give int64."""
    x, axis = _accumulated(input, dtype), axis_of(dim, input.ndim)
    return apply(primitives.scan, x, axis=axis, combine="add") if x.ndim else clone(x)
