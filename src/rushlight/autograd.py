"""Automatic differentiation, with the interface of `torch.autograd`."""

from rushlight.eager.autograd.differentiation import backward, grad
from rushlight.eager.autograd.function import Function, FunctionCtx, once_differentiable

__all__ = ["Function", "FunctionCtx", "backward", "grad", "once_differentiable"]
