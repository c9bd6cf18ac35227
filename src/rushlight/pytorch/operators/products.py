"""Matrix products and distances."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.fx import Node

from rushlight import functions
from rushlight.core.sizes import Size
from rushlight.functions.linear_algebra import norms
from rushlight.functions.networks.experts import grouped_matmul, grouped_outer_products
from rushlight.pytorch.operators.gradients import pull_back
from rushlight.pytorch.registry import operator, same_as_aten
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor

same_as_aten(functions, "addmm addmv baddbmm bmm dot matmul mm mv linear")


@operator("aten._cdist_forward.default")
def cdist(left: Tensor, right: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return functions.cdist(left, right, p, "donot_use_mm_for_euclid_dist")


@operator("aten._cdist_backward.default")
def cdist_backward(grad: Tensor, left: Tensor, right: Tensor, p: float, distances: Tensor) -> Tensor:
    if grad.numel() == 0 or left.shape[-1] == 0:  # Then PyTorch does not broadcast.
        return functions.zeros_like(left)
    whole = left.expand(*grad.shape[:-2], *left.shape[-2:])
    return pull_back(lambda left: cdist(left, right, p, None), grad, whole)[0]


@operator("aten._pdist_forward.default")
def pdist(x: Tensor, p: float) -> Tensor:
    """Return the distances above the diagonal, row by row."""
    count = x.shape[0]
    rows, pairs = (
        functions.arange(count, device=x.device),
        functions.arange(count * (count - 1) // 2, device=x.device),
    )
    starts = rows * (2 * count - rows - 1) // 2
    first = functions.searchsorted(starts, pairs, right=True) - 1
    return norms.vector_norm(x[first] - x[pairs - starts[first] + first + 1], p, 1)


@operator("aten._pdist_backward.default")
def pdist_backward(grad: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    return pull_back(lambda x: pdist(x, p), grad, x)[0]


def _groups(rows: Size, ends: Tensor) -> Tensor:
    return functions.searchsorted(ends.long(), functions.arange(rows, device=ends.device), right=True)


def _has_grouped_rows_or_depth(node: Node, arguments: dict[str, Any]) -> str | None:
    if arguments["bias"] is not None or arguments["out_dtype"] not in (None, arguments["self"].dtype):
        return "with a bias or another dtype"
    return "for groups of columns" if (arguments["self"].ndim, arguments["mat2"].ndim) == (3, 2) else None


@operator("aten._grouped_mm.default", limit=_has_grouped_rows_or_depth)
def grouped_mm(left: Tensor, right: Tensor, ends: Tensor, *unused: Any) -> Tensor:
    """Multiply each run of rows by its own matrix or, given two matrices, sum each run of the depth apart."""
    if left.ndim == 3:
        return left @ right
    if right.ndim == 3:
        return grouped_matmul(left, right, _groups(left.shape[0], ends))
    return grouped_outer_products(left.T, right, _groups(right.shape[0], ends), ends.shape[0])


# transformers puts this operator of its own in the place of `_grouped_mm`, for dtypes other than bfloat16.
operator("transformers.grouped_mm_fallback.default")(grouped_mm)


@operator("transformers.grouped_mm_fallback_backward.default")
def grouped_mm_backward(rows: Tensor, matrices: Tensor, ends: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    return grouped_mm(grad, matrices.mT, ends), grouped_mm(rows.T, grad, ends)


@operator("aten._trilinear.default")
def trilinear(first: Tensor, second: Tensor, third: Tensor, *axes: Sequence[int]) -> Tensor:
    """Give each factor its new axes, and sum their product along the fourth list of axes."""
    product, rank = functions.ones((), dtype=first.dtype), first.ndim + len(axes[0])
    for factor, added in zip((first, second, third), axes):
        for axis in sorted(axis % rank for axis in added):
            factor = factor.unsqueeze(axis)
        product = widen(product) * widen(factor)
    return (product.sum(tuple(axes[3])) if axes[3] else product).to(first.dtype)
