"""From terms to vector code.

One loop variable is spread over the lanes of a vector. Each access then turns out to be the same
for every lane, or contiguous, or neither, and is a scalar, a vector or a gather accordingly.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rushlight.core import dtypes, expressions
from rushlight.core.expressions import Index, Symbol
from rushlight.kernels.arithmetic import operations
from rushlight.kernels.context import Status
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.language.tables import looked_up_in_memory
from rushlight.kernels.terms import (
    Apply,
    Choice,
    IndexValue,
    Literal,
    Load,
    Lookup,
    Reduce,
    Store,
    TableEntry,
    Term,
    extent_of,
)

_BLOCK = Symbol("block", extent=1 << 62)


class Evaluator:
    def __init__(self, frame: Frame, *, keeps_nan_bits: bool = True) -> None:
        """A kernel that only does arithmetic on what it loads need not keep the bits of a NaN."""
        self.frame = frame
        self._keeps_nan_bits = keeps_nan_bits
        self.k = frame.k
        #: The lanes that are in use, if not all are.
        self.mask: Value | None = None
        self._lane = Symbol("lane", extent=1)
        self._spread: dict[Symbol, Index] = {}
        self._fixed_tail: tuple[Value | None, int] = (None, 0)

    @property
    def block(self) -> Value:
        """Inside `vector_blocks`: the number of the block."""
        return self.frame.known[_BLOCK]

    def vector_blocks(
        self, variable: Symbol, lanes: int, start: Value | int = 0, stop: Value | None = None
    ) -> Iterator[Value]:
        """Run `variable` over blocks `start` to `stop` of `lanes` elements, or over all of them.

        The body of the `for` is written once for whole blocks, and again for a partial last one if
        there can be such. It gets the number of the block.
        """
        k, extent = self.k, extent_of(variable)
        whole, left_over = self.frame.index(extent // lanes), self.frame.index(extent % lanes)
        if extent // lanes != 0:
            end = whole if stop is None else k.minimum(stop, whole)
            with k.loop(end, start=start) as block, self.spreading(variable, lanes, block):
                yield block
        if extent % lanes != 0:
            reached = left_over > 0 if stop is None else (left_over > 0) & (whole < stop) & (whole >= start)
            mask, used = k.first_lanes(left_over, lanes), extent % lanes
            self._fixed_tail = (mask, used) if isinstance(used, int) else (None, 0)
            with k.when(reached), self.spreading(variable, lanes, whole, mask):
                yield whole

    @contextmanager
    def spreading(
        self, variable: Symbol, lanes: int, block: Value, mask: Value | None = None
    ) -> Iterator[None]:
        """Have `variable` stand for one block of `lanes` elements."""
        self._lane, self.mask = Symbol("lane", extent=lanes), mask
        self._spread = {variable: _BLOCK.expression * lanes + (self._lane.expression if lanes > 1 else 0)}
        with self.frame.scope({_BLOCK: block, self._lane: self.k.lane_numbers(lanes)}):
            yield
        self._spread, self.mask = {}, None

    def hoist(self, terms: Iterable[Term], indices: Iterable[Index] = ()) -> None:
        """Compute now whatever does not depend on the loops still to be entered."""
        seen: set[Term] = set()

        def visit(term: Term, *, conditional: bool) -> None:
            if term in seen or term in self.frame.known or isinstance(term, Reduce):
                return
            seen.add(term)
            if not conditional and self._is_ready(term):
                self.value(term)
                return
            if not conditional and isinstance(term, Lookup) and self._is_ready(term.index):
                self._bind(term)
            self._hoist_indices(term.indices)
            for operand in term.operands:
                visit(operand, conditional=conditional or isinstance(term, Choice))

        self._hoist_indices(indices)
        for term in terms:
            visit(term, conditional=False)

    def hoist_stores(self, stores: Iterable[Store]) -> None:
        for store in stores:
            self.hoist([store.value], [store.offset])

    def _is_ready(self, term: Term | expressions.Atom) -> bool:
        return all(symbol in self.frame.known or symbol in self._spread for symbol in term.symbols)

    def _hoist_indices(self, indices: Iterable[Index]) -> None:
        for index in indices:
            for atom in expressions.atoms_of(index):
                if self._is_ready(atom):
                    self._index(atom.expression)
                elif isinstance(atom, expressions.Operation):
                    self._hoist_indices((atom.left, atom.right))

    def _index(self, index: Index) -> Value:
        return self.frame.index(expressions.substitute(index, self._spread))

    def value(self, term: Term) -> Value:
        if term not in self.frame.known:
            self.frame.known[term] = self._compute(term)
        return self.frame.known[term]

    def _compute(self, term: Term) -> Value:
        match term:
            case Literal(dtype, number):
                number_value = float.fromhex(number) if isinstance(number, str) else number
                return self.k.constant(number_value, operations.register_dtype(dtype))
            case IndexValue(_, index):
                return self._index(index)
            case Load():
                return operations.from_memory(self.k, self._load(term), term.dtype, self._keeps_nan_bits)
            case Apply():
                return self._apply(term)
            case TableEntry(dtype, table, code):
                return looked_up_in_memory(table, self.value(code)).to(dtype)
            case Choice():
                return self._choose(term)
            case Lookup():
                self._bind(term)
                return self.value(term.body)
        raise AssertionError(f"the kernel has not supplied {type(term).__name__}")

    def _apply(self, term: Apply) -> Value:
        arguments = [self.value(argument) for argument in term.arguments]
        if term.check is not None and term.name == "check":
            with self.k.when(self._active(~arguments[0]).any()):
                self.frame.fail(Status.BAD_VALUE, term.check)
            return arguments[0]
        if term.check is not None:
            with self.k.when(self._active(arguments[1].equals(0)).any()):
                self.frame.fail(Status.DIVISION_BY_ZERO, term.check)
        operand_dtype = term.arguments[-1].dtype
        return operations.apply(self.k, term.name, arguments, operand_dtype, term.dtype, exact=term.exact)

    def _active(self, condition: Value) -> Value:
        return condition if self.mask is None or condition.lanes == 1 else condition & self.mask

    def _bind(self, lookup: Lookup) -> None:
        if lookup.symbol in self.frame.known:
            return
        k, size = self.k, self.frame.index(lookup.size)
        given = position = self.value(lookup.index).to(dtypes.int64)
        if lookup.wrap and lookup.index.dtype.is_signed:
            position = k.select(given < 0, given + size, given)
        outside = self._active(position.to(dtypes.uint64) >= size.to(dtypes.uint64))
        with k.when(outside.any()):
            # Lane by lane, not in a loop: a GPU reaches a lane of unknown number only through its stack.
            flags, first = outside.to(dtypes.int8), given.lane(given.lanes - 1)
            for lane in reversed(range(given.lanes - 1)):
                first = k.select(flags.lane(lane) > 0, given.lane(lane), first)
            self.frame.fail(Status.INDEX_OUT_OF_RANGE, lookup.check, first, size)
        self.frame.known[lookup.symbol] = position

    def _choose(self, choice: Choice) -> Value:
        k, outer_mask = self.k, self.mask
        inside = k.constant(1, dtypes.bool)
        for margin in choice.margins:
            inside = inside & (self._index(self._same_for_all_lanes(margin)) >= 0)
        lanes = max([1, *(self._lanes_of(symbol) for symbol in choice.symbols)])
        result = k.variable(k.constant(0, operations.register_dtype(choice.dtype), lanes))
        if inside.lanes == 1:
            for taken in k.branches(inside):
                with self.frame.scope():
                    result.value = self.value(choice.chosen if taken else choice.other)
            return result.value
        for side, term in ((inside, choice.chosen), (~inside, choice.other)):
            self.mask = outer_mask
            self.mask = mask = self._active(side)
            # With no lane in use, even an address that all lanes share may be out of bounds.
            with k.when(mask.any()), self.frame.scope():
                result.value = k.select(side, self.value(term), result.value)
        self.mask = outer_mask
        return result.value

    def _same_for_all_lanes(self, margin: Index) -> Index:
        """Return a margin of the same sign. If its edge lies between two vectors, it is free of the lane."""
        if expressions.symbols_of(margin).isdisjoint(self._spread):
            return margin
        coarse = expressions.substitute(margin, self._spread) // extent_of(self._lane)
        return margin if self._lane in expressions.symbols_of(coarse) else coarse

    def _lanes_of(self, symbol: Symbol) -> int:
        return self.frame.known[self._lane if symbol in self._spread else symbol].lanes

    def _address(self, base: Pointer, offset: Index) -> tuple[Pointer, Index | None, Value]:
        """Lane 0's address, the step from lane to lane if there is one, and each lane's offset."""
        offset = expressions.substitute(offset, self._spread)
        parts = expressions.split_linear(offset, self._lane)
        if parts is not None:
            step, first = parts[0], self.frame.index(parts[1])
            if first.lanes == 1 and self.frame.index(step).lanes == 1:
                return base + first, step, self.frame.index(step * self._lane.expression)
        return base, None, self.frame.index(offset)

    def prefetch(self, load: Load, distance: Index) -> None:
        """Ask for what lies this many elements after a load's first lane."""
        base = self.frame.buffer(load.buffer, operations.memory_dtype(load.dtype))
        self._address(base, load.offset + distance)[0].prefetch()

    def _load(self, load: Load) -> Value:
        base = self.frame.buffer(load.buffer, operations.memory_dtype(load.dtype))
        first, step, offsets = self._address(base, load.offset)
        if step == 0:
            return first.load()
        lanes, used = offsets.lanes, self._lanes_in_use(offsets.lanes)
        if step is None or used is None:
            return first.load(lanes, self.mask) if step == 1 else first.gather(offsets, self.mask)
        if step == 1 and used == lanes:
            return first.load(lanes)
        if step == 1 and used > 1:
            return first.load(used).shuffle(
                [min(lane, used) for lane in range(lanes)], self.k.constant(0, first.dtype, used)
            )
        # Separate loads at a known stride beat a gather instruction on most processors.
        result, stride = self.k.constant(0, first.dtype, lanes), self.frame.index(step)
        for lane in range(used):
            result = result.with_lane(lane, first[stride * lane])
        return result

    def _lanes_in_use(self, lanes: int) -> int | None:
        """How many, if that is fixed. They then need no masked access, which some processors do slowly."""
        mask, used = self._fixed_tail
        return lanes if self.mask is None else used if self.mask is mask else None

    def store(self, *stores: Store) -> None:
        """Every value is computed before any is stored, since a store may be in place."""
        values = [
            operations.to_memory(self.k, self.value(store.value), store.value.dtype) for store in stores
        ]
        for store, value in zip(stores, values):
            first, step, offsets = self._address(self.frame.buffer(store.buffer, value.dtype), store.offset)
            if step == 0:
                first.store(value.lane(0))
            elif step == 1 and self.mask is not None and (used := self._lanes_in_use(offsets.lanes)):
                first.store(value.broadcast(offsets.lanes).shuffle(list(range(used))))
            elif step == 1:
                first.store(value.broadcast(offsets.lanes), self.mask)
            elif step is not None and (used := self._lanes_in_use(offsets.lanes)):
                stride = self.frame.index(step)  # As with loads, separate stores are faster.
                for lane in range(used):
                    first[stride * lane] = value.lane(lane)
            else:
                first.scatter(offsets, value, self.mask)
