"""Softmax and its kin as `nn.functional` spells them, with the axis left optional."""

from __future__ import annotations

import warnings

from rushlight.core.dtypes import DType
from rushlight.functions.reducing import probabilities
from rushlight.tensors.tensor import Tensor


def _chosen(dim: int | None, input: Tensor, stacklevel: int) -> int:
    if dim is not None:
        return dim
    guess = 0 if input.ndim in (0, 1, 3) else 1
    warnings.warn(f"no axis was given, so softmax takes dim={guess}", UserWarning, stacklevel=stacklevel)
    return guess


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along an axis."""
    return probabilities.softmax(input, _chosen(dim, input, _stacklevel), dtype)


def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """`softmax` of `-input`."""
    return probabilities.softmax(-input, _chosen(dim, input, _stacklevel), dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """The logarithm of `softmax`, accurate where that would underflow or round to 1."""
    return probabilities.log_softmax(input, _chosen(dim, input, _stacklevel), dtype)
