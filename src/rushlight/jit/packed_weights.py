"""Keeping a function's packed weights up to date, with one copy of each for all its programs."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from rushlight.core import forks
from rushlight.core.keys import key_for
from rushlight.runtime.executable import Executable, Prepared
from rushlight.tensors.captures import Memory, has_same_bits
from rushlight.tensors.versions import Version

_open_loans = operator.attrgetter("open_loans")


class _Recipe:
    """How an array is made from weights in some state. Equal recipes are one object."""

    def __init__(self, ingredients: Hashable) -> None:
        self.ingredients = ingredients


class PackedWeights:
    """One program's preparation of some arrays."""

    def __init__(self, executable: Executable, memories: Sequence[Memory], pool: WeightPool) -> None:
        self._executable, self._pool = executable, pool
        self._arrays = [memory.array for memory in memories]
        self._versions = [memory.version for memory in memories]
        self._owners = [weakref.ref(memory.tensor) for memory in memories]
        self._state: tuple[list[int], Prepared] | None = None

    def _stamp(self) -> list[int]:
        return [version.count + version.loans for version in self._versions]

    def is_in_use(self) -> bool:
        """Return whether the tensors live, and still have this memory."""
        return all(getattr(x(), "_version", None) is own for x, own in zip(self._owners, self._versions))

    def is_on_loan(self) -> bool:
        """Return whether a weight can change unseen, so that it must not be packed."""
        if self._pool.packs_loans:
            return False
        return any(map(_open_loans, self._versions)) and any(map(Version.is_shared, self._versions))

    def _count_unseen_writes(self) -> None:
        copies = self._pool.copies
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
        if self._pool.packs_loans and (self._pool.copies or any(map(_open_loans, self._versions))):
            with self._pool.lock:
                self._count_unseen_writes()
        stamp, state = self._stamp() if self._versions else [], self._state
        if state is None or state[0] != stamp:
            with self._pool.lock:  # Or each thread that came just now would make a copy of its own.
                if (state := self._state) is None or state[0] != stamp:
                    # Holding the arrays keeps their ids from being reused.
                    sources = list(zip(map(id, self._arrays), map(weakref.ref, self._versions), stamp))
                    state = self._state = stamp, self._pool.prepare(self._executable, self._arrays, sources)
        return state[1]


class WeightPool:
    def __init__(self, *, packs_loans: bool) -> None:
        """With `packs_loans`, a weight that can change unseen is compared with a copy at each run."""
        self.packs_loans = packs_loans
        #: By id, each such array with its copy.
        self.copies: dict[int, tuple[weakref.ref[Any], Any]] = {}
        self.lock = forks.new_lock()
        self._recipes: weakref.WeakValueDictionary[Hashable, _Recipe] = weakref.WeakValueDictionary()
        self._arrays: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()

    def prepare(self, executable: Executable, arrays: Sequence[Any], sources: Sequence[Hashable]) -> Prepared:
        program = executable.program
        keys = dict(enumerate(sources))
        for step in program.preparation:
            key = step.primitive, key_for(step.attributes), *(keys[number] for number in step.inputs)
            keys[step.output] = self._recipes.setdefault(key, _Recipe(key))
        made: dict[int, Any] = {
            x.output: (type(executable), keys[x.output])
            for x in program.preparation
            if x.output in program.prepared
        }
        ready = {
            number: array for number, key in made.items() if (array := self._arrays.get(key)) is not None
        }
        prepared = executable.prepare(arrays, ready)
        self._arrays.update((key, prepared.values[number]) for number, key in made.items())
        return prepared
