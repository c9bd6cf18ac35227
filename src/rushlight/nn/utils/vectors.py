"""All the parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from rushlight import functions
from rushlight.core.errors import ShapeError
from rushlight.tensors.grad_mode import no_grad
from rushlight.tensors.tensor import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters' elements, end to end."""
    return functions.cat([parameter.reshape(-1) for parameter in parameters])


@no_grad()
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make the parameters views of a vector that `parameters_to_vector` might have made.

    A parameter of another dtype or device than the vector keeps its own, and so gets a copy.
    """
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters takes a tensor, got {type(vec).__name__}")
    parameters = list(parameters)
    counts = [parameter.numel() for parameter in parameters]
    if vec.shape != (sum(counts),):
        raise ShapeError(f"the parameters have {sum(counts)} elements, but the vector's shape is {vec.shape}")
    for parameter, part in zip(parameters, vec.split(counts)):
        parameter.data = part.view(parameter.shape).to(parameter.device, parameter.dtype)
