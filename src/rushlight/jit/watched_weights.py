"""Keeping a program's packed weights up to date with the tensors that they are made from."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Sequence
from typing import Any

from rushlight.runtime.executable import Executable, Prepared
from rushlight.runtime.packed_weights import PackedWeight, WeightStore
from rushlight.tensors.captures import Memory, has_same_bits
from rushlight.tensors.versions import Version

#: By id, each packed array that can change unseen, with a copy to compare it with at each run.
Copies = dict[int, tuple[weakref.ref[Any], Any]]

_open_loans = operator.attrgetter("open_loans")


class WatchedWeights:
    """One model's weights for one program. Without `copies`, none that is on loan may be packed."""

    def __init__(
        self, executable: Executable, memories: Sequence[Memory], store: WeightStore, copies: Copies | None
    ) -> None:
        #: The stamp of the last packing, and its results. These are freed first, since their recipes name
        #: the arrays and versions by id.
        self._state: tuple[list[int], Prepared, list[PackedWeight]] | None = None
        self._executable, self._store, self._copies = executable, store, copies
        self._arrays = [memory.array for memory in memories]
        self._versions = [memory.version for memory in memories]
        self._owners = [weakref.ref(memory.tensor) for memory in memories]

    def is_in_use(self) -> bool:
        """Return whether the tensors live, and still have this memory."""
        return all(getattr(x(), "_version", None) is own for x, own in zip(self._owners, self._versions))

    def is_on_loan(self) -> bool:
        """Return whether a weight can change unseen, so that it must not be packed."""
        if self._copies is not None:
            return False
        return any(map(_open_loans, self._versions)) and any(map(Version.is_shared, self._versions))

    def _count_unseen_writes(self, copies: Copies) -> None:
        for array, version in zip(self._arrays, self._versions):
            key, is_shared = id(array), version.open_loans and version.is_shared()
            if key in copies and not has_same_bits(array, copies[key][1]):
                version.loans += 1
                del copies[key]
            if not is_shared:
                copies.pop(key, None)
            elif key not in copies:
                copies[key] = weakref.ref(array, functools.partial(copies.pop, key)), array.copy()

    def current(self) -> Prepared:
        """Return the packed weights, after packing again those that have changed."""
        versions, copies = self._versions, self._copies
        if copies is not None and (copies or any(map(_open_loans, versions))):
            with self._store.lock:
                self._count_unseen_writes(copies)
        stamp, state = [x.count + x.loans for x in versions] if versions else [], self._state
        if state is None or state[0] != stamp:
            with self._store.lock:
                if (state := self._state) is None or state[0] != stamp:
                    state = self._state = self._pack(stamp)
        return state[1]

    def _pack(self, stamp: list[int]) -> tuple[list[int], Prepared, list[PackedWeight]]:
        names = list(map(repr, zip(map(id, self._arrays), map(id, self._versions), stamp)))
        weights = self._store.pack(self._executable.program, self._arrays, names)
        return stamp, self._executable.prepare([weight.array for weight in weights]), weights
