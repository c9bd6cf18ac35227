"""Winograd's convolution of int8 codes, which is exact, for processors that cannot sum four bytes at once.

Those multiply pairs of 16-bit words about as fast as bytes, and the transforms of bytes fit 16 bits if their
matrices are scaled to whole numbers. All arithmetic after that wraps in 32 bits, and gives each sum times a
known factor. The factor's odd part has an inverse, so only its powers of two cost range.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rushlight.core.dtypes import Array, DType, int8, int16, int32, int64
from rushlight.core.expressions import Index
from rushlight.kernels.convolutions.tiles import TiledAxis
from rushlight.kernels.convolutions.toom_cook import along_each_axis
from rushlight.kernels.convolutions.transformed import TransformedNest
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import POINTER, Module, Pointer, Value
from rushlight.kernels.products.microkernel import ProductBlock, multiply
from rushlight.kernels.terms import extent_of

WINDOW = 3
#: By the outputs of a tile along one axis: the matrix for the weights, and the factor of the results.
_WEIGHT_MATRICES = {
    2: [[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]],
    4: [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]],
}
_FACTORS = {2: 2, 4: 24}
OUTPUTS = tuple(_FACTORS)

_MOST_TILES = 32


def point_count(axes: Sequence[TiledAxis]) -> int:
    return math.prod(axis.outputs + WINDOW - 1 for axis in axes)


def weight_matrix(axes: Sequence[TiledAxis]) -> Array:
    """Return the matrix from a window's weights to a tile's points, both in row-major order."""
    return functools.reduce(np.kron, (np.array(_WEIGHT_MATRICES[axis.outputs]) for axis in axes))


def spare_bits(axes: Sequence[TiledAxis]) -> int:
    """Return how many of the 32 bits a sum must leave unused."""
    factor = math.prod(_FACTORS[axis.outputs] for axis in axes)
    return (factor & -factor).bit_length() - 1


def _of_inputs(x: Sequence[Value]) -> list[Value]:
    if len(x) == 4:
        return [x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]]
    even, odd, evens, odds = x[4] - (x[2] << 2), x[3] - (x[1] << 2), x[4] - x[2], x[3] - x[1]
    first, last = ((x[0] - x[2]) << 2) + evens, x[5] - x[3] - (odds << 2)
    return [first, even + odd, even - odd, evens + (odds << 1), evens - (odds << 1), last]


def _of_products(x: Sequence[Value]) -> list[Value]:
    even, odd = x[1] + x[2], x[1] - x[2]
    if len(x) == 4:
        return [x[0] + even, odd - x[3]]
    evens, odds = x[3] + x[4], (x[3] - x[4]) << 1
    return [x[0] + even + evens, odd + odds, even + (evens << 2), odd + ((odds + x[5]) << 2)]


@dataclass(frozen=True)
class IntegerWinogradNest(TransformedNest):
    #: The transformed weights, as (points, panels, pairs of channels, width).
    weight_buffer: int

    @property
    def _sizes(self) -> list[int]:
        return [point_count([axis]) for axis in self.tiles.axes]

    @property
    def _points(self) -> int:
        return point_count(self.tiles.axes)

    @property
    def _steps(self) -> int:
        return self.tiles.channels // self.engine.group

    def _most_tiles(self, frame: Frame) -> int:
        return _MOST_TILES

    def multiply_adds(self) -> tuple[Index, DType]:
        return self.tiles.count * self._points * self.tiles.channels * extent_of(self.tiles.column), int16

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, tiles, width = frame.k, self.tiles, self.engine.width
        (first, stop), panels = self._share(frame, task)
        rows, line = self._transform_inputs(frame, first, stop), self._group * width
        sums, results = (
            frame.scratch(int32, count * line) for count in (_MOST_TILES * self._points, tiles.outputs)
        )
        with k.loop(panels[1], start=panels[0], step=self._group) as panel:
            count = k.minimum(panels[1] - panel, self._group)
            self._multiply(frame, rows, stop - first, sums, panel, count)
            with k.loop(stop - first) as number:
                k.call(self._define_outputs(k.module), sums + number * (self._points * line), results, count)
                columns = panel * width, (panel + count) * width
                tile = tiles.locate(frame, first + number)
                tiles.finish(frame, tile, results, line, columns, self.engine.epilogue_lanes)

    def _transform_inputs(self, frame: Frame, first: Value, stop: Value) -> Pointer:
        """Return a table with the address of each tile's first point."""
        k, tiles = frame.k, self.tiles
        table, zeros = tiles.new_table(frame, self._sizes), frame.zeros(int8, tiles.channels, tiles.zero)
        inputs, rows = (
            frame.scratch(int32, self._points * self._point_stride(frame)),
            frame.scratch(int64, _MOST_TILES),
        )
        with k.loop(stop - first) as number:
            tiles.fill_table(frame, tiles.locate(frame, first + number), self._sizes, table, zeros)
            row = inputs + number * self._steps
            rows.set_pointer(number, row)
            k.call(self._define_inputs(k.module), table, row, self._point_stride(frame), tiles.channels)
        return rows

    def _multiply(
        self, frame: Frame, rows: Pointer, count: Value, sums: Pointer, first: Value, panels: Value
    ) -> None:
        """Multiply each point of `count` tiles by so many panels from the `first`."""
        k, width, size = frame.k, self.engine.width, self._steps * self.engine.width
        weights, point_size = (
            frame.buffer(self.weight_buffer, int32) + first * size,
            frame.index(self._panels * size),
        )
        with k.loop(self._points) as point, k.loop(panels) as number:
            panel = weights + (point * point_size + number * size)
            # After the last point comes the first of the next group.
            after = k.select(point + 1 < self._points, (point + 1) * point_size, panels * size)
            block = ProductBlock(
                table=rows,
                panel=panel,
                sums=sums + (number * self._points + point) * width,
                ahead=k.select_pointer(number + 1 < panels, panel + size, weights + after),
                ahead_bytes=width * int32.itemsize,
                table_step=0,
                rows=count,
                taps=1,
                first=point * self._point_stride(frame),
                depth=self._steps,
                stride=1,
                sums_stride=self._group * self._points * width,
                resume=0,
            )
            multiply(k, self.engine, block)

    def _define_inputs(self, module: Module) -> str:
        """`(table, row, point_stride, channels)`: transform one tile."""
        name, lanes = (
            "transform_codes_" + "_".join(map(str, self._sizes)),
            self.engine.lanes * self.engine.group,
        )
        if name in module.definitions:
            return name
        with (
            module.function(name, [POINTER, POINTER, int64, int64]) as (k, (table, row, stride, channels)),
            k.loop(channels, step=lanes) as position,
        ):
            channel = k.minimum(position, channels - lanes)  # The last vector overlaps the one before.
            codes = [
                (table.pointer_at(entry, int8) + channel).load(lanes).to(int16)
                for entry in range(self._points)
            ]
            place = (row.to(int16) + channel).to(int32)
            for value in along_each_axis(codes, self._sizes, [_of_inputs] * len(self._sizes)):
                place.to(int16).store(value)
                place += stride
        return name

    def _define_outputs(self, module: Module) -> str:
        """`(sums, results, panels)`: transform one tile's sums back."""
        engine, axes = self.engine, self.tiles.axes
        name = f"transform_integer_sums_{engine.vectors}_" + "_".join(map(str, self._sizes))
        if name in module.definitions:
            return name
        inverse = pow(math.prod(_FACTORS[axis.outputs] for axis in axes) >> spare_bits(axes), -1, 1 << 32)
        with (
            module.function(name, [POINTER, POINTER, int64]) as (k, (sums, results, panels)),
            k.loop(panels) as panel,
            k.loop(engine.width, step=engine.lanes) as column,
        ):
            start = sums.to(int32) + (panel * (self._points * engine.width) + column)
            points = [(start + point * engine.width).load(engine.lanes) for point in range(self._points)]
            for output, value in enumerate(along_each_axis(points, self._sizes, [_of_products] * len(axes))):
                place = results.to(int32) + ((output * self._group + panel) * engine.width + column)
                place.store(value * inverse >> spare_bits(axes))
        return name
