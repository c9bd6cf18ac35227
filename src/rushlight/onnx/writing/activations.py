"""Compositions that work on each element, or on each row, and are one operator."""

from __future__ import annotations

import functools
import math

from rushlight.core import dtypes
from rushlight.onnx.writing.extremes import place_of_extreme
from rushlight.onnx.writing.movement import Steps
from rushlight.onnx.writing.rules import COMPOSITIONS, composition
from rushlight.onnx.writing.shaping import Shaper
from rushlight.onnx.writing.values import Value

_FUNCTIONS = {
    **{name: name.title() for name in ("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh")},
    **{name: name.title() for name in ("atanh", "sigmoid", "relu", "softsign", "mish")},
    "hardswish": "HardSwish",
}


def is_single(x: Value) -> bool:
    """Whether it is a float of 32 bits or fewer. Attributes are float32, and many kernels are only that."""
    return x.dtype.is_floating_point and x.dtype is not dtypes.float64


def _function(operator: str, build: Shaper, x: Value) -> Value | None:
    return build(operator, x) if is_single(x) else None


COMPOSITIONS.update({name: functools.partial(_function, operator) for name, operator in _FUNCTIONS.items()})


@composition("gelu")
def _gelu(build: Shaper, x: Value, *, approximate: str) -> Value | None:
    return build("Gelu", x, approximate=approximate) if is_single(x) else None


@composition("silu")
def _silu(build: Shaper, x: Value) -> Value:
    return build("Mul", x, build("Sigmoid", x))


@composition("leaky_relu")
def _leaky_relu(build: Shaper, x: Value, *, negative_slope: float) -> Value | None:
    return build("LeakyRelu", x, alpha=float(negative_slope)) if is_single(x) else None


@composition("prelu")
def _prelu(build: Shaper, x: Value, slope: Value) -> Value | None:
    return build("PRelu", x, slope) if is_single(x) and len(slope.sizes) <= len(x.sizes) else None


@composition("elu")
def _elu(build: Shaper, x: Value, *, alpha: float, scale: float = 1, input_scale: float = 1) -> Value | None:
    if not is_single(x):
        return None
    if input_scale != 1:
        return (
            build("Celu", x, alpha=float(alpha))
            if alpha > 0 and (scale, input_scale) == (1, 1 / alpha)
            else None
        )
    if scale != 1:
        return build("Selu", x, alpha=float(alpha), gamma=float(scale))
    return build("Elu", x, alpha=float(alpha))


@composition("hardsigmoid")
def _hardsigmoid(build: Shaper, x: Value) -> Value | None:
    return build("HardSigmoid", x, alpha=1 / 6, beta=0.5) if is_single(x) else None


@composition("softplus")
def _softplus(build: Shaper, x: Value, *, beta: float, threshold: float) -> Value | None:
    """From 20 on, the function and the identity that replaces it round to the same float32."""
    return build("Softplus", x) if is_single(x) and beta == 1 and threshold >= 20 else None


@composition("clamp")
def _clamp(build: Shaper, x: Value, low: Value | None, high: Value | None) -> Value | None:
    """Clip does not say what a bound of NaN does, so it takes only bounds that are known."""
    for bound in filter(None, (low, high)):
        if bound.sizes or not bound.is_constant or bound.array != bound.array or bound.dtype is not x.dtype:
            return None
    # A bound that is left out is the largest finite value, which would clip infinity.
    least, greatest = dtypes.extremes(x.dtype)
    return build("Clip", x, low or least, high or greatest)


@composition("softmax")
def _softmax(build: Shaper, x: Value, *, axes: Steps) -> Value | None:
    return build("Softmax", x, axis=axes[0]) if len(axes) == 1 else None


@composition("log_softmax")
def _log_softmax(build: Shaper, x: Value, *, axes: Steps) -> Value | None:
    return build("LogSoftmax", x, axis=axes[0]) if len(axes) == 1 else None


@composition("masked_softmax")
def _masked_softmax(build: Shaper, x: Value, *, axes: Steps) -> Value | None:
    weights = _softmax(build, x, axes=axes)
    # ReduceMax may skip a NaN, which the sum does not.
    tests = (build("Equal", build.reduce(name, x, axes), -math.inf) for name in ("ReduceMax", "ReduceSum"))
    return weights and build("Where", build("And", *tests), 0, weights)


@composition("mean")
def _mean(build: Shaper, x: Value, *, axes: Steps) -> Value | None:
    """ReduceMean leaves the mean of no elements undefined."""
    return build.reduce("ReduceMean", x, axes) if 0 not in x.sizes else None


@composition("first_extreme")
def _first_extreme(build: Shaper, x: Value, *, axis: int, greatest: bool) -> Value:
    return place_of_extreme(build, "ArgMax" if greatest else "ArgMin", x, axis)
