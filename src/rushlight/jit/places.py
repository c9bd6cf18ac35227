"""Places in Python's state with what they held: telling whether one has changed, and changing it back."""

from __future__ import annotations

import operator
import types
from collections import OrderedDict
from collections.abc import Callable, Container, Hashable, Iterator
from typing import Any, NamedTuple

from rushlight.core.keys import key_for
from rushlight.core.stack import Line
from rushlight.tensors.tensor import Tensor

#: Stands for an attribute, an item or a variable that is not there.
ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "nothing"})()
SCALARS = (bool, int, float, complex, str, bytes, type(None))

#: What code can ask of a tensor, besides its values and its `grad`.
tensor_fields = operator.attrgetter("_data", "_requires_grad", "_node", "_hooks", "__class__")
#: And what it asks so seldom that each is watched only once its public name is mentioned.
NAMED_FIELDS = {"name": "_name", "persistable": "persistable"}
_OUR_FIELDS = frozenset({*vars(Tensor)["__annotations__"], *vars(Tensor), "persistent"})


def own_attributes(tensor: Tensor) -> tuple[str, ...]:
    """Return the names of what the user has set on a tensor."""
    names = vars(tensor).keys()
    return () if names <= _OUR_FIELDS else tuple(name for name in names if name not in _OUR_FIELDS)


def own_items(tensor: Tensor) -> tuple[tuple[str, Any], ...]:
    return tuple((name, vars(tensor)[name]) for name in own_attributes(tensor))


def set_own_items(tensor: Tensor, items: tuple[tuple[str, Any], ...]) -> None:
    for name in own_attributes(tensor):
        del vars(tensor)[name]
    vars(tensor).update(items)


def same(old: Any, new: Any) -> bool:
    """Scalars, and tuples of them, compare by value. Everything else must be the very same object."""
    if old is new or type(old) is not type(new):
        return old is new
    if type(old) is tuple:
        return len(old) == len(new) and all(map(same, old, new))
    return type(old) in SCALARS and key_for(old) == key_for(new)


class Entry(NamedTuple):
    """One place that holds a value: an attribute, an item of a dict, or a variable."""

    read: Callable[[], Any]
    write: Callable[[Any], None] | None
    old: Any
    name: str
    line: Line
    #: The word by which code names it, if there is one.
    word: str | None

    def describe(self) -> str:
        new = self.read()
        if isinstance(self.old, SCALARS) and isinstance(new, SCALARS):
            return f"{self.name} changed from {self.old!r} to {new!r}"
        return f"{self.name} is another {'tensor' if isinstance(new, Tensor) else 'object'}"


class Collection(NamedTuple):
    """The items of a list, a set or a deque, or the keys of a dict."""

    container: Any
    old: list[Any]
    name: str
    line: Line

    def is_unchanged(self) -> bool:
        return len(self.container) == len(self.old) and all(map(same, self.old, self.container))


class TensorState(NamedTuple):
    tensor: Tensor
    fields: tuple[Any, ...]
    attributes: dict[str, Any]
    name: str
    line: Line

    def is_unchanged(self) -> bool:
        own, now = tuple(name for name in self.attributes if name not in _OUR_FIELDS), vars(self.tensor)
        return (
            same(self.fields, tensor_fields(self.tensor))
            and own == own_attributes(self.tensor)
            and all(now.get(key) is self.attributes.get(key) for key in (*own, *NAMED_FIELDS.values()))
        )


class State:
    """Places, with what they held."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, Entry] = {}
        self.collections: list[Collection] = []
        self.tensors: list[TensorState] = []

    def changes(self) -> Iterator[Entry | Collection | TensorState]:
        yield from (entry for entry in self.entries.values() if not same(entry.old, entry.read()))
        yield from (place for place in self.collections if not place.is_unchanged())
        yield from (place for place in self.tensors if not place.is_unchanged())

    def undo(self, but: Container[str | None] = ()) -> None:
        """Put back what has changed, `but` for the entries with these words."""
        for place in list(self.changes()):
            if isinstance(place, Entry):
                if place.write is not None and place.word not in but:
                    place.write(place.old)
            elif isinstance(place, TensorState):
                vars(place.tensor).clear()
                vars(place.tensor).update(place.attributes)
            elif isinstance(place.container, dict):
                _restore_keys(place.container, place.old)
            elif not isinstance(place.container, types.MappingProxyType):
                place.container.clear()
                (place.container.update if isinstance(place.container, set) else place.container.extend)(
                    place.old
                )


def item_key(table: dict[Any, Any], key: Any) -> Hashable:
    """Return what stands for an item of a dict among the entries. No key of the user's is compared."""
    return id(table), key if type(key) is str else id(key)


def _restore_keys(table: dict[Any, Any], keys: list[Any]) -> None:
    kept = set(map(id, keys))
    for key in [key for key in table if id(key) not in kept]:
        set_item(table, key, ABSENT)
    if any(map(operator.is_not, table, keys)):
        for key in keys:
            if key in table:
                table[key] = table.pop(key)


def set_item(table: dict[Any, Any], key: Any, value: Any) -> None:
    base = OrderedDict if isinstance(table, OrderedDict) else dict
    if value is not ABSENT:
        base.__setitem__(table, key, value)
    elif key in table:
        base.__delitem__(table, key)


def set_attribute(owner: Any, name: str, value: Any) -> None:
    base: Any = type if isinstance(owner, type) else object
    base.__delattr__(owner, name) if value is ABSENT else base.__setattr__(owner, name, value)


def stored(descriptor: Any, owner: Any) -> Any:
    """Read a slot, or the contents of a cell, which may be empty."""
    try:
        return descriptor.__get__(owner)
    except (AttributeError, ValueError):
        return ABSENT
