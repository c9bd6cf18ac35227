"""The real memory that a trace reads and writes.

A trace changes no array. It keeps, beside each one, the value that the array would hold by now.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from rushlight.core import gpu
from rushlight.core.graph import Node
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.versions import Version
from rushlight.tensors.views import Step


class Place:
    """An array that the trace knows: a memory's own, or a view of that which was taken in the trace."""

    __slots__ = ("array", "base", "seen", "steps", "value")

    def __init__(self, array: Any, base: Memory, steps: tuple[Step, ...], value: Any) -> None:
        #: Held so that its id is not reused.
        self.array = array
        self.base: Memory | None = base
        self.steps = steps
        #: The `Traced` that it holds, as of so many writes to the memory.
        self.value = value
        self.seen = base.writes

    @property
    def memory(self) -> Memory:
        return self.base or self  # type: ignore[return-value]


class Memory(Place):
    """The array of one tensor from outside the trace. Its `value` is always the newest."""

    __slots__ = ("number", "placeholder", "snapshot", "tensor", "version", "writes")

    def __init__(self, tensor: Tensor) -> None:
        #: The first tensor through which it was reached. Setting `data` may give that another array.
        self.tensor, self.version = tensor, tensor._version
        self.array, self.base, self.steps = tensor._data, None, ()
        self.writes = 0
        #: The node that it held at first, and its place among the trace's memories. A literal has neither.
        self.placeholder: Any = None
        self.number = -1
        #: A copy to read instead, if NumPy could change the array before the program runs.
        self.snapshot: Any = None

    def has_changed_since_snapshot(self) -> bool:
        return self.snapshot is not None and not has_same_bits(self.snapshot, self.array)


def has_same_bits(first: Any, second: Any) -> bool:
    if first.itemsize > 8:
        return first.tobytes() == second.tobytes()
    return bool((first.view(f"u{first.itemsize}") == second.view(f"u{first.itemsize}")).all())


class Captures:
    """One trace's memories, in the order in which it first used them."""

    def __init__(self) -> None:
        self.memories: list[Memory] = []
        self.written: list[Memory] = []
        #: By the id of the array.
        self.places: dict[int, Place] = {}
        self.by_version: dict[Version, list[Memory]] = {}
        #: Those on loan, which may overlap under different versions.
        self.shared: dict[Memory, None] = {}

    def add(self, memory: Memory, placeholder: Node) -> None:
        memory.placeholder, memory.number = placeholder, len(self.memories)
        self.memories.append(memory)
        version = memory.version
        self.by_version.setdefault(version, []).append(memory)
        if version.open_loans and version.is_shared():
            self.shared[memory] = None

    def are_plain_targets(self, memories: Iterable[Any], unusual: Container[Version]) -> bool:
        """Return whether all are whole and writable, and nothing else reaches them."""
        for memory in memories:
            if type(memory) is not Memory or memory.placeholder is None:
                return False
            array, version = memory.array, memory.version
            if version.open_loans or version in unusual or not gpu.is_writable(array):
                return False
            if self.overlapping(array, version):
                return False
        return True

    def arrays_and_versions(self) -> tuple[list[Any], list[Version]]:
        """Return what a program is to read for each memory, and that memory's version."""
        arrays = [x.array if x.snapshot is None else x.snapshot for x in self.memories]
        return arrays, [x.version for x in self.memories]

    def write(self, memory: Memory, value: Any) -> None:
        if not memory.writes:
            self.written.append(memory)
        memory.value = value
        memory.writes += 1

    def has_written(self, version: Version) -> bool:
        return any(memory.writes for memory in self.by_version.get(version, ()))

    def overlapping(self, array: Any, version: Version) -> list[Memory]:
        """Return the memories of other arrays that may have an element in common with this one."""
        others = self.by_version.get(version, [])
        if version.open_loans:
            others = [*others, *self.shared]
        return [x for x in others if x.array is not array and may_overlap(array, version, x.array, x.version)]


def may_overlap(first: Any, first_version: Version, second: Any, second_version: Version) -> bool:
    """Return whether a write to one array may change the other. Only loans join two versions' memory."""
    if first_version is not second_version and not (first_version.open_loans and second_version.open_loans):
        return False
    is_one_device = isinstance(first, np.ndarray) == isinstance(second, np.ndarray)
    return is_one_device and bool(np.may_share_memory(first, second))
