"""Matrix products."""

from __future__ import annotations

from rushlight import primitives
from rushlight.core.errors import ShapeError
from rushlight.eager.dispatch import apply
from rushlight.eager.functions.shapes import squeeze, t, unsqueeze
from rushlight.eager.promotion import cast, widen
from rushlight.eager.tensor import Tensor
from rushlight.primitives.primitive import common_dtype


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """`input @ other`. Leading axes broadcast; a vector is a row on the left and a column on the right."""
    if not (input.ndim and other.ndim):
        raise ShapeError(f"matmul needs at least one axis on each side, got {input.shape} and {other.shape}")
    if other.ndim == 1:
        return squeeze(matmul(input, unsqueeze(other, 1)), -1)
    if input.ndim == 1:
        return squeeze(matmul(unsqueeze(input, 0), other), -2)
    return apply(primitives.matmul, input, other)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    if input.ndim != 2 or mat2.ndim != 2:
        raise ShapeError(f"mm needs two matrices, got shapes {input.shape} and {mat2.shape}")
    return matmul(input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    if input.ndim != 3 or mat2.ndim != 3 or input.shape[0] != mat2.shape[0]:
        raise ShapeError(
            f"bmm needs two equally long batches of matrices, got {input.shape} and {mat2.shape}"
        )
    return matmul(input, mat2)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    if bias is None:
        return matmul(input, t(weight))
    dtype = common_dtype("linear", input, weight, bias)
    return cast(matmul(widen(input), t(widen(weight))) + widen(bias), dtype)
