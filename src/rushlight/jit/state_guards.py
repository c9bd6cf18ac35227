"""Telling whether the Python state that a call could reach is still as it was."""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence

from rushlight.jit.effects import tensors_in
from rushlight.jit.places import Collection, Entry, TensorState, item_key, same, tensor_fields
from rushlight.jit.snapshots import Snapshot
from rushlight.tensors import views
from rushlight.tensors.tensor import Tensor

_chain, _call, _is = itertools.chain.from_iterable, operator.call, operator.is_


def _holds_any(entry: Entry, ids: set[int]) -> bool:
    return (
        bool(ids)
        and isinstance(entry.old, Tensor | tuple)
        and not ids.isdisjoint(map(id, tensors_in(entry.old)))
    )


class StateGuard:
    """The usual check, in which everything is the object that it was, is a few loops in C."""

    def __init__(self, snapshot: Snapshot, released: Sequence[Tensor]) -> None:
        """The `released` tensors, and the places that hold them, may differ between calls."""
        ids, state = set(map(id, released)), snapshot.outside
        singles = {key: entry for key, entry in state.entries.items() if not _holds_any(entry, ids)}
        tables = {id(vars(tensor)) for tensor in released}
        singles = {key: x for key, x in singles.items() if not (type(key) is tuple and key[0] in tables)}
        self._tensors = [place for place in state.tensors if id(place.tensor) not in ids]
        self._entries = list(singles.values())
        self._collections = state.collections
        self._containers = [place.container for place in self._collections]
        self._lengths = [len(place.old) for place in self._collections]
        self._tensor_objects = [place.tensor for place in self._tensors]
        # A dict whose every item is watched is quicker to read as a whole.
        self._sequences = [place.container for place in self._collections if place.old]
        in_sequences = [*_chain(place.old for place in self._collections)]
        for table, keys, *_ in self._collections:
            places = [item_key(table, key) for key in keys] if type(table) in (dict, defaultdict) else []
            if places and all(place in singles for place in places):
                self._sequences.append(dict.values(table))
                in_sequences += [singles.pop(place).old for place in places]
        entries = singles.values()
        self._reads = [entry.read for entry in entries]
        self._expected = [*(x.old for x in entries), *in_sequences, *_chain(x.fields for x in self._tensors)]
        # A tensor's attributes are looked at only when their number has changed.
        self._tables = [vars(tensor) for tensor in self._tensor_objects]
        self._counts = list(map(len, self._tables))
        # A view takes its history from its base when it is next used.
        self._views = [tensor for tensor in self._tensor_objects if tensor._base is not None]

    def holds(self) -> bool:
        if list(map(len, self._containers)) != self._lengths:
            return False
        if (counts := list(map(len, self._tables))) != self._counts:
            if not all(place.is_unchanged() for place in self._tensors):
                return False
            self._counts = counts
        for view in self._views:
            views.current(view)
        try:
            current = [
                *map(_call, self._reads),
                *_chain(self._sequences),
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
