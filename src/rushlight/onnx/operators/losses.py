"""Losses over classes, which lie along axis 1."""

from __future__ import annotations

from rushlight import functions
from rushlight.core import dtypes
from rushlight.functions.losses.class_losses import nll_loss
from rushlight.onnx.operators.arguments import choose, need_rank
from rushlight.onnx.registry import Statistic, operator
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor

_REDUCTIONS = {name: name for name in ("none", "sum", "mean")}
_NO_CLASS = -(2**63)


@operator("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood_loss(
    x: Tensor,
    target: Tensor,
    weight: Statistic | None = None,
    *,
    ignore_index: int = _NO_CLASS,
    reduction: str = "mean",
) -> Tensor:
    need_rank("a loss", x, 2)
    weight = None if weight is None else weight.to(x.dtype)
    reduction = choose("reduction", reduction, _REDUCTIONS)
    return nll_loss(x, target.to(dtypes.int64), weight, ignore_index=ignore_index, reduction=reduction)


@operator("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy_loss(
    scores: Tensor,
    labels: Tensor,
    weights: Statistic | None = None,
    *,
    ignore_index: int = _NO_CLASS,
    reduction: str = "mean",
) -> tuple[Tensor, Tensor]:
    logarithms = functions.log_softmax(widen(scores), 1)
    loss = negative_log_likelihood_loss(
        logarithms, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return loss.to(scores.dtype), logarithms.to(scores.dtype)
