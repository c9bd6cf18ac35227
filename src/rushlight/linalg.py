"""The norms of `torch.linalg`."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.core.dtypes import DType
from rushlight.core.errors import ShapeError
from rushlight.functions.arguments.keywords import with_out
from rushlight.functions.arguments.normal_forms import Axes, axes_of
from rushlight.functions.linear_algebra.norms import matrix_norm, vector_norm
from rushlight.tensors.tensor import Tensor

__all__ = ["matrix_norm", "norm", "vector_norm"]


@with_out
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """A vector norm along one axis, or a matrix norm along two. By default, the 2-norm of all elements."""
    axes = tuple(dim) if isinstance(dim, Sequence) else axes_of(dim, input.ndim)
    if len(axes) not in (1, 2) and not (ord is None and dim is None):
        raise ShapeError(f"linalg.norm needs one or two axes, got dim={dim} of shape {input.shape}")
    if ord is None:
        return vector_norm(input, 2, dim, keepdim, dtype=dtype)
    if len(axes) == 2 or isinstance(ord, str):
        return matrix_norm(input, ord, axes, keepdim, dtype=dtype)
    return vector_norm(input, ord, dim, keepdim, dtype=dtype)
