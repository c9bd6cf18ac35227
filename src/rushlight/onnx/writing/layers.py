"""Compositions that are the layers of networks."""

from __future__ import annotations

import functools
import math
from typing import Any

from rushlight.core import dtypes
from rushlight.core.expressions import Index
from rushlight.onnx.writing.activations import is_single
from rushlight.onnx.writing.extremes import pooled_maximum
from rushlight.onnx.writing.movement import Sizes, Steps
from rushlight.onnx.writing.reductions import are_fixed, convolution
from rushlight.onnx.writing.rules import composition
from rushlight.onnx.writing.shaping import Shaper
from rushlight.onnx.writing.values import Value

_PAD_MODES = {"reflect": "reflect", "replicate": "edge"}

composition("convolution")(convolution)


def _alike(x: Value, *others: Value | None) -> bool:
    """Whether they have one dtype, of the floats for which every runtime has the layers."""
    return is_single(x) and all(other is None or other.dtype is x.dtype for other in others)


@composition("linear")
def _linear(build: Shaper, x: Value, weight: Value, bias: Value | None) -> Value | None:
    if len(weight.sizes) != 2 or not x.dtype.is_floating_point or len(x.sizes) < 2:
        return None
    if len(x.sizes) == 2 and (bias is None or bias.sizes == weight.sizes[:1]):
        return build("Gemm", x, weight, bias, transB=1)
    # Runtimes fold the transposition when they load the file.
    product = build("MatMul", x, build.permute(weight, [1, 0]))
    return product if bias is None else build("Add", product, bias)


@composition("transposed_convolution")
def _transposed_convolution(
    build: Shaper,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    strides: Steps,
    before: Sizes,
    after: Sizes,
    output_padding: Steps,
    dilations: Steps,
    groups: int,
) -> Value | None:
    if not are_fixed(*before, *after, *output_padding) or any(map(int.__ge__, output_padding, strides)):
        return None
    geometry: dict[str, Any] = {
        "strides": strides,
        "pads": [*before, *after],
        "dilations": dilations,
        "group": groups,
    }
    return build("ConvTranspose", x, weight, bias, output_padding=output_padding, **geometry)


def _pool(
    build: Shaper,
    operator: str,
    x: Value,
    *,
    window: Steps,
    before: Steps,
    after: Steps,
    dilations: Steps,
    **attributes: Any,
) -> Value | None:
    pads = [*before, *after]
    if not are_fixed(*pads) or any(map(int.__ge__, pads, window * 2)) or len(window) > 3:
        return None
    attributes |= {"kernel_shape": window, "pads": pads} | (
        {"dilations": dilations} if max(dilations) > 1 else {}
    )
    if len(x.sizes) == len(window) + 1:
        batch = build(operator, build.reshape(x, [1, *x.sizes]), **attributes)
        return build("Squeeze", batch, build.constant([0]))
    return build(operator, x, **attributes) if len(x.sizes) == len(window) + 2 else None


@composition("max_pool")
def _max_pool(build: Shaper, x: Value, **geometry: Any) -> Value | None:
    pool: Any = functools.partial(_pool, build, "MaxPool", **geometry)
    return pooled_maximum(build, pool, x) if x.dtype.is_floating_point and pool(x) else None


@composition("average_pool")
def _average_pool(
    build: Shaper, x: Value, *, ceil_mode: bool, count_include_pad: bool, divisor: int | None, **geometry: Any
) -> Value | None:
    """Opsets and runtimes differ over the last window under `ceil_mode`."""
    if ceil_mode or divisor is not None or not is_single(x):
        return None
    return _pool(build, "AveragePool", x, count_include_pad=int(count_include_pad), **geometry)


@composition("adaptive_average_pool")
def _adaptive_average_pool(build: Shaper, x: Value, *, counts: Sizes) -> Value | None:
    extents: Any = x.sizes[2:]
    if not is_single(x) or len(extents) != len(counts) or 0 in counts:
        return None
    if set(counts) == {1}:
        return build("GlobalAveragePool", x)
    if not are_fixed(*extents, *counts) or any(extent % count for extent, count in zip(extents, counts)):
        return None
    window = [extent // count for extent, count in zip(extents, counts)]
    return build("AveragePool", x, kernel_shape=window, strides=window)


def _first_of_last_axes(x: Value, axes: Steps) -> int | None:
    return -len(axes) if axes and list(axes) == list(range(len(x.sizes)))[-len(axes) :] else None


@composition("layer_norm")
def _layer_norm(
    build: Shaper, x: Value, weight: Value | None, bias: Value | None, *, axes: Steps, eps: float
) -> Value | None:
    if (axis := _first_of_last_axes(x, axes)) is None or not _alike(x, weight, bias) or 0 in x.sizes:
        return None
    weight = weight or build.full(x.sizes[axis:], 1, x.dtype)
    return build("LayerNormalization", x, weight, bias, axis=axis, epsilon=float(eps))


@composition("rms_norm")
def _rms_norm(build: Shaper, x: Value, weight: Value | None, *, axes: Steps, eps: float) -> Value | None:
    if (axis := _first_of_last_axes(x, axes)) is None or x.dtype is dtypes.bfloat16 or not _alike(x, weight):
        return None
    weight = weight or build.full(x.sizes[axis:], 1, x.dtype)
    return build("RMSNormalization", x, weight, axis=axis, epsilon=float(eps))


def _by_channel(build: Shaper, x: Value, weight: Value | None, bias: Value | None) -> tuple[Value, Value]:
    return weight or build.full(x.sizes[1:2], 1, x.dtype), bias or build.full(x.sizes[1:2], 0, x.dtype)


@composition("batch_norm")
def _batch_norm(
    build: Shaper,
    x: Value,
    mean: Value,
    variance: Value,
    weight: Value | None,
    bias: Value | None,
    *,
    eps: float,
) -> Value | None:
    if x.dtype is dtypes.bfloat16 or not _alike(x, mean, variance, weight, bias) or len(mean.sizes) != 1:
        return None
    scaling = _by_channel(build, x, weight, bias)
    return build("BatchNormalization", x, *scaling, mean, variance, epsilon=float(eps))


@composition("instance_norm")
def _instance_norm(
    build: Shaper, x: Value, weight: Value | None, bias: Value | None, *, eps: float
) -> Value | None:
    if not _alike(x, weight, bias) or len(x.sizes) < 3:
        return None
    return build("InstanceNormalization", x, *_by_channel(build, x, weight, bias), epsilon=float(eps))


@composition("group_norm")
def _group_norm(
    build: Shaper, x: Value, weight: Value | None, bias: Value | None, *, groups: int, eps: float
) -> Value | None:
    """Before opset 21 the operator had a scale for each group rather than for each channel."""
    if build.opset < 21 or not _alike(x, weight, bias):
        return None
    scaling = _by_channel(build, x, weight, bias)
    return build("GroupNormalization", x, *scaling, num_groups=groups, epsilon=float(eps))


@composition("triangle")
def _triangle(build: Shaper, x: Value, *, diagonal: Index, upper: bool) -> Value:
    return build("Trilu", x, build.scalar(diagonal), upper=int(upper))


@composition("pixel_shuffle")
def _pixel_shuffle(build: Shaper, x: Value, *, factor: int) -> Value | None:
    return (
        build("DepthToSpace", x, blocksize=factor, mode="CRD") if len(x.sizes) == 4 and is_single(x) else None
    )


@composition("pad")
def _pad(build: Shaper, x: Value, fill: Value, *, before: Steps, after: Steps, mode: str) -> Value | None:
    """Runtimes refuse a reflection as long as its axis, which the primitives repeat."""
    if mode not in _PAD_MODES or not are_fixed(*before, *after) or min((*before, *after), default=-1) < 0:
        return None
    if any(isinstance(size, int) and size <= max(amounts) for size, *amounts in zip(x.sizes, before, after)):
        return None
    return build("Pad", x, build.constant([*before, *after]), mode=_PAD_MODES[mode])


@composition("interpolate")
def _interpolate(
    build: Shaper,
    x: Value,
    *,
    extents: tuple[Index | None, ...],
    factors: tuple[float, ...],
    mode: str,
    align_corners: bool,
) -> Value | None:
    """Resize divides by a scale where we multiply by its reciprocal, so only some cases round alike."""
    if not is_single(x) or 0 in x.sizes:
        return None
    given = [extent for extent in extents if extent is not None]
    attributes: dict[str, Any] = {"mode": "cubic" if mode == "bicubic" else "linear"}
    if mode.startswith("nearest"):
        if given or not all(factor.is_integer() for factor in factors):
            return None
        attributes = {
            "mode": "nearest",
            "nearest_mode": "floor",
            "coordinate_transformation_mode": "asymmetric",
        }
    elif align_corners:
        attributes["coordinate_transformation_mode"] = "align_corners"
    if given:
        return build("Resize", x, None, None, build.vector([*x.sizes[:2], *given]), **attributes)
    # Under `align_corners` a scale stands for a length that is not rounded down.
    if all(factor.is_integer() or (math.frexp(factor)[0] == 0.5 and not align_corners) for factor in factors):
        return build("Resize", x, None, build.constant([1, 1, *factors], dtypes.float32), **attributes)
    return None
