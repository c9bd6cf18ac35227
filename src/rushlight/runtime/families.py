"""The variants of one computation: which of them serves a call, which are dropped, and what they share.

A signature is what a look-up can tell about a call, such as the structure of its arguments. The variants
with one signature differ in their guards, which each checks for itself when it is run.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from rushlight.core import forks
from rushlight.runtime import cache, encoding
from rushlight.runtime.packed_weights import PackedWeight, Stored, WeightStore

#: What a variant's `run` returns if one of its guards fails.
DECLINED: Any = object()
COMPILATIONS_BEFORE_WARNING = 8
# How many variants of one signature the disk cache holds.
_SLOTS = 32

_Variant = TypeVar("_Variant")


@dataclass
class Stats:
    #: How often the function was traced, and its program built or fetched from the disk cache.
    compilations: int = 0


@dataclass(slots=True)
class VariantRow:
    """What a family has for one signature."""

    #: The newest first. Runs read this without the lock, so it is replaced and never changed.
    variants: tuple[Any, ...] = ()
    #: The owner's record of what has differed between calls, which decides what the next variant leaves open.
    history: Any = None
    last_call: int = 0


_NO_ROW = VariantRow()


class ProgramFamily(Generic[_Variant]):
    """Many threads may use it at once. Past its limits, the oldest variants and signatures are dropped."""

    def __init__(self, most_variants: int = 64, most_signatures: int = 64) -> None:
        self.stats, self.weights = Stats(), WeightStore()
        #: Held while a variant is made, and never while one runs.
        self.lock = forks.new_lock()
        #: If the owner counts its calls here, no signature of this call or the last is dropped.
        self.calls = 0
        self._most_variants, self._most_signatures = most_variants, most_signatures
        self._rows: dict[Hashable, VariantRow] = {}

    def __getitem__(self, signature: Hashable) -> Sequence[_Variant]:
        return self._rows.get(signature, _NO_ROW).variants

    def __iter__(self) -> Iterator[_Variant]:
        """Yield every variant, the oldest first."""
        return (variant for row in list(self._rows.values()) for variant in reversed(row.variants))

    def row(self, signature: Hashable) -> VariantRow:
        """Return the signature's row, and mark it as the last to be dropped. The caller holds the lock."""
        rows = self._rows
        known = rows.pop(signature, None)
        row = rows[signature] = known or VariantRow()
        row.last_call = self.calls
        if known is None and len(rows) > self._most_signatures:
            for stale in list(rows)[: -self._most_signatures]:
                if self.calls and rows.get(stale, _NO_ROW).last_call >= self.calls - 1:
                    break
                rows.pop(stale, None)
        return row

    def add(self, signature: Hashable, variant: _Variant, kept: Iterable[_Variant] | None = None) -> None:
        """Put a variant in front of the signature's others, or of those that are to be `kept`."""
        with self.lock:
            row = self.row(signature)
            row.variants = (variant, *(row.variants if kept is None else kept))[: self._most_variants]

    def discard(self, signature: Hashable) -> Sequence[_Variant]:
        """Drop a signature, and return its variants. This takes no lock, so a finaliser may call it."""
        return self._rows.pop(signature, _NO_ROW).variants

    def clear(self) -> None:
        self._rows = {}

    def run(
        self,
        signature: Hashable,
        arguments: tuple[Any, ...],
        make: Callable[[], Iterator[_Variant]] | None = None,
    ) -> Any:
        """Return what the first variant that accepts these arguments does, or else `DECLINED`.

        If none accepts them, those that `make` yields are tried in turn, and the first that does is kept.
        """
        variants = self._rows.get(signature, _NO_ROW).variants
        for variant in variants:
            if (results := variant.run(*arguments)) is not DECLINED:
                return results
        return DECLINED if make is None else self._run_another(signature, arguments, make(), list(variants))

    def _run_another(
        self, signature: Hashable, arguments: tuple[Any, ...], candidates: Iterator[Any], tried: list[Any]
    ) -> Any:
        while True:
            with self.lock:
                # Another thread may have added one meanwhile.
                variant: Any = next((each for each in self[signature] if each not in tried), None)
                if is_new := variant is None:
                    if (variant := next(candidates, None)) is None:
                        return DECLINED
                    self.add(signature, variant)
                    self.stats.compilations += 1
            if (results := variant.run(*arguments)) is not DECLINED:
                return results
            tried.append(variant)
            if is_new:  # It is for other data, as one from the disk cache may be.
                with self.lock:
                    row = self.row(signature)
                    row.variants = tuple(each for each in row.variants if each is not variant)
                    self.stats.compilations -= 1

    # The disk cache holds all machine code. It holds whole variants too, if a key outlasts the process.

    def fetch(
        self, key: str, skipped: Collection[int | None], fits: Callable[[Any], bool]
    ) -> Iterator[tuple[Any, list[PackedWeight], int]]:
        """Yield the data, weights and slot of each stored variant whose data `fits`, the oldest first."""
        for slot, name in enumerate(_slot_names(key)):
            if slot in skipped or (content := cache.read(name)) is None:
                continue
            data, stored = encoding.loads(content)
            if not fits(data):
                continue
            if (weights := self.weights.fetch(stored)) is None:
                cache.forget(name)
            else:
                yield data, weights, slot

    def store_weights(self, data: object, weights: Sequence[PackedWeight]) -> Stored | None:
        """Write a variant's weights to the disk cache, unless it is not data or they have no room."""
        try:
            encoding.dumps((data, [weight.array for weight in weights if weight.array.dtype == object]))
        except encoding.NotDataError:
            return None
        return self.weights.store(weights)

    def store(self, key: str | None, data: object, stored: Stored | None) -> int | None:
        """Write the variant itself. Return its slot, or None if it has no key, no weights or no room."""
        if key is None or stored is None:
            return None
        content = encoding.dumps((data, stored))
        for slot, name in enumerate(_slot_names(key)):
            if cache.read(name) in (None, content):  # Another process may have just written the same.
                cache.write(name, content)
                return slot
        return None


def _slot_names(key: str) -> Iterator[str]:
    return (cache.key_for(key, str(slot)) for slot in range(_SLOTS))
