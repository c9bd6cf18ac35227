"""Schedules made of other schedules."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from rushlight.optim.lr_scheduler.plateau import ReduceLROnPlateau
from rushlight.optim.lr_scheduler.scheduler import LRScheduler
from rushlight.optim.optimizer import Optimizer


class _Combination(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name = type(self).__name__
        if not schedulers:
            raise ValueError(f"{name} needs at least one scheduler")
        for scheduler in schedulers:
            if not isinstance(scheduler, LRScheduler):
                raise TypeError(f"{name} takes schedulers, got {type(scheduler).__name__}")
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ValueError(f"{name} has no score to give to ReduceLROnPlateau")
        self.optimizer = optimizer or schedulers[0].optimizer
        if any(scheduler.optimizer is not self.optimizer for scheduler in schedulers):
            raise ValueError(f"the schedulers of a {name} must all belong to its optimiser")
        self._schedulers = list(schedulers)
        self._last_lr = self._rates()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [part.state_dict() for part in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if (count := len(state_dict["_schedulers"])) != len(self._schedulers):
            raise ValueError(f"the state_dict is of {count} schedulers, not of {len(self._schedulers)}")
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"]):
            scheduler.load_state_dict(state)


def _restart(scheduler: LRScheduler) -> None:
    """Take a scheduler's first step again, from the rates as they are."""
    if isinstance(scheduler, SequentialLR):
        scheduler.last_epoch = 0
        _restart(scheduler._current())
    elif isinstance(scheduler, ChainedScheduler):
        for part in scheduler._schedulers:
            _restart(part)
    else:
        scheduler.last_epoch = -1
        scheduler._start()
    scheduler._last_lr = scheduler._rates()


class SequentialLR(_Combination):
    """Runs each scheduler in turn. At each of the `milestones` the next starts from the first rate.

    A scheduler of your own whose `get_lr` builds on the current rate carries on from that.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                f"{len(schedulers)} schedulers need {len(schedulers) - 1} milestones, got {len(milestones)}"
            )
        self._milestones = list(milestones)
        self.last_epoch = 0
        self._start_from_first_rates()  # Making the schedulers has applied the first step of every one.
        for _ in range(last_epoch + 1):
            self.step()

    def _current(self) -> LRScheduler:
        return self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]

    def _start_from_first_rates(self) -> None:
        self._set_rates([group["initial_lr"] for group in self.optimizer.param_groups])
        _restart(self._current())
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        if self.last_epoch not in self._milestones:
            self._current().step()
        elif isinstance(self._current(), _Combination):
            self._start_from_first_rates()
        else:
            LRScheduler.step(self._current(), 0)  # A subclass's own `step` may take no epoch.
        self._last_lr = self._rates()


class ChainedScheduler(_Combination):
    """Steps all the schedulers at every step, each on the rate that the one before left."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(schedulers, optimizer)

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()
