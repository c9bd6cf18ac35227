"""The microkernel: a function around the tile engine, which matmul, convolution and attention all call.

It multiplies rows by one packed panel: a strip of the right matrix, a few vectors wide, stored step
after step. Rows are reached through a table of addresses, with one entry for each row and each tap
(a place in a convolution's window), so they need no packing and padding is just a row of zeros.
Sums go to a small buffer; that keeps the epilogue out of this code, and so there is one copy of it.
"""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, fields, replace
from typing import Any

from rushlight.core import dtypes
from rushlight.core.allocation import ALIGNMENT
from rushlight.kernels.language import POINTER, Kernel, Module, Pointer, Value
from rushlight.kernels.products.engine import Sums, TileEngine, Turns


@dataclass(frozen=True)
class ProductBlock:
    """The arguments of one call."""

    #: The address of row `r` for tap `t` is at `table[t * table_step + r]`.
    table: Pointer
    panel: Pointer
    sums: Pointer
    #: Where the panel of the next call begins. It is fetched bit by bit during this one.
    ahead: Pointer
    #: The bytes of one of that panel's steps.
    ahead_bytes: Value | int
    table_step: Value | int
    rows: Value | int
    taps: Value | int
    #: Each tap takes `depth` elements of its rows, from element `first`, `stride` apart.
    #: A stride that is an `int` gets code of its own.
    first: Value | int
    depth: Value | int
    stride: Value | int
    sums_stride: Value | int
    #: Not 0 to add to the sums that are there.
    resume: Value | int

    def arguments(self) -> list[Value | Pointer | int]:
        return [getattr(self, field.name) for field in fields(self)]

    def row_at(self, engine: TileEngine, tap: Value, row: Value | int) -> Pointer:
        """Return the address of the first element that a row gives in one tap."""
        start = self.table.to(dtypes.int64).pointer_at(tap * self.table_step + row, engine.step_dtype)
        return start + tap.kernel.index(self.first) * self.stride


@dataclass(frozen=True)
class Runs:
    """Memory to fetch ahead that is not in one piece: runs of so many cache lines, so many bytes apart."""

    lines: int
    stride: int

    def offset(self, passed: Value) -> Value:
        """Return where the line is that comes after this many bytes."""
        line = passed.to(dtypes.uint32) // ALIGNMENT
        return (line // self.lines).to(dtypes.int64) * (self.stride - self.lines * ALIGNMENT) + passed


PARAMETERS = [POINTER] * 4 + [dtypes.int64] * 9
# A few rows wait for memory, which is a quarter faster if this many parts of a panel are fetched at once.
_STREAMS = 4
_LEAST_STREAM_BYTES = 2048


def multiply(k: Kernel, engine: TileEngine, block: ProductBlock, runs: Runs | None = None) -> None:
    """Multiply any number of rows by one panel, which is stored as it is multiplied."""
    name = f"multiply_{_variant(engine, block)}" + (f"_runs_{runs.lines}_{runs.stride}" if runs else "")
    if isinstance(block.rows, int):
        name += f"_tiles_{'_'.join(map(str, _tile_heights(engine, block)))}"
    if name not in k.module.definitions:
        _define_multiply(k.module, name, engine, block, runs)
    k.call(name, *block.arguments())


def multiply_one_row(
    k: Kernel, engine: TileEngine, block: ProductBlock, panels: Value, panel_bytes: Value
) -> None:
    """Multiply one row by consecutive panels. That is bound by memory, so it reads several at once."""
    name = f"one_row_{_variant(engine, block)}_{engine.storage}"
    if name not in k.module.definitions:
        _define_one_row(k.module, name, engine, block)
    k.call(name, *block.arguments(), panels, panel_bytes)


def widen(k: Kernel, engine: TileEngine, block: ProductBlock, wide: Pointer) -> None:
    """Copy the block's narrow panel to `wide`, for `multiply`."""
    name = f"read_{engine.storage}_{engine.vectors}"
    if name not in k.module.definitions:
        with k.module.function(name, [POINTER, POINTER, dtypes.int64, dtypes.int64]) as (inner, arguments):
            engine.widen(inner, *arguments)
    k.call(name, block.panel, wide, block.taps, block.depth)


def store_sums(k: Kernel, sums: Sums, places: list[list[Pointer]], resume: Value | int) -> None:
    """Store a slice's sums, or add them to those before. That rounds far less than one long sum does."""
    pairs = [pair for row in zip(sums, places) for pair in zip(*row)]
    with k.when(k.index(resume).differs(0)):
        for total, place in pairs:
            total.value += place.load(total.value.lanes)
    for total, place in pairs:
        place.store(total.value)


def places_of_sums(engine: TileEngine, starts: list[Pointer]) -> list[list[Pointer]]:
    return [[start + vector * engine.lanes for vector in range(engine.vectors)] for start in starts]


def _variant(engine: TileEngine, block: ProductBlock) -> str:
    return f"{engine.name}_stride_{block.stride if isinstance(block.stride, int) else 'any'}"


def _tile_heights(engine: TileEngine, block: ProductBlock) -> list[int]:
    """Return the counts of rows that a tile may have. A block whose rows are an `int` needs code for few."""
    if not isinstance(block.rows, int):
        return list(range(engine.rows, 0, -1))
    if block.rows <= engine.rows:
        return [block.rows]
    shared = engine.rows + (block.rows - 1) % engine.rows + 1  # By the last two tiles.
    whole = [engine.rows] if block.rows > shared else []
    return sorted({*whole, (shared + 1) // 2, shared // 2}, reverse=True)


def _received(engine: TileEngine, given: ProductBlock, arguments: list[Any]) -> ProductBlock:
    """Return the block as a function sees it."""
    block = ProductBlock(*arguments)
    stride = given.stride if isinstance(given.stride, int) else block.stride
    return replace(block, sums=block.sums.to(engine.dtype), stride=stride)


class _Lookahead:
    """Fetches the next call's panel bit by bit. Each tile asks for its share."""

    def __init__(self, k: Kernel, engine: TileEngine, block: ProductBlock, runs: Runs | None) -> None:
        self._k, self._engine, self._runs, self._passed = k, engine, runs, k.variable(0)
        # A loop that is never unrolled has no time for several streams.
        streams = _STREAMS if engine.unroll(k.target) > 1 and not runs else 1
        tiles = k.maximum((k.index(block.rows) + engine.rows - 1) // engine.rows, 1)
        step_bytes = k.index(block.ahead_bytes)
        part = step_bytes * block.taps * block.depth // streams
        is_split, share = part >= _LEAST_STREAM_BYTES, step_bytes * k.target.unroll // tiles
        self._turn_bytes = k.select(is_split, share // streams, share)
        gap = k.select(is_split, part, ALIGNMENT * self._lines(k.target.unroll, streams))
        self._starts = [block.ahead.to(dtypes.uint8) + gap * stream for stream in range(streams)]

    def _lines(self, steps: int, streams: int) -> int:
        """Return the lines that each stream asks for in a turn. One stream needs two tiles to fetch all."""
        return -(-self._engine.width * self._engine.dtype.itemsize * steps // (max(streams, 2) * ALIGNMENT))

    def fetch(self, steps: int) -> None:
        """Write the requests of a turn of so many steps."""
        for start, line in itertools.product(self._starts, range(self._lines(steps, len(self._starts)))):
            passed = self._passed.value + line * ALIGNMENT
            (start + (self._runs.offset(passed) if self._runs else passed)).prefetch(level=2)
        self._passed.value += self._turn_bytes * steps // self._k.target.unroll


def _define_multiply(
    module: Module, name: str, engine: TileEngine, given: ProductBlock, runs: Runs | None
) -> None:
    with module.function(name, PARAMETERS) as (k, arguments):
        block = _received(engine, given, arguments)
        rows = k.index(block.rows)
        lookahead = _Lookahead(k, engine, block, runs)

        def multiply_tile(first_row: Value, count: int) -> None:
            # Unrolling pays in the tiles that do most of the work; elsewhere it only slows compiling.
            # With an unknown stride, LLVM would keep an address for each row of each step, on the stack.
            is_unrolled = 2 * count > engine.rows and isinstance(block.stride, int)
            unroll = engine.unroll(k.target) if is_unrolled else 1

            def row_at(tap: Value, row: int) -> Pointer:
                return block.row_at(engine, tap, first_row + row)

            starts = [block.sums + (first_row + row) * block.sums_stride for row in range(count)]
            turns = Turns(unroll, has_rest=True, prefetch=lambda _: lookahead.fetch(unroll))
            sums = engine.sum_tile(
                k, count, row_at, [block.panel], block.taps, block.depth, block.stride, turns
            )
            store_sums(k, sums, places_of_sums(engine, starts), block.resume)

        done = k.variable(0)
        with k.forever():
            row = done.value
            left = rows - row
            k.leave_if(left <= 0)
            # The last two tiles share what is left: a tile of few rows waits on its own sums.
            here = k.select(
                left >= 2 * engine.rows, engine.rows, k.select(left > engine.rows, (left + 1) >> 1, left)
            )
            for count in _tile_heights(engine, given):
                with k.when(here.equals(count)):
                    multiply_tile(row, count)
            done.value = row + here


def _define_one_row(module: Module, name: str, engine: TileEngine, given: ProductBlock) -> None:
    with module.function(name, [*PARAMETERS, dtypes.int64, dtypes.int64]) as (k, arguments):
        block, (count, panel_bytes) = _received(engine, given, arguments[:-2]), arguments[-2:]
        with k.loop(count, step=engine.streams) as first:
            # A stream that has no panel of its own repeats the last one.
            numbers = [k.minimum(first + stream, count - 1) for stream in range(engine.streams)]
            panels = [block.panel + number * panel_bytes for number in numbers]
            row_at = functools.partial(block.row_at, engine)
            sums = engine.sum_tile(k, 1, row_at, panels, block.taps, block.depth, block.stride)
            places = places_of_sums(engine, [block.sums + number * engine.width for number in numbers])
            store_sums(k, sums, [list(itertools.chain(*places))], block.resume)
