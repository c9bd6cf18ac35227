"""Matrix products and distances."""

from __future__ import annotations

from rushlight import functions
from rushlight.functions import linear
from rushlight.functions.linear_algebra import norms
from rushlight.pytorch.operators.gradients import pull_back
from rushlight.pytorch.registry import operator, same_as_aten
from rushlight.tensors.tensor import Tensor

for function in (
    functions.addmm,
    functions.addmv,
    functions.baddbmm,
    functions.bmm,
    functions.dot,
    functions.matmul,
    functions.mm,
    functions.mv,
    linear,
):
    same_as_aten(function)


@operator("aten._cdist_forward.default")
def cdist(left: Tensor, right: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return functions.cdist(left, right, p, "donot_use_mm_for_euclid_dist")


@operator("aten._cdist_backward.default")
def cdist_backward(grad: Tensor, left: Tensor, right: Tensor, p: float, distances: Tensor) -> Tensor:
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
