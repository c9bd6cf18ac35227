"""Backward operators from the gradient rules of our own functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rushlight.core.sizes import Size
from rushlight.tensors.autograd import differentiation
from rushlight.tensors.grad_mode import enable_grad, is_grad_enabled
from rushlight.tensors.tensor import Tensor


def pull_back(function: Callable[..., Tensor], grad: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Return the gradient of each input, given that of `function(*inputs)`.

    A program computes only as much of the function as its gradient rule reads.
    """
    is_tracked = is_grad_enabled() and any(x.requires_grad for x in (grad, *inputs))
    with enable_grad():
        # A view is a node of its own, even if one tensor is given twice.
        sources = [
            x.view_as(x) if is_tracked and x.requires_grad else x.detach().requires_grad_() for x in inputs
        ]
        result = function(*sources)
        if not result.requires_grad:
            return tuple(x.new_zeros(x.shape) for x in inputs)
        return differentiation.grad(
            result, sources, grad.to(result.dtype), create_graph=is_tracked, materialize_grads=True
        )


def transposed(function: Callable[[Tensor], Tensor], grad: Tensor, shape: Sequence[Size]) -> Tensor:
    """Return the gradient for a linear function, which needs only the shape of its input."""
    return pull_back(function, grad, grad.new_zeros(shape))[0]


def wanted(gradients: Sequence[Tensor | None], mask: Sequence[bool]) -> tuple[Tensor | None, ...]:
    """Return the gradients that an operator's `output_mask` asks for, and None for the others."""
    return tuple(gradient if is_wanted else None for gradient, is_wanted in zip(gradients, mask))
