"""Schedules that follow a cosine, or rise and fall."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.optim.lr_scheduler.scheduler import LRScheduler, check_positive, for_each_group
from rushlight.optim.optimizer import Group, Optimizer


def _falling(progress: float) -> float:
    """Half a cosine wave, from 1 at 0 to 0 at 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine wave of `T_max` epochs, and then rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self._is_initial:
            return self._rates()
        # Building on the current rate keeps changes by other schedulers, or by hand.
        now, before = _falling(self.last_epoch / self.T_max), _falling((self.last_epoch - 1) / self.T_max)
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:  # At the bottom there is nothing to scale.
            return [rate + (base - self.eta_min) * now for rate, base in zip(self._rates(), self.base_lrs)]
        return [self.eta_min + (rate - self.eta_min) * now / before for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        height = _falling(self.last_epoch / self.T_max)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls to `eta_min` in `T_0` epochs and starts again, each time for `T_mult` times as long.

    `step` also takes a fractional epoch.
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        check_positive("T_0", T_0)
        check_positive("T_mult", T_mult)
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        #: The length of this cycle, and how much of it has passed.
        self.T_i = T_0
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        height = _falling(self.T_cur / self.T_i)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        if epoch is None and self.last_epoch >= 0:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        elif (epoch := epoch or 0) >= 0:
            self.last_epoch, self.T_cur, self.T_i = math.floor(epoch), epoch, self.T_0
        else:
            raise ValueError(f"the epoch must be 0 or more, got {epoch}")
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._set_rates(self.get_lr())


class OneCycleLR(LRScheduler):
    """Rises to `max_lr` in the first `pct_start` of training, then falls far below where it began.

    Step it after every batch. Momentum, or Adam's first beta, moves the opposite way.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or both epochs and steps_per_epoch")
            check_positive("epochs", epochs)
            check_positive("steps_per_epoch", steps_per_epoch)
            total_steps = epochs * steps_per_epoch
        check_positive("total_steps", total_steps)
        if not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must be in [0, 1], got {pct_start}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy must be 'cos' or 'linear', got {anneal_strategy!r}")
        peaks = for_each_group(optimizer, "max_lr", max_lr)
        lows = for_each_group(optimizer, "base_momentum", base_momentum)
        highs = for_each_group(optimizer, "max_momentum", max_momentum)
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ValueError("cycle_momentum needs an optimiser that has momentum or betas")
        if last_epoch == -1:
            for group, peak, low, high in zip(optimizer.param_groups, peaks, lows, highs):
                first = peak / div_factor
                group.update(initial_lr=first, max_lr=peak, min_lr=first / final_div_factor)
                if cycle_momentum:
                    group.update(max_momentum=high, base_momentum=low)
        self.total_steps, self.cycle_momentum = total_steps, cycle_momentum
        self.anneal_strategy = anneal_strategy
        rise = pct_start * total_steps - 1
        #: Where each phase begins or ends: the step, and the groups' keys for the rate and the momentum.
        self._corners = [
            (0.0, "initial_lr", "max_momentum"),
            (rise, "max_lr", "base_momentum"),
            *([(2 * rise, "initial_lr", "max_momentum")] if three_phase else []),
            (total_steps - 1.0, "min_lr", "max_momentum"),
        ]
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"this is step {self.last_epoch} of a cycle of {self.total_steps} steps")
        phases = list(zip(self._corners, self._corners[1:]))
        start, end = next((phase for phase in phases if self.last_epoch <= phase[1][0]), phases[-1])
        progress = (self.last_epoch - start[0]) / (end[0] - start[0]) if end[0] != start[0] else 1.0
        left = _falling(progress) if self.anneal_strategy == "cos" else 1 - progress

        def between(group: Group, first: str, last: str) -> float:
            return group[last] + (group[first] - group[last]) * left

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            momentum = between(group, start[2], end[2])
            group |= {"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum}
        return [between(group, start[1], end[1]) for group in self.optimizer.param_groups]
