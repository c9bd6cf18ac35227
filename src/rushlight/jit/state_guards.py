"""Telling whether the Python state that a call could reach is still as it was."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable

from rushlight.eager import views
from rushlight.eager.tensor import Tensor
from rushlight.jit.effects import tensors_in
from rushlight.jit.snapshots import (
    Collection,
    Entry,
    Snapshot,
    TensorState,
    own_attributes,
    same,
    tensor_fields,
)

_chain, _call, _is = itertools.chain.from_iterable, operator.call, operator.is_


class StateGuard:
    """The usual check, in which everything is the object that it was, is a few loops in C."""

    def __init__(self, snapshot: Snapshot, released: Iterable[Tensor]) -> None:
        """The `released` tensors, and the places that hold them, may be others at each call."""
        ids, state = set(map(id, released)), snapshot.outside
        self._entries = [
            entry
            for entry in state.entries.values()
            if not (
                ids
                and isinstance(entry.old, Tensor | tuple)
                and ids.intersection(map(id, tensors_in(entry.old)))
            )
        ]
        self._tensors = [place for place in state.tensors if id(place.tensor) not in ids]
        if snapshot.is_reflective:
            reads = [(functools.partial(own_attributes, x.tensor), x) for x in self._tensors]
            self._entries += [Entry(read, None, read(), x.name, x.line) for read, x in reads]
        self._collections = state.collections
        self._reads = [entry.read for entry in self._entries]
        self._containers = [place.container for place in self._collections]
        self._lengths = [len(place.old) for place in self._collections]
        self._tensor_objects = [place.tensor for place in self._tensors]
        self._expected = [
            *(entry.old for entry in self._entries),
            *_chain(place.old for place in self._collections),
            *_chain(place.fields for place in self._tensors),
        ]
        # A view takes its history from its base when it is next used.
        self._views = [tensor for tensor in self._tensor_objects if tensor._base is not None]

    def holds(self) -> bool:
        if list(map(len, self._containers)) != self._lengths:
            return False
        for view in self._views:
            views.current(view)
        try:
            current = [
                *map(_call, self._reads),
                *_chain(self._containers),
                *_chain(map(tensor_fields, self._tensor_objects)),
            ]
        except LookupError:  # An optimiser's setting is gone.
            return False
        if all(map(_is, current, self._expected)):
            return True
        differing = itertools.compress(
            zip(self._expected, current), map(operator.is_not, current, self._expected)
        )
        return all(itertools.starmap(same, differing))

    def change(self) -> str | None:
        for entry in self._entries:
            if not same(entry.old, entry.read()):
                return entry.describe()
        places: list[Collection | TensorState] = [*self._collections, *self._tensors]
        return next((f"{place.name} changed" for place in places if not place.is_unchanged()), None)
