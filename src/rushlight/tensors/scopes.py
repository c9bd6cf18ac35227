"""What a trace keeps apart while it records a region: one side of a branch, or a loop's body.

The code in a region runs once while tracing, but any number of times in the program. So its writes to memory
from outside are undone when it ends, and become results of the region.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from rushlight.core.graph import Node
from rushlight.core.guards import SizeEnvironment
from rushlight.tensors.captures import Captures, Memory
from rushlight.tensors.tensor import Tensor, wrap
from rushlight.tensors.versions import Version


class AbandonRegion(BaseException):
    """The code cannot be traced as a region, and is to run as plain Python. `except Exception` lets it by."""


class Write(NamedTuple):
    """Memory from outside a region that the region has written."""

    #: A tensor over all of it.
    whole: Tensor
    #: Its value and its count of writes before the first.
    before: Any
    write_count: int


class Scope:
    #: Once the region has ended: all nodes that were recorded in it, those of them that must run,
    #: its own guards and the sizes as they imply them, and the last value of each memory that it wrote.
    nodes: list[Node]
    effects: list[Node]
    environment: SizeEnvironment
    values: dict[Version | Memory, Node]

    def __init__(
        self, outer: Scope | None, first_history: int, is_taken: Callable[[], bool], *, has_examples: bool
    ) -> None:
        self.outer = outer
        self.depth: int = 1 if outer is None else outer.depth + 1
        #: Autograd's nodes with lower numbers were made outside.
        self.first_history = first_history
        self._is_taken = is_taken
        #: Whether the trace may compute values with NumPy, to learn the sizes that depend on them.
        self.has_examples: bool = has_examples if outer is None else outer.has_examples
        #: The pending memory that was made inside, and that from outside whose views were taken again.
        self.made: set[Version] = set()
        self.refreshed: set[Version] = set()
        self.writes: dict[Version | Memory, Write] = {}
        #: Whether it, or a region inside it, has written to memory that it made.
        self.writes_own_memory = False
        #: The places among the trace's nodes and tensors at which the region's own begin.
        self.first_node = self.first_tensor = 0
        #: For each memory, how many nodes the region had when its first write was complete.
        self.written_at: dict[Version, int] = {}

    def is_taken(self) -> bool:
        """Return whether the inputs at hand lead into this region. Finding out may compute much."""
        return (self.outer is None or self.outer.is_taken()) and self._is_taken()

    def before_write(self, home: Version | Memory, target: Tensor) -> None:
        self.writes_own_memory |= home in self.made
        if home in self.made or home in self.writes:
            return
        is_real = isinstance(home, Memory)
        whole = wrap(home.array if isinstance(home, Memory) else home.value, target._device)
        whole._version, whole._seen = target._version, target._version.updates
        self.writes[home] = Write(whole, home.value, home.writes if is_real else home.count)  # type: ignore[union-attr]

    def undo(self, captures: Captures, *, has_own_sizes: bool) -> None:
        """Give outer memory its old values back, and have its views forget what they held inside."""
        for home, write in self.writes.items():
            home.value = write.before
            if isinstance(home, Memory):
                home.writes = write.write_count
            else:
                home.count = write.write_count
                self.refreshed.add(home)
        if self.writes or has_own_sizes:
            captures.written[:] = [memory for memory in captures.written if memory.writes]
            for place in captures.places.values():
                place.seen = -1
            for version in self.refreshed:
                version.updates += 1
        if self.outer is not None:
            self.outer.refreshed |= self.refreshed
            self.outer.writes_own_memory |= self.writes_own_memory
