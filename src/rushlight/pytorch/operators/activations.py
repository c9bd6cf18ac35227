"""Activation functions, softmax, and their backward operators."""

from __future__ import annotations

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.functions.arguments.normal_forms import axes_of
from rushlight.functions.elementwise import activations
from rushlight.functions.reducing.probabilities import log_softmax_gradient, masked_softmax, softmax_gradient
from rushlight.pytorch.operators.gradients import pull_back
from rushlight.pytorch.registry import operator, same_as_aten
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor

same_as_aten(activations, "gelu glu hardsigmoid hardswish")
same_as_aten(activations, "leaky_relu mish relu sigmoid silu")
same_as_aten(activations, "softplus threshold")


@operator("aten.hardtanh.default")
def hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    if x.dtype.is_floating_point and low <= high:
        return activations.hardtanh(x, low, high)
    return x.clamp(low, high).to(x.dtype)


@operator("aten.elu.default")
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return activations.scaled_elu(x, alpha, scale, input_scale)


@operator("aten._softmax.default")
def softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return functions.softmax(x, dim, dtypes.float32 if half_to_float else None)


@operator("aten._log_softmax.default")
def log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return functions.log_softmax(x, dim, dtypes.float32 if half_to_float else None)


@operator("aten._safe_softmax.default")
def safe_softmax(x: Tensor, dim: int, dtype: DType | None) -> Tensor:
    x = x.to(dtype or x.dtype)
    return masked_softmax(widen(x), axes=axes_of(dim, x.ndim)).to(x.dtype)


@operator("aten._softmax_backward_data.default")
def softmax_backward(grad: Tensor, result: Tensor, dim: int, input_dtype: DType) -> Tensor:
    return softmax_gradient(grad, result, axes_of(dim, grad.ndim)).to(input_dtype)


@operator("aten._log_softmax_backward_data.default")
def log_softmax_backward(grad: Tensor, result: Tensor, dim: int, input_dtype: DType) -> Tensor:
    return log_softmax_gradient(grad, result, axes_of(dim, grad.ndim)).to(input_dtype)


@operator("aten.threshold_backward.default")
def threshold_backward(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    return functions.where(x <= threshold, 0, grad)


@operator("aten.hardtanh_backward.default")
def hardtanh_backward(grad: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    return functions.where((x <= low) | (x >= high), 0, grad)


@operator("aten.sigmoid_backward.default")
def sigmoid_backward(grad: Tensor, result: Tensor) -> Tensor:
    return (widen(grad) * (1 - widen(result)) * widen(result)).to(grad.dtype)


@operator("aten.tanh_backward.default")
def tanh_backward(grad: Tensor, result: Tensor) -> Tensor:
    return (widen(grad) * (1 - widen(result).square())).to(grad.dtype)


@operator("aten.gelu_backward.default")
def gelu_backward(grad: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    return pull_back(lambda x: activations.gelu(x, approximate), grad, x)[0]


@operator("aten.silu_backward.default")
def silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    return pull_back(activations.silu, grad, x)[0]


@operator("aten.mish_backward.default")
def mish_backward(grad: Tensor, x: Tensor) -> Tensor:
    return pull_back(activations.mish, grad, x)[0]
