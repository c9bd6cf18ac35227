"""The traced tensors that take the place of real ones, so that a trace never changes those."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.core.errors import TracingError
from rushlight.eager import views
from rushlight.eager.tensor import Tensor, Version, wrap
from rushlight.eager.views import base_of


class StandIns:
    """One trace's stand-ins. Tensors are keyed by `id`, and held so that their ids are not reused."""

    def __init__(self, capture: Callable[[Tensor], Any]) -> None:
        #: By real tensor: it and its `grad`.
        self.gradients_set: dict[int, tuple[Tensor, Tensor | None]] = {}
        self.gradients_read: dict[int, tuple[Tensor, Tensor | None]] = {}
        self._capture = capture
        self._by_real: dict[int, Tensor] = {}
        self._by_stand_in: dict[int, Tensor] = {}
        #: Each piece of memory: its real tensor and stand-in. Captured ones are also kept by array.
        self._wholes: list[tuple[Tensor, Tensor]] = []
        self._by_array: dict[int, Tensor] = {}
        self._initial: dict[Version, Any] = {}
        self._aliases: list[tuple[Version, Any, Any]] = []

    def add_input(self, example: Tensor, traced: Any) -> Tensor:
        stand_in = self._new(example, traced)
        self._wholes.append((example, stand_in))
        return stand_in

    def stand_in(self, real: Tensor) -> Tensor:
        if id(real) in self._by_real:
            return self._by_real[id(real)]
        # An alias is captured itself, so that it is seen to change alone. `replacements` may undo that.
        stand_in = self._by_real[id(real)] = self._new(real, self._capture(real))
        if (base := base_of(real)) is not real:
            whole = self.stand_in(base)
            stand_in._version, stand_in._base, stand_in._steps = whole._version, whole, real._steps
            stand_in._requires_grad = False
            if real._requires_grad and whole._requires_grad:
                stand_in._seen = -1
            self._add_alias(stand_in)
        elif id(real._data) in self._by_array:
            stand_in._version = self._by_array[id(real._data)]._version
            self._add_alias(stand_in)
        else:
            self._by_array[id(real._data)] = stand_in
            self._wholes.append((real, stand_in))
        return stand_in

    def _add_alias(self, stand_in: Tensor) -> None:
        whole = wrap(self._initial[stand_in._version], stand_in._device, stand_in.dtype)
        replayed = views.replay(whole, views.steps_of(stand_in))
        self._aliases.append((stand_in._version, stand_in._data, replayed._data))

    def replacements(self) -> list[tuple[Any, Any]]:
        """For each captured alias of memory that is written: its value, and the same read from the whole."""
        return [(own, replayed) for version, own, replayed in self._aliases if version.updates]

    def _new(self, real: Tensor, traced: Any) -> Tensor:
        stand_in = wrap(traced, real._device, real.dtype)
        stand_in._version.value = self._initial[stand_in._version] = traced
        stand_in._requires_grad, stand_in._hooks, stand_in._grad = (
            real._requires_grad,
            real._hooks,
            real._grad,
        )
        self._by_stand_in[id(stand_in)] = real
        return stand_in

    def real_of(self, stand_in: Tensor) -> Tensor | None:
        return self._by_stand_in.get(id(stand_in))

    def rewrites_history(self) -> bool:
        return any(stand_in._node is not None for _, stand_in in self._wholes)

    def read_gradient(self, stand_in: Tensor) -> Tensor | None:
        real = self._by_stand_in.get(id(stand_in))
        if real is not None and id(real) not in self.gradients_set:
            self.gradients_read[id(real)] = real, stand_in._grad
        return stand_in._grad

    def set_gradient(self, stand_in: Tensor, grad: Tensor | None) -> None:
        stand_in._grad = grad
        if (real := self._by_stand_in.get(id(stand_in))) is not None:
            self.gradients_set[id(real)] = real, grad

    def writes(self) -> list[tuple[Tensor, Tensor]]:
        written = [pair for pair in self._wholes if pair[1]._version.updates and not pair[0]._literal]
        for real, stand_in in written:
            for other, its_stand_in in self._wholes:
                related = other._version is real._version and its_stand_in is not stand_in
                if related and np.may_share_memory(real._data, other._data):
                    raise TracingError(
                        "a compiled function writes to a tensor that shares memory with another of its "
                        "arguments, or with a tensor that it reads from outside: clone() one of them"
                    )
        return [(real, wrap(stand_in._version.value, real._device, real.dtype)) for real, stand_in in written]
