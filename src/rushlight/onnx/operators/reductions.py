"""Operators that combine or order the elements along axes."""

from __future__ import annotations

from collections.abc import Callable

from rushlight import functions, primitives
from rushlight.core import dtypes, sizes
from rushlight.core.errors import ShapeError
from rushlight.core.sizes import normalise_axis
from rushlight.onnx.operators.arguments import single
from rushlight.onnx.operators.padding import pad
from rushlight.onnx.registry import Sizes, operator
from rushlight.primitives import Primitive
from rushlight.tensors.dispatch import apply
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor

_Axes = tuple[int, ...]
#: Reduces the axes to size 1. There may be none.
_Reduction = Callable[[Tensor, _Axes], Tensor]


def _over(primitive: Primitive) -> _Reduction:
    """PyTorch's functions do not serve: they widen integers, and refuse the maximum of no elements."""
    return lambda x, axes: apply(primitive, x, axes=axes) if axes else x


_sum = _over(primitives.reduce_sum)


def _in_float(reduction: _Reduction) -> _Reduction:
    """Integers are reduced as float64, and narrow floats as float32."""

    def widened(x: Tensor, axes: _Axes) -> Tensor:
        wide = dtypes.float64 if x.dtype.is_integer or x.dtype.bits == 64 else dtypes.float32
        return reduction(x.to(wide), axes).to(x.dtype)

    return widened


def _mean(x: Tensor, axes: _Axes) -> Tensor:
    """As in ONNX Runtime, the mean of no elements is 0."""
    if not axes:
        return x
    count = sizes.product(x.shape[axis] for axis in axes)
    divisor = sizes.maximum(count, 1)
    if x.dtype.is_integer:
        total = _sum(x.to(dtypes.int64 if x.dtype.is_signed else dtypes.uint64), axes)
        return functions.div(total, divisor, rounding_mode="trunc").to(x.dtype)
    if sizes.provably_equal(count, divisor):
        return functions.mean(x, axes, keepdim=True)
    return (_sum(widen(x), axes) / divisor).to(x.dtype)


def _log_sum_exp(x: Tensor, axes: _Axes) -> Tensor:
    return functions.logsumexp(x, axes, keepdim=True) if axes else x


def distinct_reduced_axes(axes: Sizes, rank: int) -> _Axes:
    """Return the axes in order, each once. An empty list means all, and a scalar's 0 or -1 none."""
    return tuple(sorted({normalise_axis(int(axis), max(rank, 1)) for axis in axes or range(rank)}))[:rank]


def _reduction_operator(name: str, reduction: _Reduction, *, axes_input_since: int = 18) -> None:
    @operator(name, since=axes_input_since)
    def by_input(
        data: Tensor, axes: Sizes | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        reduced = distinct_reduced_axes(axes or (), data.ndim) if axes or not noop_with_empty_axes else ()
        result = reduction(data, reduced)
        if keepdims:
            return result
        return result.reshape(tuple(size for axis, size in enumerate(data.shape) if axis not in reduced))

    @operator(name, since=1)
    def by_attribute(data: Tensor, *, axes: _Axes = (), keepdims: int = 1) -> Tensor:
        return by_input(data, axes, keepdims=keepdims)


_reduction_operator("ReduceSum", _sum, axes_input_since=13)
_reduction_operator("ReduceMean", _mean)
_reduction_operator("ReduceProd", _over(primitives.reduce_product))
_reduction_operator("ReduceMax", _over(primitives.reduce_max))
_reduction_operator("ReduceMin", _over(primitives.reduce_min))
_reduction_operator("ReduceSumSquare", lambda x, axes: _sum(x * x, axes))
_reduction_operator("ReduceL1", lambda x, axes: _sum(functions.abs(x), axes))
_reduction_operator("ReduceL2", _in_float(lambda x, axes: functions.sqrt(_sum(x * x, axes))))
_reduction_operator("ReduceLogSum", _in_float(lambda x, axes: functions.log(_sum(x, axes))))
_reduction_operator("ReduceLogSumExp", _in_float(_log_sum_exp))


def _position_operator(name: str, first_position: Callable[[Tensor, int, bool], Tensor]) -> None:
    @operator(name, since=1)
    def position(data: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = normalise_axis(axis, max(data.ndim, 1))
        if not data.ndim:
            return functions.zeros_like(data, dtype=dtypes.int64)
        if not select_last_index:
            return first_position(data, axis, bool(keepdims))
        return -first_position(functions.flip(data, (axis,)), axis, bool(keepdims)) + (data.shape[axis] - 1)


_position_operator("ArgMax", functions.argmax)
_position_operator("ArgMin", functions.argmin)


def _scan_operator(name: str, combine: str, identity: int, *, since: int) -> None:
    @operator(name, since=since)
    def scan(x: Tensor, axis: Sizes, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        along = normalise_axis(int(single("axis", axis)), x.ndim)
        x = functions.flip(x, along) if reverse else x
        if exclusive:
            x = pad(x, (1, -1), functions.full((), identity, dtype=x.dtype, device=x.device), (along,))
        totals = apply(primitives.scan, x, axis=along, combine=combine)
        return functions.flip(totals, along) if reverse else totals


_scan_operator("CumSum", "add", 0, since=11)
_scan_operator("CumProd", "multiply", 1, since=26)


@operator("TopK", since=10)
def top_k(x: Tensor, k: Sizes, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    """Equal elements keep their order. Without `sorted` any order is right, this one included."""
    axis, count = normalise_axis(axis, x.ndim), single("k", k)
    if not 0 <= count <= x.shape[axis]:
        raise ShapeError(f"TopK cannot take {count} elements from axis {axis} of shape {x.shape}")
    values, indices = functions.topk(x, count, axis, bool(largest))
    return values, indices


@operator("TopK", since=1)
def top_k_by_attribute(x: Tensor, *, axis: int = -1, k: int) -> tuple[Tensor, Tensor]:
    return top_k(x, (k,), axis=axis)
