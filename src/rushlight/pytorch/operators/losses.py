"""The negative log-likelihood and the cross-entropy. Other losses decompose into arithmetic that fuses."""

from __future__ import annotations

from rushlight import functions
from rushlight.functions.losses.class_losses import cross_entropy, nll_loss
from rushlight.pytorch.operators.gradients import transposed
from rushlight.pytorch.registry import Deferred, operator
from rushlight.tensors.tensor import Tensor

_REDUCTIONS = ("none", "mean", "sum")


def _nll_loss(x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int) -> Tensor:
    return nll_loss(x, target, weight, ignore_index=int(ignore_index), reduction=_REDUCTIONS[reduction])


@operator("aten.nll_loss_forward.default", "aten.nll_loss2d_forward.default")
def nll_loss_forward(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Deferred]:
    def total_weight() -> Tensor:
        if _REDUCTIONS[reduction] == "none" and x.ndim > 1:
            return x.new_zeros(())
        counts = target != ignore_index
        weights = (
            counts
            if weight is None
            else functions.where(counts, weight[functions.where(counts, target.long(), 0)], 0)
        )
        return weights.sum().to(x.dtype)

    return _nll_loss(x, target, weight, reduction, ignore_index), total_weight


@operator("aten.nll_loss_backward.default", "aten.nll_loss2d_backward.default")
def nll_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total: Tensor,
) -> Tensor:
    return transposed(lambda x: _nll_loss(x, target, weight, reduction, ignore_index), grad, x.shape)


@operator("aten.cross_entropy_loss.default")
def cross_entropy_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int, smoothing: float
) -> Tensor:
    name = _REDUCTIONS[reduction]
    return cross_entropy(
        x, target, weight, ignore_index=int(ignore_index), reduction=name, label_smoothing=smoothing
    )
