"""Limiting gradients. No value is read in Python, so all of this traces.

`foreach` chooses among PyTorch's implementations; here there is one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from rushlight import functions
from rushlight.tensors.acceleration import fused
from rushlight.tensors.autograd.mutation import write
from rushlight.tensors.grad_mode import no_grad
from rushlight.tensors.promotion import cast, promote_types, widen
from rushlight.tensors.tensor import Tensor


def _listed(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in _listed(parameters) if parameter.grad is not None]


@fused
def _norm(tensor: Tensor, *, order: float) -> Tensor:
    size = widen(tensor).abs()
    if math.isinf(order):
        return size.amax() if order > 0 else size.amin()
    if order == 0:
        return cast(size != 0, size.dtype).sum()
    return (size * size).sum().sqrt() if order == 2 else (size**order).sum() ** (1 / order)


@fused
def _scale(tensor: Tensor, factor: Tensor) -> None:
    write(tensor, cast(widen(tensor) * factor, tensor.dtype))


@no_grad()
def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of the tensors' norms. `error_if_nonfinite` reads it, which cannot be compiled."""
    tensors, order = _listed(tensors), float(norm_type)
    if not tensors:
        return functions.zeros(())
    total = _norm(functions.stack([_norm(tensor, order=order) for tensor in tensors]), order=order)
    dtype = functools.reduce(promote_types, [tensor.dtype for tensor in tensors])
    total = total if dtype.is_complex else cast(total, dtype)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"the total norm of order {order} is non-finite, so it cannot be clipped")
    return total


@no_grad()
def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients in place by `max_norm / total_norm`, if that is below 1."""
    factor = (max_norm / (widen(total_norm) + 1e-6)).clamp(max=1.0)
    for gradient in _gradients(parameters):
        _scale(gradient, factor)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients in place to a joint norm of at most `max_norm`. Returns the norm before."""
    parameters = _listed(parameters)
    total = get_total_norm(_gradients(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


@no_grad()
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Clamp each element of the gradients, in place, to [-clip_value, clip_value]."""
    for gradient in _gradients(parameters):
        write(gradient, gradient.clamp(-clip_value, clip_value))
