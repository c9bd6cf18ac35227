"""Which of a call's changes to Python a replay can make too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core.devices import Device
from rushlight.core.dtypes import DType
from rushlight.core.stack import Line
from rushlight.jit.places import ABSENT, Collection, Entry, TensorState, same
from rushlight.jit.purity import is_immutable
from rushlight.jit.snapshots import Snapshot
from rushlight.tensors import structures
from rushlight.tensors.tensor import Tensor


class UnrepeatableError(Exception):
    """The call did something that only its Python can do again. The reason follows the word "it"."""

    def __init__(self, reason: str, line: Line | None = None) -> None:
        self.reason, self.line = reason, line


class InitialisationError(UnrepeatableError):
    """The call only filled places that were empty, as an optimiser does in its first step."""


def assignments(snapshot: Snapshot) -> list[Entry]:
    """Return the entries that the call set. Raise if it changed anything else."""
    for place in snapshot.arguments.changes():
        raise UnrepeatableError(f"changes {place.name}", place.line)
    changes = list(snapshot.outside.changes())
    for place in changes:
        if isinstance(place, TensorState):
            raise UnrepeatableError(f"changes more than the values of {place.name}", place.line)
        if isinstance(place, Collection) and not _has_only_new_keys(place):
            raise UnrepeatableError(f"changes {place.name}", place.line)
        if isinstance(place, Entry) and not (place.write and _is_replaceable(place.old)):
            raise UnrepeatableError(f"changes {place.name}", place.line)
    for place in changes:
        if isinstance(place, Collection):
            raise InitialisationError(f"adds to {place.name}", place.line)
    for place in changes:
        if isinstance(place, Entry) and snapshot.may_be_anothers(place):
            raise UnrepeatableError(f"changes {place.name}, unless another thread did", place.line)
    return changes  # type: ignore[return-value]


def _has_only_new_keys(place: Collection) -> bool:
    is_table = not isinstance(place.container, list | set | Sequence)
    return is_table and len(place.container) > len(place.old) and all(map(same, place.old, place.container))


def _is_replaceable(old: Any) -> bool:
    """Return whether a replay may overwrite this value: a tensor, a flag or None, but not a count."""
    if isinstance(old, tuple):
        return all(map(_is_replaceable, old))
    return old is None or old is ABSENT or isinstance(old, bool | Tensor)


def check_given_out(values: Sequence[Any], snapshot: Snapshot, containers: Sequence[Any]) -> None:
    """Raise unless a replay can make these values: the results, and then those that were assigned."""
    opened: dict[int, Any] = {}
    for place, value in enumerate(values):
        for part in structures.objects_in(structures.flatten(value, [], opened, snapshot.objects)):
            if not (
                id(part) in snapshot.objects
                or is_immutable(part)
                or isinstance(part, type | DType | Device)
                or part is ABSENT
            ):
                raise (InitialisationError if place else UnrepeatableError)(
                    f"gives out a new {type(part).__name__}"
                )
    if not opened.keys().isdisjoint(map(id, containers)):
        raise UnrepeatableError("gives back a container that it was given")


def tensors_in(value: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    structures.flatten(value, tensors)
    return tensors
