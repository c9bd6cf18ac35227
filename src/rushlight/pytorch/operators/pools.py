"""Max and average pools, plain and adaptive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core.sizes import Size
from rushlight.functions.spatial import pooling
from rushlight.functions.spatial.sliding import max_pool_gradient
from rushlight.pytorch.operators.gradients import transposed
from rushlight.pytorch.registry import Deferred, only_floats, operator
from rushlight.tensors.tensor import Tensor


def _register(
    rank: int,
    max_pool: Callable[..., Any],
    average_pool: Callable[..., Tensor],
    adaptive_max_pool: Callable[..., Any],
    adaptive_average_pool: Callable[..., Tensor],
) -> None:
    operator(f"aten.avg_pool{rank}d.default", limit=only_floats)(average_pool)
    operator(f"aten._adaptive_avg_pool{rank}d.default")(adaptive_average_pool)

    @operator(f"aten.max_pool{rank}d_with_indices.default")
    def maxima(x: Tensor, *settings: Any) -> tuple[Tensor, Deferred]:
        return max_pool(x, *settings), lambda: max_pool(x, *settings, return_indices=True)[1]

    @operator(f"aten.max_pool{rank}d_with_indices_backward.default")
    def maxima_backward(grad: Tensor, x: Tensor, *settings: Any) -> Tensor:
        *window, _, indices = settings
        return max_pool_gradient(grad, indices, x, **pooling.pool_geometry(rank, x, *window)).to(x.dtype)

    @operator(f"aten.avg_pool{rank}d_backward.default")
    def average_backward(grad: Tensor, x: Tensor, *settings: Any) -> Tensor:
        return transposed(lambda x: average_pool(x, *settings), grad, x.shape)

    @operator(f"aten._adaptive_avg_pool{rank}d_backward.default")
    def adaptive_average_backward(grad: Tensor, x: Tensor) -> Tensor:
        return transposed(lambda x: adaptive_average_pool(x, grad.shape[-rank:]), grad, x.shape)

    @operator(f"aten.adaptive_max_pool{rank}d.default")
    def adaptive_maxima(x: Tensor, size: Sequence[Size]) -> tuple[Tensor, Tensor]:
        return adaptive_max_pool(x, size, return_indices=True)

    @operator(f"aten.adaptive_max_pool{rank}d_backward.default")
    def adaptive_maxima_backward(grad: Tensor, x: Tensor, indices: Tensor) -> Tensor:
        rows = x.new_zeros(x.shape).flatten(-rank)
        return rows.scatter_add(-1, indices.flatten(-rank), grad.flatten(-rank)).reshape(x.shape)


_register(2, pooling.max_pool2d, pooling.avg_pool2d, pooling.adaptive_max_pool2d, pooling.adaptive_avg_pool2d)
_register(3, pooling.max_pool3d, pooling.avg_pool3d, pooling.adaptive_max_pool3d, pooling.adaptive_avg_pool3d)
