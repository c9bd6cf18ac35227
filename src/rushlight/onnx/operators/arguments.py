"""Checks and conversions that many operators' arguments need."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from rushlight.core.errors import ModelError, ShapeError
from rushlight.core.sizes import Size, normalise_axis
from rushlight.tensors.tensor import Tensor

_Meaning = TypeVar("_Meaning")


def distinct_axes(axes: Iterable[Size], rank: int) -> tuple[int, ...]:
    """The axes counted from the front, in the order given."""
    result = tuple(normalise_axis(int(axis), rank) for axis in axes)
    if len(set(result)) < len(result):
        raise ShapeError(f"axes {result} name one axis twice")
    return result


def single(name: str, values: Sequence[Size]) -> Size:
    if len(values) != 1:
        raise ShapeError(f"{name} must be one number, got {len(values)}")
    return values[0]


def scalar(name: str, tensor: Tensor) -> Tensor:
    """Exporters often write a vector of one element where the specification asks for a scalar."""
    if tensor.numel() != 1:
        raise ShapeError(f"{name} must be one number, got shape {tensor.shape}")
    return tensor.reshape(()) if tensor.ndim else tensor


def choose(name: str, value: str, meanings: Mapping[str, _Meaning]) -> _Meaning:
    if value not in meanings:
        raise ModelError(f"{name} must be one of {', '.join(meanings)}, got {value!r}")
    return meanings[value]


def need_rank(name: str, tensor: Tensor, least: int) -> None:
    if tensor.ndim < least:
        raise ShapeError(f"{name} needs at least {least} axes, got shape {tensor.shape}")
