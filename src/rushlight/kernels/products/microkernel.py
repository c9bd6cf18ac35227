"""The innermost matrix product, which matmul, convolution and attention all call.

It multiplies rows by one packed panel: a strip of the right matrix, a few vectors wide, stored step
after step. Rows are reached through a table of addresses, with one entry for each row and each tap
(a place in a convolution's window), so they need no packing and padding is just a row of zeros.
Sums go to a small buffer; that keeps the epilogue out of this code, and so there is one copy of it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.kernels.language import POINTER, Kernel, Module, Pointer, Value, Variable
from rushlight.kernels.language.dots import SMALL_BYTES, WORDS, Dot
from rushlight.kernels.target import Target

_CACHE_LINE = 64


@dataclass(frozen=True)
class Block:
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
    first: Value | int
    depth: Value | int
    stride: Value | int
    sums_stride: Value | int
    #: Not 0 to add to the sums that are there.
    resume: Value | int

    def arguments(self) -> list[Value | Pointer | int]:
        return [getattr(self, field.name) for field in fields(self)]


BLOCK_PARAMETERS = [POINTER] * 4 + [dtypes.int64] * 9


@dataclass(frozen=True)
class Microkernel:
    dtype: DType
    #: The tile of sums that is held in registers: `rows` by `vectors` of `lanes`.
    rows: int
    vectors: int
    lanes: int
    #: How far apart the elements of a row are, or None if each call says.
    stride: int | None
    #: For narrow operands, whose steps are 32-bit words of several elements. `dtype` is that of the sums.
    dot: Dot | None = None

    @property
    def step_dtype(self) -> DType:
        return dtypes.int32 if self.dot else self.dtype

    @property
    def left_dtype(self) -> DType:
        return self.dot.left if self.dot else self.dtype

    @property
    def name(self) -> str:
        return f"{self.dot or self.dtype.name}_{self.rows}x{self.vectors}_stride_{self.stride or 'any'}"

    def unroll(self, target: Target) -> int:
        # With an unknown stride, LLVM would keep an address for each row of each step, on the stack.
        # And it would start products that take several instructions early, and spill the tile.
        return target.unroll if self.stride and self.dot not in (WORDS, SMALL_BYTES) else 1

    def zero_sums(self, k: Kernel, rows: int) -> list[list[Variable]]:
        return [
            [k.variable(k.constant(0, self.dtype, self.lanes)) for _ in range(self.vectors)]
            for _ in range(rows)
        ]

    def add_product(self, total: Variable, element: Value, weights: Value) -> None:
        add = self.dot.add_to if self.dot else _add_product
        total.value = add(total.value, element, weights)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def epilogue_lanes(self) -> int:
        """Two registers' worth where that divides a panel, so that long chains of arithmetic overlap."""
        return self.lanes * (2 - self.vectors % 2)

    def call(self, k: Kernel, block: Block) -> None:
        k.call(self._define(k.module), *block.arguments())

    def _define(self, module: Module) -> str:
        name = f"multiply_{self.name}"
        if name in module.definitions:
            return name
        with module.function(name, BLOCK_PARAMETERS) as (k, arguments):
            block = Block(*arguments)
            block = replace(block, panel=block.panel.to(self.step_dtype), sums=block.sums.to(self.dtype))
            rows = k.index(block.rows)
            # Each tile fetches its share of the next panel.
            tiles = k.maximum((rows + self.rows - 1) // self.rows, 1)
            ahead_step = k.index(block.ahead_bytes) * k.target.unroll // tiles
            ahead = k.variable(0)
            done = k.variable(0)
            with k.forever():
                row = done.value
                left = rows - row
                k.leave_if(left <= 0)
                # The last two tiles share what is left: a tile of few rows waits on its own sums.
                here = k.select(
                    left >= 2 * self.rows, self.rows, k.select(left > self.rows, (left + 1) >> 1, left)
                )
                for count in range(self.rows, 0, -1):
                    with k.when(here.equals(count)):
                        self._multiply_tile(k, block, row, count, ahead, ahead_step)
                done.value = row + here
        return name

    def _multiply_tile(
        self, k: Kernel, block: Block, first_row: Value, row_count: int, ahead: Variable, ahead_step: Value
    ) -> None:
        places = [
            [
                block.sums + ((first_row + row) * block.sums_stride + vector * self.lanes)
                for vector in range(self.vectors)
            ]
            for row in range(row_count)
        ]
        sums = self.zero_sums(k, row_count)
        depth, stride = k.index(block.depth), self.stride or block.stride
        # Unrolling pays in the tiles that do most of the work; elsewhere it only slows compiling.
        unroll = self.unroll(k.target) if 2 * row_count > self.rows else 1
        unrolled, advance = depth & -unroll, ahead_step * unroll // k.target.unroll
        prefetches = -(-self.width * self.dtype.itemsize * unroll // (2 * _CACHE_LINE))
        with k.loop(block.taps) as tap:
            table = block.table.to(dtypes.int64) + (tap * block.table_step + first_row)
            rows = [
                table.pointer_at(row, self.step_dtype) + k.index(block.first) * stride
                for row in range(row_count)
            ]
            panel = block.panel + tap * depth * self.width
            with k.loop(unrolled, step=unroll) as step:
                for line in range(prefetches):
                    (block.ahead.to(dtypes.uint8) + (ahead.value + line * _CACHE_LINE)).prefetch(level=2)
                ahead.value += advance
                for offset in range(unroll):
                    self.add_step(rows, (step + offset) * stride, panel + (step + offset) * self.width, sums)
            if unroll > 1:
                with k.loop(depth, start=unrolled) as step:
                    self.add_step(rows, step * stride, panel + step * self.width, sums)
        store_sums(k, [pair for row in zip(sums, places) for pair in zip(*row)], block.resume)

    def add_step(
        self, rows: Sequence[Pointer], offset: Value, panel: Pointer, sums: list[list[Variable]]
    ) -> None:
        """Add one element of each row, times one step of the panel."""
        weights = [(panel + vector * self.lanes).load(self.lanes) for vector in range(self.vectors)]
        for row, row_sums in zip(rows, sums):
            element = row[offset].broadcast(self.lanes)
            for total, weight in zip(row_sums, weights):
                self.add_product(total, element, weight)


def store_sums(k: Kernel, sums: Sequence[tuple[Variable, Pointer]], resume: Value | int) -> None:
    """Each slice is summed from 0 and then added, which rounds far less than one long sum does."""
    with k.when(k.index(resume).differs(0)):
        for total, place in sums:
            total.value += place.load(total.value.lanes)
    for total, place in sums:
        place.store(total.value)


def _add_product(total: Value, left: Value, right: Value) -> Value:
    return total.kernel.multiply_add(left, right, total)
