"""Loss scaling, which keeps small gradients within the range of float16.

The scale, its count of good steps and the finding of an overflow are all tensors. So a compiled step takes
every decision in its program, and is not cut.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from rushlight.core import dtypes, gpu
from rushlight.core.devices import CPU, CUDA, Device
from rushlight.core.errors import ArgumentError, AutogradError
from rushlight.functions import isfinite, where
from rushlight.optim.optimizer import Optimizer
from rushlight.tensors.acceleration import fused
from rushlight.tensors.autograd.mutation import write
from rushlight.tensors.grad_mode import no_grad
from rushlight.tensors.promotion import cast, widen
from rushlight.tensors.tensor import Tensor, placed


@fused
def _unscale(grad: Tensor, factor: Tensor) -> Tensor:
    """Multiply a gradient in place, and return whether it has overflowed."""
    unscaled = cast(widen(grad) * factor, grad.dtype)
    write(grad, unscaled)
    # Only an infinity or a NaN times 0 is not 0, and a sum is the quickest of reductions.
    return (widen(unscaled) * 0).sum() != 0


def _check_factors(growth_factor: float, backoff_factor: float) -> None:
    if not 0 < backoff_factor < 1 < growth_factor:
        raise ArgumentError(
            "growth_factor must be above 1 and backoff_factor between 0 and 1, "
            f"got {growth_factor} and {backoff_factor}"
        )


class GradScaler:
    """Scale the loss up and the gradients down again, and skip each step whose gradients overflow.

    A step is `scaler.scale(loss).backward()`, `scaler.step(optimizer)` and `scaler.update()`. The scale is
    multiplied by `backoff_factor` after an overflow, and by `growth_factor` after `growth_interval` steps
    without one. A scaler for a GPU is off where there is none.
    """

    def __init__(
        self,
        device: str | Device = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        is_for_gpu = Device(device).type == "cuda"
        if enabled and is_for_gpu and gpu.absence():
            warnings.warn("GradScaler is off, since there is no GPU: pass 'cpu' to use it here", stacklevel=2)
            enabled = False
        _check_factors(growth_factor, backoff_factor)
        self._enabled, self._device = bool(enabled), CUDA if enabled and is_for_gpu else CPU
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        self._scale = placed(np.array(init_scale, np.float32), self._device, dtypes.float32)
        #: The steps since the scale last changed.
        self._growth_tracker = placed(np.array(0, np.int32), self._device, dtypes.int32)
        #: Since the last `update`: whether each optimiser's gradients overflowed, and which have stepped.
        self._overflows: dict[Optimizer, Tensor] = {}
        self._stepped: list[Optimizer] = []

    def scale(self, outputs: Any) -> Any:
        """Multiply a tensor, or each in an iterable, by the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            # `update` overwrites the scale, and a backward pass may come after that.
            return outputs * self._scale.clone()
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise TypeError(f"scale needs a tensor or an iterable of them, got {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        kind: Any = type(outputs)
        return kind(scaled) if kind in (list, tuple) else scaled

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimiser's gradients by the scale now, as clipping needs. `step` then does not."""
        if not self._enabled:
            return
        if optimizer in self._overflows:
            raise AutogradError("this optimiser's gradients have been unscaled since the last update()")
        grads = [x.grad for x in optimizer._parameters() if x.grad is not None]
        if not grads:
            raise AutogradError("none of this optimiser's parameters has a gradient: call backward() first")
        if any(grad.dtype is dtypes.float16 for grad in grads):
            raise ArgumentError(
                "float16 gradients would underflow once unscaled: keep the parameters in float32, "
                "and use autocast"
            )
        with no_grad():
            factor = cast(1 / cast(self._scale, dtypes.float64), dtypes.float32)
            overflow = _unscale(grads[0], factor)
            for grad in grads[1:]:
                overflow = overflow | _unscale(grad, factor)
        self._overflows[optimizer] = overflow

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients, and call `optimizer.step` unless one of them is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs or any(map(callable, args)):
            raise ArgumentError("GradScaler takes no closure, whose new gradients it could not unscale")
        if optimizer in self._stepped:
            raise AutogradError("step() has been called with this optimiser since the last update()")
        if optimizer not in self._overflows:
            self.unscale_(optimizer)
        self._stepped.append(optimizer)
        return optimizer._step_unless(self._overflows[optimizer], *args, **kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End a step: lower or raise the scale as the gradients since the last call ask, or else set it."""
        if not self._enabled:
            return
        with no_grad():
            if new_scale is None:
                self._adapt()
            else:
                self._scale.copy_(new_scale.reshape(()) if isinstance(new_scale, Tensor) else new_scale)
        self._overflows.clear()
        self._stepped.clear()

    def _adapt(self) -> None:
        if not self._overflows:
            raise AutogradError("update() needs a step() or an unscale_() before it")
        overflow, *others = self._overflows.values()
        for other in others:
            overflow = overflow | other
        good_steps = where(overflow, 0, self._growth_tracker + 1)
        is_due, grown = good_steps >= self._growth_interval, self._scale * self._growth_factor
        kept = where(is_due & isfinite(grown), grown, self._scale)
        self._scale.copy_(where(overflow, self._scale * self._backoff_factor, kept))
        self._growth_tracker.copy_(where(is_due, 0, good_steps))

    def is_enabled(self) -> bool:
        """Return whether it scales at all."""
        return self._enabled

    def get_scale(self) -> float:
        """Return the scale, which is 1 if the scaler is off. In a compiled step, this cuts the program."""
        return float(self._scale) if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """Return what multiplies the scale after enough steps without an overflow."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Set what multiplies the scale after enough steps without an overflow."""
        _check_factors(new_factor, self._backoff_factor)
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """Return what multiplies the scale after an overflow."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Set what multiplies the scale after an overflow."""
        _check_factors(self._growth_factor, new_factor)
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """Return how many steps without an overflow raise the scale."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Set how many steps without an overflow raise the scale."""
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """Return the scale, the settings and the count of good steps. It is empty if the scaler is off."""
        if not self._enabled:
            return {}
        return {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": int(self._growth_tracker),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take what `state_dict` gave. A scaler that is off takes nothing."""
        if not self._enabled:
            return
        if missing := sorted(self.state_dict().keys() - state_dict.keys()):
            raise ArgumentError(f"the state_dict lacks {', '.join(missing)}: was its scaler off?")
        _check_factors(state_dict["growth_factor"], state_dict["backoff_factor"])
        self._scale.fill_(state_dict["scale"])
        self._growth_tracker.fill_(state_dict["_growth_tracker"])
        self._growth_factor, self._backoff_factor = state_dict["growth_factor"], state_dict["backoff_factor"]
        self._growth_interval = state_dict["growth_interval"]
