"""Automatic differentiation, with the interface of `torch.autograd`."""

from rushlight.tensors.autograd.differentiation import backward, grad
from rushlight.tensors.autograd.function import Function, FunctionCtx, once_differentiable
from rushlight.tensors.grad_mode import enable_grad, no_grad, set_grad_enabled

__all__ = [
    "Function",
    "FunctionCtx",
    "backward",
    "enable_grad",
    "grad",
    "no_grad",
    "once_differentiable",
    "set_grad_enabled",
]
