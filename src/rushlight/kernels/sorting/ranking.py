"""Selecting and sorting the elements of one row, for the kernels that need them in order.

Each element becomes an unsigned key that sorts as it should, so one algorithm serves every dtype and both
directions. Candidates stay in the order in which they came until a stable sort, so ties go to the first.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from rushlight.core import dtypes
from rushlight.core.allocation import ALIGNMENT
from rushlight.core.dtypes import DType, int64
from rushlight.core.expressions import Index, Symbol, minimum, round_up
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import POINTER, Kernel, Pointer, Value
from rushlight.kernels.language.kernel import Variable
from rushlight.kernels.terms import Term, extent_of

#: A vector may be read or written from the end of a list on. None has more lanes than this.
MOST_LANES = 16
# A top-k gathers this many candidates beyond 2k before it drops all but k, so that a small k does so seldom.
_SPARE_CANDIDATES = 128
# The radix sort takes a byte at a time: its counters, and a line of each bucket, stay in the first cache.
_BUCKETS = 256
# Reading this many elements before writing any keeps loads from waiting on stores of unknown address.
_BATCH = 8
# A task looks for a request to stop after about this many elements: a few milliseconds.
_ELEMENTS_BETWEEN_POLLS = 1 << 20


def key_dtype(dtype: DType) -> DType:
    return dtypes.uint64 if dtype.itemsize == 8 else dtypes.uint32


def _key_bits(dtype: DType) -> int:
    """Return how many of a key's low bits can be set."""
    return key_dtype(dtype).bits if dtype.is_floating_point else 8 * dtype.itemsize


def key_of(value: Value, dtype: DType, descending: bool = False) -> Value:
    """Return an unsigned integer in the order of the values, as `primitives.trees.keys_of` does."""
    k, bits = value.kernel, _key_bits(dtype)
    if dtype.is_floating_point:
        pattern = value.bits_as(int64 if bits == 64 else dtypes.int32)
        magnitude = pattern & ((1 << (bits - 1)) - 1)
        # Both zeros become 0, and every NaN one number above infinity's.
        nan = 0x7FF8 << 48 if bits == 64 else 0x7FC0 << 16
        value = k.select(value.is_nan(), nan, k.select(pattern < 0, -magnitude, magnitude))
    key = value.to(key_dtype(dtype))
    if value.dtype.is_signed:
        key += 1 << (bits - 1)
    return key ^ ((1 << bits) - 1) if descending else key


def _room(length: Index, count: Index) -> Index:
    """Return the most candidates that a list holds at once, with the slack at its end."""
    return round_up(minimum(length, 2 * count + _SPARE_CANDIDATES) + 2 * MOST_LANES, ALIGNMENT // 4)


def ranking_bytes(dtype: DType, length: Index, count: Index) -> Index:
    """Return the memory that finding the first `count` of `length` elements needs."""
    return 2 * _room(length, count) * (int64.itemsize + key_dtype(dtype).itemsize)


class Ranking:
    """A list of candidates, each a key and an index, in `ranking_bytes` of memory."""

    def __init__(self, frame: Frame, memory: Pointer, dtype: DType, length: Index, count: Index) -> None:
        self._frame, self._dtype, self._count = frame, dtype, count
        self._is_partial = count != length
        self._k = k = frame.k
        self._lanes, self._digits = k.target.lanes(key_dtype(dtype)), _key_bits(dtype) // 8
        # Each array has two halves, between which the sort moves the list.
        self._room = frame.index(_room(length, count))
        self._indices = memory.to(int64)
        self._keys = (self._indices + 2 * self._room).to(key_dtype(dtype))
        self._counters = frame.scratch(int64, self._digits * _BUCKETS)
        self._filled, self._effort = k.variable(0), k.variable(0)
        #: Up to this length, comparing all pairs in vectors beats going through the buckets.
        self._short = self._lanes * (4 + 2 * self._digits)

    def spend(self, elements: Value) -> None:
        """Count work, and now and then end the task if the run is cancelled."""
        self._effort.value += elements
        with self._k.when(self._effort.value > _ELEMENTS_BETWEEN_POLLS):
            self._effort.value = 0
            self._frame.stop_if_cancelled()

    def rank(
        self, step: Symbol, element: Term, *, descending: bool, eligible: Term | None = None
    ) -> tuple[Pointer, Value]:
        """Order `element` over `step`. Return sorted indices that include the first `count`, and how many."""
        k, frame, filled, lanes = self._k, self._frame, self._filled, self._lanes
        evaluator, count, length = Evaluator(frame), frame.index(self._count), frame.index(extent_of(step))
        # Once `count` candidates are known, only a key below `bound` can take the place of one.
        bound, is_open = k.variable(k.constant(0, self._keys.dtype)), k.variable(k.constant(1, dtypes.bool))
        filled.value = 0
        for block in evaluator.vector_blocks(step, lanes):
            keys = key_of(evaluator.value(element), self._dtype, descending).broadcast(lanes)
            wanted = (keys < bound.value) | is_open.value
            if eligible is not None:
                wanted &= evaluator.value(eligible)
            if evaluator.mask is not None:
                wanted &= evaluator.mask
            with k.when(wanted.any()):
                self._append(keys, wanted, block * lanes)
                if self._is_partial:
                    with k.when(filled.value > 2 * count + _SPARE_CANDIDATES):
                        bound.value, is_open.value = self._keep_least(count), 0
        self.spend(length)
        if self._is_partial:
            with k.when(filled.value > k.maximum(count, 2 * lanes)):
                self._keep_least(count)
        start = k.variable(0)
        for is_short in k.branches(filled.value <= self._short):
            if is_short:
                start.value = self._sort_by_comparing()
            else:
                with k.when(self._is_out_of_order()):
                    start.value = self._sort_by_digits()
        return self._indices + start.value, filled.value

    def _append(self, keys: Value, wanted: Value, first: Value) -> None:
        k, filled, lanes = self._k, self._filled, self._lanes
        for is_sparse in k.branches((~wanted).any()):
            if not is_sparse:
                (self._keys + filled.value).store(keys)
                (self._indices + filled.value).store(k.lane_numbers(lanes) + first)
                filled.value += lanes
                continue
            flags = wanted.to(dtypes.int32)
            for lane in range(lanes):
                self._keys[filled.value], self._indices[filled.value] = keys.lane(lane), first + lane
                filled.value += flags.lane(lane).to(int64)

    def _keep_least(self, count: Value) -> Value:
        """Drop all but the `count` least candidates. Return a key that a later one must be below."""
        k, dtype, bits = self._k, self._keys.dtype, _key_bits(self._dtype)
        name = f"keep_least_of_{bits}_bits"
        if name not in k.module.definitions:
            with k.module.function(name, [POINTER, POINTER, int64, int64], dtype) as (inner, arguments):
                keys, indices, *sizes = arguments
                inner.finish(_keep_least(inner, keys.to(dtype), indices.to(int64), bits, *sizes))
        bound = k.call(name, self._keys, self._indices, self._filled.value, count, returns=dtype)
        self._filled.value = count
        return bound

    def _is_out_of_order(self) -> Value:
        """Return whether any key is above the next. The first vector shows that for most lists."""
        k, keys, lanes, filled = self._k, self._keys, self._lanes, self._filled.value
        (keys + filled).store(k.constant(-1, keys.dtype, lanes))
        descends = k.variable(k.constant(0, dtypes.bool))
        with k.loop(filled, step=lanes) as first:
            descends.value = ((keys + first).load(lanes) > (keys + first + 1).load(lanes)).any()
            k.leave_if(descends.value)
        return descends.value

    def _sort_by_comparing(self) -> Value:
        """Give each candidate the place after all that precede it. Return where the sorted list starts."""
        k, keys, lanes, filled = self._k, self._keys, self._lanes, self._filled.value
        places = k.local_array(keys.dtype, lanes)
        with k.loop(filled, step=lanes) as first:
            own, stop = (keys + first).load(lanes), k.minimum(first + lanes, filled)
            before = k.variable(k.constant(0, keys.dtype, lanes))
            with k.loop(first) as other:
                _count(before, own >= keys[other])
            with k.loop(stop, start=first) as other:
                is_earlier = k.lane_numbers(lanes, dtypes.int32) > (other - first).to(dtypes.int32)
                _count(before, (own > keys[other]) | (own.equals(keys[other]) & is_earlier))
            with k.loop(filled, start=stop) as other:
                _count(before, own > keys[other])
            places.store(before.value)
            with k.loop(k.minimum(filled - first, lanes)) as lane:
                self._indices[self._room + places[lane].to(int64)] = self._indices[first + lane]
        return self._room

    def _sort_by_digits(self) -> Value:
        """Sort by radix, from the lowest byte up. Return where the sorted list starts."""
        k, keys, indices, counters = self._k, self._keys, self._indices, self._counters
        filled, start, lanes = self._filled.value, k.variable(0), k.target.lanes(int64)

        def bucket(key: Value, digit: Value) -> Value:
            return ((key >> (8 * digit).to(key.dtype)) & (_BUCKETS - 1)).to(int64)

        with k.loop(self._digits * _BUCKETS, step=lanes) as place:
            (counters + place).store(k.constant(0, int64, lanes))
        for places in _in_batches(k, filled):
            for key, number in itertools.product([keys[place] for place in places], range(self._digits)):
                (counters + number * _BUCKETS)[bucket(key, k.index(number))] += 1
        with k.loop(self._digits) as digit:
            ends, source, destination = counters + digit * _BUCKETS, start.value, self._room - start.value
            # A byte that all keys share changes nothing.
            with k.when(ends[bucket(keys[source], digit)] < filled):
                total = k.variable(destination)
                with k.loop(_BUCKETS, step=_BATCH) as first:
                    for offset in range(_BATCH):
                        end = ends + first + offset
                        size = end.load()
                        end.store(total.value)
                        total.value += size
                for places in _in_batches(k, filled):
                    batch = [(keys[source + place], indices[source + place]) for place in places]
                    frees = [_take_next(ends + bucket(key, digit)) for key, _ in batch]
                    for free, (key, index) in zip(frees, batch):
                        keys[free], indices[free] = key, index
                start.value = destination
                self.spend(filled)
        return start.value


def _in_batches(k: Kernel, count: Value) -> Iterator[list[Value]]:
    """Loop over `range(count)`. The body is written once for whole batches, and once for single places."""
    whole = count & -_BATCH
    with k.loop(whole, step=_BATCH) as first:
        yield [first + offset for offset in range(_BATCH)]
    with k.loop(count, start=whole) as place:
        yield [place]


def _count(counts: Variable, condition: Value) -> None:
    counts.value = condition.kernel.select(condition, counts.value + 1, counts.value)


def _take_next(counter: Pointer) -> Value:
    number = counter.load()
    counter.store(number + 1)
    return number


def _keep_least(k: Kernel, keys: Pointer, indices: Pointer, bits: int, filled: Value, count: Value) -> Value:
    """Find, bit by bit, a bound that at most `count` keys are below, and keep those and the first ties.

    Unlike quickselect's, its time does not depend on the order of the keys, and it keeps that order.
    """
    lanes = k.target.lanes(keys.dtype)
    (keys + filled).store(k.constant(-1, keys.dtype, lanes))
    bound, below = k.variable(k.constant(0, keys.dtype)), k.variable(0)
    bit = k.variable(k.constant(1 << (bits - 1), keys.dtype))
    with k.forever():
        trial, counts = bound.value | bit.value, k.variable(k.constant(0, keys.dtype, lanes))
        with k.loop(filled, step=lanes) as place:
            _count(counts, (keys + place).load(lanes) < trial)
        total = counts.value.to(int64)
        while total.lanes > 1:
            low, high = total.halves()
            total = low + high
        bound.value = k.select(total <= count, trial, bound.value)
        below.value = k.select(total <= count, total, below.value)
        bit.value >>= 1
        k.leave_if(bit.value.equals(0) | total.equals(count))
    kept, ties_left = k.variable(0), k.variable(count - below.value)
    for places in _in_batches(k, filled):
        for key, index in [(keys[place], indices[place]) for place in places]:
            keys[kept.value], indices[kept.value] = key, index
            is_tie = key.equals(bound.value)
            kept.value += ((key < bound.value) | (is_tie & (ties_left.value > 0))).to(int64)
            ties_left.value -= is_tie.to(int64)
    return bound.value
