"""Automatic differentiation, with the interface of `torch.autograd`."""

from rushlight.eager.autograd.differentiation import backward, grad
from rushlight.eager.autograd.function import Function, FunctionCtx, once_differentiable
from rushlight.eager.grad_mode import enable_grad, no_grad, set_grad_enabled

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
