"""Finding the saved tensors that overlap in memory, and laying them over one memory again when they load."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from rushlight.core import gpu
from rushlight.core.dtypes import Array

#: The widest element. A memory starts at a multiple of it, so that its views stay aligned.
_ALIGNMENT = 16
#: Proving two strided arrays apart is NP-complete. Past this many tries they count as overlapping.
_MOST_WORK = 10_000
#: So do more than this many that interleave, as a matrix's columns do, since every pair would be compared.
_MOST_INTERLEAVED = 32


class Footprint(NamedTuple):
    """Where an array that has elements lies. Strides are in bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @classmethod
    def of(cls, array: Array | gpu.GpuArray) -> Footprint:
        address = array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
        return cls(address, array.shape, array.strides, array.itemsize)

    @property
    def start(self) -> int:
        return self.address + sum(min(reach, 0) for reach in self._reaches())

    @property
    def end(self) -> int:
        return self.address + sum(max(reach, 0) for reach in self._reaches()) + self.itemsize

    def _reaches(self) -> Iterator[int]:
        return ((size - 1) * stride for size, stride in zip(self.shape, self.strides))

    def unreadable_array(self) -> Array:
        """Return an array for NumPy's arithmetic on addresses, which may be the GPU's."""
        layout = {"shape": self.shape, "strides": self.strides, "typestr": f"|V{self.itemsize}"}
        return np.asarray(SimpleNamespace(__array_interface__={**layout, "data": (self.address, True)}))


def places(footprints: Mapping[str, Footprint]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Say for each entry that overlaps another where it lies in their common memory."""
    for group in _groups(footprints):
        if len(group) > 1:
            start = min(footprints[key].start for key in group) // _ALIGNMENT * _ALIGNMENT
            size = max(footprints[key].end for key in group) - start
            for key in group:
                address, _, strides, _ = footprints[key]
                yield key, {"memory": group[0], "size": size, "offset": address - start, "strides": strides}


def _groups(footprints: Mapping[str, Footprint]) -> list[list[str]]:
    """Sweep upwards through memory, and join each entry with the groups whose elements it shares."""
    groups = {key: [key] for key in footprints}
    reaching: list[tuple[str, int, Array]] = []
    for key in sorted(footprints, key=lambda key: footprints[key].start):
        start, array = footprints[key].start, footprints[key].unreadable_array()
        reaching = [entry for entry in reaching if entry[1] > start]
        is_crowded = len(reaching) >= _MOST_INTERLEAVED
        for other, _, other_array in reaching:
            if groups[other] is not groups[key] and (is_crowded or _share_elements(array, other_array)):
                smaller, larger = sorted((groups[key], groups[other]), key=len)
                larger += smaller
                groups.update(dict.fromkeys(smaller, larger))
        reaching.append((key, footprints[key].end, array))
        if is_crowded:  # One range of bytes stands for them all.
            end = max(entry[1] for entry in reaching)
            reaching = [(key, end, Footprint(start, (end - start,), (1,), 1).unreadable_array())]
    return [group for key, group in groups.items() if group[0] == key]


def _share_elements(first: Array, second: Array) -> bool:
    return np.may_share_memory(first, second, max_work=_MOST_WORK)  # type: ignore[arg-type]
