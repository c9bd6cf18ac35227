"""Padding layers. `padding` is one amount, or (before, after) for each axis from the last backwards."""

from __future__ import annotations

from typing import ClassVar

from rushlight.functions.arguments.normal_forms import PerAxis, per_axis
from rushlight.nn import functional
from rushlight.nn.layers.common import settings
from rushlight.nn.module import Module
from rushlight.tensors.tensor import Tensor


class _Pad(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: PerAxis) -> None:
        super().__init__()
        self.padding = per_axis("padding", padding, 2 * self._rank)

    def forward(self, input: Tensor) -> Tensor:
        return functional.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPad(_Pad):
    def __init__(self, padding: PerAxis, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return settings(self, "padding", "value")


class ZeroPad1d(_Pad):
    """Pad the last axis with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pad the last two axes with zeros."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Pad the last three axes with zeros."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pad the last axis with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pad the last two axes with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pad the last three axes with `value`."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pad the last axis by mirroring about the end elements."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pad the last two axes by mirroring about the end elements."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pad the last three axes by mirroring about the end elements."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pad the last axis by repeating the end elements."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pad the last two axes by repeating the end elements."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pad the last three axes by repeating the end elements."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pad the last axis with the elements of the other end."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pad the last two axes with the elements of the other end."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pad the last three axes with the elements of the other end."""

    _rank, _mode = 3, "circular"
