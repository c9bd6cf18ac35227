"""Convolutions that work on a tile of outputs at a time: finding a tile's inputs, and finishing its outputs.

Under a dilation, a tile's outputs lie as far apart as the taps do, so that they share their inputs.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.expressions import Index, Symbol, ceil_divide, minimum, product, substitute
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.terms import Product, Store, extent_of


@dataclass(frozen=True)
class TiledAxis:
    """The stride or the dilation is 1."""

    window: int
    stride: int
    dilation: int
    #: In one tile.
    outputs: int

    def tile_count(self, places: Index) -> Index:
        count = ceil_divide(places, self.outputs * self.dilation) * self.dilation
        return count if self.dilation == 1 else minimum(count, places)  # Any more begin past the end.


@dataclass(frozen=True)
class Tile:
    batch: Value
    #: The first output along each axis.
    corner: tuple[Value, ...]


@dataclass(frozen=True)
class Tiles:
    axes: tuple[TiledAxis, ...]
    batch: Symbol
    #: A place in the padded input, where its contiguous channels begin, and (margins) whether it is padding.
    sources: tuple[Symbol, ...]
    buffer: int
    offset: Index
    margins: tuple[Index, ...]
    channels: int
    #: The epilogue, at a place in the result.
    places: tuple[Symbol, ...]
    column: Symbol
    product: Product
    stores: tuple[Store, ...]
    #: The input's dtype, and what its padding holds.
    dtype: dtypes.DType = dtypes.float32
    zero: int = 0

    @property
    def counts(self) -> list[Index]:
        """The tiles along each axis."""
        return [axis.tile_count(extent_of(place)) for axis, place in zip(self.axes, self.places)]

    @property
    def count(self) -> Index:
        return extent_of(self.batch) * product(self.counts)

    @property
    def outputs(self) -> int:
        return math.prod(axis.outputs for axis in self.axes)

    def locate(self, frame: Frame, number: Value) -> Tile:
        corner: list[Value] = []
        rest = number.to(dtypes.uint64)
        for axis, count in zip(reversed(self.axes), reversed(self.counts)):
            divisor = frame.index(count).to(dtypes.uint64)
            along, rest = rest % divisor, rest // divisor
            first = along // axis.dilation * (axis.outputs * axis.dilation) + along % axis.dilation
            corner.insert(0, first.to(dtypes.int64))
        return Tile(rest.to(dtypes.int64), tuple(corner))

    def outputs_inside(self, frame: Frame, tile: Tile, lanes: int) -> Value:
        """Return a mask with a lane for each of the tile's outputs, set unless it lies past the end."""
        k, rest = frame.k, frame.k.lane_numbers(lanes, dtypes.int32)
        inside = rest < self.outputs
        for axis, place, first in reversed(list(zip(self.axes, self.places, tile.corner))):
            left = (frame.index(extent_of(place)) - first + (axis.dilation - 1)) // axis.dilation
            inside &= rest % axis.outputs < k.minimum(left, axis.outputs).to(dtypes.int32)
            rest //= axis.outputs
        return inside

    def new_table(self, frame: Frame, spans: Sequence[int]) -> Pointer:
        """Return room for `fill_table`, whose last vector may pass the last entry."""
        return frame.scratch(dtypes.int64, math.prod(spans) + frame.k.target.lanes(dtypes.int64))

    def fill_table(
        self, frame: Frame, tile: Tile, spans: Sequence[int], table: Pointer, zeros: Pointer
    ) -> None:
        """Store the addresses of a block of inputs from the tile's first, in row-major order."""
        k, entry = frame.k, frame.k.index(0)
        # The last tiles reach past the padding too.
        margins = [*self.margins, *(extent_of(x) - 1 - x.expression for x in self.sources)]
        with ExitStack() as loops:
            loops.enter_context(frame.scope({self.batch: tile.batch}))
            for axis, source, first, span in zip(self.axes, self.sources, tile.corner, spans[:-1]):
                Evaluator(frame).hoist([], [self.offset, *margins])
                step = loops.enter_context(k.loop(span))
                loops.enter_context(frame.scope({source: first * axis.stride + step * axis.dilation}))
                entry = entry * span + step
            self._fill_line(frame, tile.corner[-1], spans[-1], margins, table + entry * spans[-1], zeros)

    def _fill_line(
        self, frame: Frame, first: Value, span: int, margins: list[Index], table: Pointer, zeros: Pointer
    ) -> None:
        """Fill the entries along the last axis, a vector at a time."""
        k, axis, lanes = frame.k, self.axes[-1], frame.k.target.lanes(dtypes.int64)
        start, lane = Symbol("start", extent=1 << 62), Symbol("entry", span + lanes)
        spread = {self.sources[-1]: start.expression + lane.expression * axis.dilation}
        offset, *margins = (substitute(index, spread) for index in (self.offset, *margins))
        frame.known[start] = first * axis.stride
        for entry in range(0, span, lanes):
            with frame.scope({lane: k.lane_numbers(lanes) + entry}):
                signs = functools.reduce(operator.or_, map(frame.index, margins))
                source = frame.buffer(self.buffer, self.dtype)
                (table + entry).set_pointers(source, frame.index(offset).broadcast(lanes), signs >= 0, zeros)

    def finish(
        self, frame: Frame, tile: Tile, sums: Pointer, stride: int, columns: tuple[Value, Value], lanes: int
    ) -> None:
        """The epilogue. `sums` has a line for each output, from the first column, which `lanes` divides."""
        evaluator = Evaluator(frame)
        with self._each_output(frame, tile, evaluator) as output:
            line = sums + (output * stride - columns[0])
            for block in evaluator.vector_blocks(
                self.column, lanes, columns[0] // lanes, (columns[1] + (lanes - 1)) // lanes
            ):
                frame.known[self.product] = (line + block * lanes).load(lanes)
                evaluator.store(*self.stores)

    @contextmanager
    def _each_output(self, frame: Frame, tile: Tile, evaluator: Evaluator) -> Iterator[Value]:
        k, output = frame.k, frame.k.index(0)
        with ExitStack() as loops:
            loops.enter_context(frame.scope({self.batch: tile.batch}))
            for axis, place, first in zip(self.axes, self.places, tile.corner):
                step = loops.enter_context(k.loop(axis.outputs))
                position, output = first + step * axis.dilation, output * axis.outputs + step
                loops.enter_context(k.when(position < frame.index(extent_of(place))))
                loops.enter_context(frame.scope({place: position}))
                evaluator.hoist_stores(self.stores)
            yield output
