"""Putting loaded tensors on their devices, with those that shared memory sharing it again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from rushlight.core import devices, gpu
from rushlight.core.devices import CPU, Device
from rushlight.core.dtypes import Array
from rushlight.core.errors import DeviceError
from rushlight.tensors.tensor import Tensor, placed, wrap

MapLocation: TypeAlias = "str | Device | Mapping[str, str] | Callable[[Tensor, str], Tensor | None] | None"


def located(on_device: Callable[[Device], Tensor], saved_on: str, map_location: MapLocation) -> Tensor:
    """Return a tensor on the device that `map_location` gives for the one that it was saved from."""
    place: Any = map_location
    if callable(place):
        if (moved := place(on_device(CPU), saved_on)) is not None:
            return moved
        place = None
    elif isinstance(place, Mapping):
        place = place.get(saved_on)
    try:
        return on_device(devices.resolve(place or saved_on))
    except DeviceError as error:
        raise DeviceError(f"{error}. Pass map_location='cpu' to load onto the CPU") from None


class SharedMemory:
    """A flat array of bytes that several tensors view. Each device gets one copy."""

    def __init__(self, data: Array) -> None:
        self.data = data
        self._copies: dict[Device, Tensor] = {}

    def view(
        self, device: Device, shape: tuple[int, ...], dtype: np.dtype[Any], offset: int, strides: list[int]
    ) -> Tensor:
        """Return a tensor over the memory. The offset and the strides count bytes."""
        if device not in self._copies:
            self._copies[device] = placed(self.data, device)
        memory = self._copies[device]
        tensor = wrap(view(memory._data, shape, dtype, offset, strides), device)
        tensor._version = memory._version  # A write through one view counts as a write to all.
        return tensor


def view(
    memory: Array | gpu.GpuArray,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    offset: int,
    strides: list[int],
) -> Array | gpu.GpuArray:
    """Lay an array over a flat array of bytes, on either device."""
    if isinstance(memory, np.ndarray):
        return np.ndarray(shape, dtype, memory, offset, strides)
    return gpu.cupy().ndarray(shape, dtype, memory.data + offset, tuple(strides))
