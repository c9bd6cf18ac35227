"""The primitives that combine elements: reductions, scans, sorting and sums of products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from rushlight.core import dtypes
from rushlight.core.expressions import Index
from rushlight.onnx.writing.extremes import extreme, sorting_order
from rushlight.onnx.writing.movement import Sizes, Steps, pad
from rushlight.onnx.writing.rules import PRIMITIVES, primitive
from rushlight.onnx.writing.shaping import Shaper
from rushlight.onnx.writing.values import Value

_REDUCTIONS = {"sum": "ReduceSum", "product": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


def _reduce(operator: str, build: Shaper, x: Value, *, axes: Steps) -> Value:
    if x.dtype is not dtypes.bool:
        is_extreme = operator in ("ReduceMax", "ReduceMin")
        return extreme(build, operator, x, axes) if is_extreme else build.reduce(operator, x, axes)
    # Counting gives "any" and "all" their right values for no elements too.
    is_all = operator == "ReduceMin"
    counted = build.cast(build("Not", x) if is_all else x, dtypes.int64)
    count = build.reduce("ReduceSum", counted, axes)
    return build("Equal", count, 0) if is_all else build("Less", 0, count)


PRIMITIVES.update({f"reduce_{name}": functools.partial(_reduce, each) for name, each in _REDUCTIONS.items()})


def _running(
    build: Shaper, x: Value, axis: int, start: float, combine: Callable[[Value, Value], Value]
) -> Value:
    shape = (*x.sizes[:axis], *x.sizes[axis + 1 :])
    body = build.subgraph([Value(x.dtype, shape), Value(x.dtype, shape)], lambda *both: [combine(*both)] * 2)
    attributes = {"body": body, "num_scan_inputs": 1, "scan_input_axes": [axis], "scan_output_axes": [axis]}
    return build.results("Scan", [build.full(shape, start, x.dtype), x], [x.dtype] * 2, attributes)[1]


@primitive("scan")
def _scan(build: Shaper, x: Value, *, axis: int, combine: str) -> Value:
    if 0 in x.sizes:
        return x
    if combine == "add" or (combine == "multiply" and build.opset >= 26):
        return build("CumSum" if combine == "add" else "CumProd", x, build.constant(axis))
    start = 1 if combine == "multiply" else dtypes.extremes(x.dtype)[combine == "minimum"]
    return _running(build, x, axis, start, functools.partial(PRIMITIVES[combine], build))


@primitive("log_sum_scan")
def _log_sum_scan(build: Shaper, x: Value, *, axis: int) -> Value:
    def combine(total: Value, element: Value) -> Value:
        # Two equal infinities have no difference to take.
        gap = build("Where", build("Equal", total, element), 0, build("Abs", build("Sub", total, element)))
        excess = PRIMITIVES["log1p"](build, build("Exp", build("Neg", gap)))
        return build("Add", build("Max", total, element), excess)

    wide = build.cast(x, dtypes.float64)
    return x if 0 in x.sizes else build.cast(_running(build, wide, axis, -math.inf, combine), x.dtype)


@primitive("argsort")
def _argsort(build: Shaper, x: Value, *, axis: int, descending: bool, count: Index) -> Value:
    shape = (*x.sizes[:axis], count, *x.sizes[axis + 1 :])
    return (
        build.full(shape, 0, dtypes.int64) if 0 in shape else sorting_order(build, x, axis, descending, count)
    )


@primitive("matmul")
def _matmul(build: Shaper, left: Value, right: Value) -> Value:
    return build("MatMul", left, right)


def are_fixed(*sizes: Any) -> bool:
    return all(isinstance(size, int) for size in sizes)


@primitive("convolution")
def convolution(
    build: Shaper,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Steps,
    before: Sizes,
    after: Sizes,
    dilations: Steps,
    groups: int,
) -> Value:
    pads = [*before, *after]
    if not are_fixed(*pads):
        x, pads = pad(build, x, None, before=(0, 0, *before), after=(0, 0, *after)), [0] * len(pads)
    geometry: dict[str, Any] = {
        "kernel_shape": weight.sizes[2:],
        "strides": strides,
        "pads": pads,
        "dilations": dilations,
    }
    return build("Conv", x, weight, bias, group=groups, **geometry)
