"""Stochastic gradient descent."""

from __future__ import annotations

from rushlight.optim.optimizer import Group, Parameters
from rushlight.optim.updates import RuleOptimizer, UpdateRule, read_number, read_switch
from rushlight.tensors.tensor import Tensor


@UpdateRule
def _sgd(
    parameter: Tensor,
    velocity: Tensor | None,
    grad: Tensor,
    lr: Tensor,
    momentum: Tensor,
    dampening: Tensor | None,
    weight_decay: Tensor | None,
    *,
    nesterov: bool,
    maximize: bool,
) -> tuple[Tensor | None, ...]:
    if maximize:
        grad = -grad
    if weight_decay is not None:
        grad = grad + weight_decay * parameter
    if velocity is not None:
        velocity = momentum * velocity + (grad if dampening is None else (1 - dampening) * grad)
        grad = grad + momentum * velocity if nesterov else velocity
    return parameter - lr * grad, velocity


class SGD(RuleOptimizer):
    """Steps along the gradient, or along its running sum if there is `momentum`.

    `foreach` and `fused` choose among PyTorch's implementations; here there is one.
    """

    _non_negative = ("lr", "momentum", "weight_decay")

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("Nesterov momentum needs a positive momentum and no dampening")
        super().__init__(params, defaults)

    def _can_skip_in_program(self) -> bool:
        # Under dampening, a buffer that merely exists says that the first step has been taken.
        return super()._can_skip_in_program() and not any(
            x.grad is not None and self.state[x].get("momentum_buffer") is None
            for group in self._groups()
            if read_switch(group, "dampening") and read_switch(group, "momentum")
            for x in group["params"]
        )

    def _update(self, group: Group, parameters: list[Tensor], is_skipped: Tensor | None) -> None:
        lr, momentum = read_number(group, "lr"), read_number(group, "momentum")
        dampening, weight_decay = (
            read_number(group, name) if read_switch(group, name) else None
            for name in ("dampening", "weight_decay")
        )
        switches = {name: read_switch(group, name) for name in ("nesterov", "maximize", "differentiable")}
        has_momentum = read_switch(group, "momentum")
        # The first gradient enters the running sum undamped.
        first = [x for x in parameters if not has_momentum or self.state[x].get("momentum_buffer") is None]
        later = [x for x in parameters if has_momentum and self.state[x].get("momentum_buffer") is not None]
        for part, damping in (
            [(parameters, None)] if dampening is None else [(first, None), (later, dampening)]
        ):
            velocities = [
                self._state_of(x, {"momentum_buffer": True})[0] if has_momentum else None for x in part
            ]
            rows = [(x, velocity, x.grad) for x, velocity in zip(part, velocities)]
            _sgd(rows, (lr, momentum, damping, weight_decay), is_skipped, **switches)
