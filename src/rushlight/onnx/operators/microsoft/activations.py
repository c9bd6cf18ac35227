"""The spellings of GELU."""

from __future__ import annotations

from rushlight import functions
from rushlight.onnx.operators.activations import swish
from rushlight.onnx.operators.microsoft.common import microsoft, with_bias
from rushlight.tensors.tensor import Tensor


@microsoft("Gelu")
def gelu(x: Tensor) -> Tensor:
    return functions.gelu(x)


@microsoft("BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return functions.gelu(with_bias(x, bias))


@microsoft("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return functions.gelu(with_bias(x, bias), approximate="tanh")


@microsoft("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)
