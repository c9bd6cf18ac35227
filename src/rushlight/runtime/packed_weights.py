"""One copy of each packed weight for all the programs of a family, in memory and in the disk cache.

A packed weight is known by its recipe: a digest of the work that makes it, and of the names of its sources.
So a program finds what another has packed without packing it again.
"""

from __future__ import annotations

import hashlib
import os
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rushlight import primitives
from rushlight.core import forks
from rushlight.core.allocation import ALIGNMENT
from rushlight.core.dtypes import Array
from rushlight.runtime import cache, encoding
from rushlight.runtime.digests import digest_each
from rushlight.runtime.executable import executable_for
from rushlight.runtime.memory import dense
from rushlight.runtime.program import Preparing, Program


class Location(NamedTuple):
    """Where the disk cache has a weight."""

    entry: str
    start: int
    size: int
    #: A CRC-32. Nobody else can write to the cache, so only damage has to be caught.
    checksum: int


@dataclass(eq=False)
class PackedWeight:
    recipe: str
    #: One that came from the disk cache is flat bytes, since some dtypes are slow to import.
    array: Any
    location: Location | None = None


#: Each weight's recipe, with its location. An array of Python's objects, such as strings, stands for itself.
Stored = tuple[tuple[str, Location | Array], ...]


def _flat(array: Array) -> Array:
    return dense(array).reshape(-1).view(np.uint8)


def _checksums(arrays: Sequence[Array]) -> list[int]:
    return digest_each(lambda data: zlib.crc32(data.data), arrays, sum(data.size for data in arrays))


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def names_by_content(arrays: Sequence[Array]) -> list[str]:
    """Return names for sources that never change, which are the same in every process."""

    def name(array: Array) -> str:
        content = array.tolist() if array.dtype == object else hashlib.sha256(_flat(array).data).digest()
        return _digest(array.dtype.name, array.shape, content)

    return digest_each(name, arrays, sum(array.nbytes for array in arrays))


def _describe(step: Preparing) -> bytes:
    if step.primitive is primitives.constant:  # It may be large, and is quicker to digest than to encode.
        return names_by_content([step.attributes["value"]])[0].encode()
    try:
        return hashlib.sha256(encoding.dumps((step.primitive, step.attributes))).digest()
    except encoding.NotDataError:
        return os.urandom(32)  # Nothing tells this work from other work, so its result is not shared.


class WeightStore:
    """A weight stays here as long as some program holds it."""

    def __init__(self) -> None:
        #: Held while packing, or each thread that came just then would make a copy of its own.
        self.lock = forks.new_lock()
        self._held: weakref.WeakValueDictionary[str, PackedWeight] = weakref.WeakValueDictionary()
        self._descriptions: weakref.WeakKeyDictionary[Program, list[bytes]] = weakref.WeakKeyDictionary()

    def pack(self, program: Program, sources: Iterable[Any], names: Sequence[str]) -> list[PackedWeight]:
        """Return the program's packed weights. Sources with equal names must have equal values."""
        with self.lock:
            recipes = self._recipes(program, names)
            held = {n: weight for n, recipe in recipes.items() if (weight := self._held.get(recipe))}
            ready = {number: weight.array for number, weight in held.items()}
            arrays = executable_for(program).pack(program, sources, ready)
            return [self._intern(PackedWeight(recipe, arrays[n])) for n, recipe in recipes.items()]

    def _recipes(self, program: Program, names: Sequence[str]) -> dict[int, str]:
        if program not in self._descriptions:
            self._descriptions[program] = list(map(_describe, program.preparation))
        recipes = {number: f"{program.is_for_gpu} {name}" for number, name in enumerate(names)}
        for step, description in zip(program.preparation, self._descriptions[program]):
            recipes[step.output] = _digest(program.is_for_gpu, description, *map(recipes.get, step.inputs))
        return {number: recipes[number] for number in program.prepared}

    def _intern(self, weight: PackedWeight) -> PackedWeight:
        return self._held.setdefault(weight.recipe, weight)

    def store(self, weights: Sequence[PackedWeight]) -> Stored | None:
        """Write those that the disk cache lacks to one new entry. Return None if it will not take them."""
        entries = set(
            filter(cache.has_weights, {weight.location.entry for weight in weights if weight.location})
        )
        numeric = (weight for weight in dict.fromkeys(weights) if weight.array.dtype != object)
        if new := [x for x in numeric if x.location is None or x.location.entry not in entries]:
            arrays = [_flat(weight.array) for weight in new]
            checksums = _checksums(arrays)
            # Processes that race to write the same weights agree on the name.
            entry = cache.key_for(*(weight.recipe for weight in new), repr(checksums))
            starts = np.cumsum([0, *(data.size + -data.size % ALIGNMENT for data in arrays)]).tolist()
            if not cache.write_weights(entry, _with_padding(arrays), starts[-1]):
                return None
            for weight, start, data, checksum in zip(new, starts, arrays, checksums):
                weight.location = Location(entry, start, data.size, checksum)
        return tuple((weight.recipe, weight.location or weight.array) for weight in weights)

    def fetch(self, stored: Stored) -> list[PackedWeight] | None:
        """Return the weights, mapped and checked unless they are held. None if any is gone or damaged."""
        found = dict(self._held)
        wanted = {recipe: x for recipe, x in stored if isinstance(x, Location) and recipe not in found}
        contents = {}
        for entry in {location.entry for location in wanted.values()}:
            if (content := cache.map_weights(entry)) is None:
                return None
            contents[entry] = content
        arrays = [contents[location.entry][location.start :][: location.size] for location in wanted.values()]
        for (recipe, location), data, checksum in zip(wanted.items(), arrays, _checksums(arrays)):
            if (data.size, checksum) != (location.size, location.checksum):
                return None
            found[recipe] = PackedWeight(recipe, data, location)
        return [self._intern(found.get(recipe) or PackedWeight(recipe, item)) for recipe, item in stored]


def _with_padding(arrays: Sequence[Array]) -> Iterator[Array]:
    for data in arrays:
        yield data
        yield np.zeros(-data.size % ALIGNMENT, np.uint8)
