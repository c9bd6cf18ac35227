"""Gradients and optimiser steps as operators. Each step returns new tensors, and changes none."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.errors import DTypeError, ModelError
from rushlight.onnx.operators.arguments import choose, scalar
from rushlight.onnx.registry import Subgraph, operator
from rushlight.tensors.autograd.differentiation import grad
from rushlight.tensors.grad_mode import enable_grad
from rushlight.tensors.state import state
from rushlight.tensors.tensor import Tensor

_DOMAIN = "ai.onnx.preview.training"


@operator("Gradient", since=1, domain=_DOMAIN)
def gradient(
    *values: Tensor, xs: tuple[str, ...], y: str, zs: tuple[str, ...] = (), function: Subgraph
) -> tuple[Tensor, ...]:
    """`function` is the part of the graph that leads from `xs` and `zs` to `y`: see `flattening`."""
    if len(values) != len(xs) + len(zs):
        raise ModelError(f"Gradient needs an input for each of {[*xs, *zs]}, got {len(values)}")
    for name, value in zip(xs, values):
        if not value.dtype.is_floating_point:
            raise DTypeError(f'"{name}" is {value.dtype.name}, so there is no gradient for it')
    is_differentiated = state.grad_enabled
    with enable_grad():
        # Each variable is a tensor of its own, even if one value is given for two.
        variables = [x.clone() if x.requires_grad else x.detach().requires_grad_() for x in values[: len(xs)]]
        (result,) = function.run([*variables, *values[len(xs) :]])
        if not result.requires_grad:
            return tuple(map(functions.zeros_like, variables))
        return grad(result.sum(), variables, create_graph=is_differentiated, materialize_grads=True)


def _update_each(
    name: str, tensors: Sequence[Tensor], kinds: int, update: Callable[..., tuple[Tensor, ...]]
) -> tuple[Tensor, ...]:
    """Inputs and outputs come kind by kind: all the weights, then all the gradients, and so on."""
    count, extra = divmod(len(tensors), kinds)
    if extra or not count:
        raise ModelError(f"{name} needs {kinds} tensors for each weight, got {len(tensors)}")
    results = [update(*tensors[place::count]) for place in range(count)]
    return tuple(tensor for kind in zip(*results) for tensor in kind)


def _rate_and_step(rate: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
    """In float64, where 1 - beta**step keeps its digits."""
    return scalar("R", rate).to(dtypes.float64), scalar("T", step).to(dtypes.float64)


@operator("Momentum", since=1, domain=_DOMAIN)
def momentum(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> tuple[Tensor, ...]:
    looks_ahead = choose("mode", mode, {"standard": False, "nesterov": True})
    rate, step = _rate_and_step(rate, step)
    share = functions.where(step > 0, functions.full_like(step, beta), 1.0)

    def update(weight: Tensor, slope: Tensor, velocity: Tensor) -> tuple[Tensor, ...]:
        slope = slope + norm_coefficient * weight
        velocity = alpha * velocity + share.to(weight.dtype) * slope
        direction = slope + alpha * velocity if looks_ahead else velocity
        return weight - rate.to(weight.dtype) * direction, velocity

    return _update_each("Momentum", tensors, 3, update)


@operator("Adagrad", since=1, domain=_DOMAIN)
def adagrad(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> tuple[Tensor, ...]:
    rate, step = _rate_and_step(rate, step)
    rate = rate / (1 + step * decay_factor)

    def update(weight: Tensor, slope: Tensor, squares: Tensor) -> tuple[Tensor, ...]:
        slope = slope + norm_coefficient * weight
        squares = squares + slope * slope
        return weight - rate.to(weight.dtype) * slope / (squares.sqrt() + epsilon), squares

    return _update_each("Adagrad", tensors, 3, update)


@operator("Adam", since=1, domain=_DOMAIN)
def adam(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> tuple[Tensor, ...]:
    rate, step = _rate_and_step(rate, step)
    rate = functions.where(step > 0, rate * (1 - beta**step).sqrt() / (1 - alpha**step), rate)

    def update(weight: Tensor, slope: Tensor, mean: Tensor, squares: Tensor) -> tuple[Tensor, ...]:
        slope = slope + norm_coefficient * weight
        mean = alpha * mean + (1 - alpha) * slope
        squares = beta * squares + (1 - beta) * slope * slope
        weight = weight - rate.to(weight.dtype) * mean / (squares.sqrt() + epsilon)
        return (1 - norm_coefficient_post) * weight, mean, squares

    return _update_each("Adam", tensors, 4, update)
