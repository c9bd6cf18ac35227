"""Matrix products."""

from __future__ import annotations

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.errors import ShapeError
from rushlight.core.sizes import broadcast_shapes
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor


@operator("MatMul", since=1)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return functions.matmul(a, b)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if not x.dtype.is_integer:
        return x * factor
    return x * int(factor) if factor.is_integer() else x.to(dtypes.float64) * factor


@operator("Gemm", since=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """alpha * a @ b + beta * c. With a beta of 0, not even a NaN in `c` reaches the result."""
    if b.ndim != 2:
        raise ShapeError(f"Gemm needs a matrix on the right, got shape {b.shape}")
    left = a.transpose(-1, -2) if transA and a.ndim > 1 else a
    result = _scaled(functions.matmul(left, b.transpose(0, 1) if transB else b), alpha)
    if c is not None and beta != 0:
        if broadcast_shapes(result.shape, c.shape) != result.shape:
            raise ShapeError(f"Gemm cannot add shape {c.shape} to a product of shape {result.shape}")
        result = result + _scaled(c, beta)
    return result.to(a.dtype)


@operator("Einsum", since=12)
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return functions.einsum(equation, *operands).to(operands[0].dtype)
