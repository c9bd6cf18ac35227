"""Activations and softmax."""

from __future__ import annotations

from collections.abc import Callable

from rushlight import functions
from rushlight.core.sizes import normalise_axis
from rushlight.functions.creation.factories import positions
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.operators.arithmetic import unary
from rushlight.onnx.operators.shapes import flatten
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor

unary("Relu", functions.relu, since=6)
unary("Sigmoid", functions.sigmoid, since=6)
unary("Softplus", functions.softplus, since=1)
unary("HardSwish", functions.hardswish, since=14)


@operator("Gelu", since=20)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return functions.gelu(x, approximate=choose("approximate", approximate, {"none": "none", "tanh": "tanh"}))


@operator("LeakyRelu", since=6)
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return functions.leaky_relu(x, alpha)


@operator("PRelu", since=7)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    """The slope broadcasts from the last axis, not along the channels as in PyTorch."""
    return functions.where(x < 0, x * slope, x)


@operator("ThresholdedRelu", since=10)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functions.where(x > alpha, x, 0.0)


@operator("Elu", since=6)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functions.where(x > 0, x, alpha * functions.expm1(functions.clamp(x, max=0.0)))


@operator("Selu", since=6)
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@operator("Celu", since=12)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functions.where(x > 0, x, alpha * functions.expm1(functions.clamp(x, max=0.0) / alpha))


@operator("HardSigmoid", since=6)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return functions.clamp(alpha * x + beta, 0.0, 1.0)


@operator("Softsign", since=1)
def softsign(x: Tensor) -> Tensor:
    return x / (1 + functions.abs(x))


@operator("Mish", since=18)
def mish(x: Tensor) -> Tensor:
    return x * functions.tanh(functions.softplus(x))


@operator("Swish", since=24)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functions.silu(x) if alpha == 1 else x * functions.sigmoid(alpha * x)


def _softmax_operator(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @operator(name, since=1)
    def over_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
        """All the axes from `axis` on count as one."""
        if normalise_axis(axis, x.ndim) == x.ndim - 1:
            return function(x, -1)
        return function(flatten(x, axis=axis), -1).reshape(x.shape)

    @operator(name, since=13)
    def over_one_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return function(x, axis)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    axis = normalise_axis(axis, x.ndim)
    if x.shape[axis] == 0:
        return x
    places = positions(x.shape[axis], x.device, trailing=x.ndim - 1 - axis)
    return (places == functions.argmax(x, axis, True)).to(x.dtype)


_softmax_operator("Hardmax", _hardmax)
_softmax_operator("Softmax", functions.softmax)
_softmax_operator("LogSoftmax", functions.log_softmax)
