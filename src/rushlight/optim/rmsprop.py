"""RMSprop."""

from __future__ import annotations

from rushlight.optim.optimizer import Group, Parameters
from rushlight.optim.updates import RuleOptimizer, UpdateRule, read_number, read_switch
from rushlight.tensors.tensor import Tensor


@UpdateRule
def _rmsprop(
    parameter: Tensor,
    step: Tensor,
    square_average: Tensor,
    velocity: Tensor | None,
    average: Tensor | None,
    grad: Tensor,
    lr: Tensor,
    alpha: Tensor,
    eps: Tensor,
    momentum: Tensor,
    weight_decay: Tensor | None,
    *,
    maximize: bool,
) -> tuple[Tensor | None, ...]:
    if maximize:
        grad = -grad
    if weight_decay is not None:
        grad = grad + weight_decay * parameter
    variance = square_average = alpha * square_average + (1 - alpha) * grad * grad
    if average is not None:
        average = average + (1 - alpha) * (grad - average)
        variance = square_average - average * average
    direction = grad / (variance.sqrt() + eps)
    if velocity is not None:
        direction = velocity = momentum * velocity + direction
    return parameter - lr * direction, step + 1, square_average, velocity, average


class RMSprop(RuleOptimizer):
    """Steps by the gradient over its running root mean square or, if `centered`, its standard deviation.

    `foreach` and `capturable` choose among PyTorch's implementations; here there is one.
    """

    _non_negative = ("lr", "alpha", "eps", "weight_decay", "momentum")

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _update(self, group: Group, parameters: list[Tensor], is_skipped: Tensor | None) -> None:
        wanted = {
            "step": True,
            "square_avg": True,
            "momentum_buffer": read_switch(group, "momentum"),
            "grad_avg": read_switch(group, "centered"),
        }
        numbers = (
            *(read_number(group, name) for name in ("lr", "alpha", "eps", "momentum")),
            read_number(group, "weight_decay") if read_switch(group, "weight_decay") else None,
        )
        switches = {name: read_switch(group, name) for name in ("maximize", "differentiable")}
        _rmsprop(
            [(x, *self._state_of(x, wanted), x.grad) for x in parameters], numbers, is_skipped, **switches
        )
