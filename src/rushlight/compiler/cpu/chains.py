"""Finding runs of launches that can go band by band as one, in the cache.

Two launches link if the first stores one tensor, row after row, and only the second reads it: the same rows
as its own, or for a depthwise convolution the lines around them. This is read off the kernels' index
expressions. Every element is still computed by the same code, so a chain changes no bits.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from rushlight import primitives
from rushlight.compiler.building import expected, typical
from rushlight.compiler.fusion import Group
from rushlight.compiler.indexing import flatten
from rushlight.compiler.lowering import Launch
from rushlight.core.expressions import (
    Index,
    Symbol,
    ceil_divide,
    is_nonnegative,
    maximum,
    minimum,
    product,
    split_linear,
    symbols_of,
)
from rushlight.core.graph import Node
from rushlight.kernels.chains import PASSED_IN, PASSED_ON, Banded, ChainNest, Link, Reach, Segment
from rushlight.kernels.convolutions.depthwise import DepthwiseNest
from rushlight.kernels.convolutions.tiles import Tiles
from rushlight.kernels.loops.elementwise import LoopNest
from rushlight.kernels.loops.rows import RowNest
from rushlight.kernels.products.nest import ProductNest
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Load, Store, extent_of, walk

# An image or a sequence of unknown size counts as this long on each axis.
_LARGE_SIDE = 512
# Each further one widens the overlap between tasks.
_MOST_DEPTHWISE = 2
# These bound a kernel's code.
_MOST_LINKS = 6
# Without an image, a line is this many rows: whole tiles of every product.
_PLAIN_LINE = 24


def chain_launches(
    launches: Sequence[Launch], homes: Mapping[Node, Node], results: Collection[Node], target: Target
) -> list[Launch]:
    """`homes` has, for each node that is stored in another's memory, that other node."""
    uses = Counter(node for launch in launches for node in launch.buffers)
    kept = {*results, *homes, *homes.values()}
    runs: list[list[Launch]] = []
    for launch in launches:
        passed = runs[-1][-1].group.outputs if runs else []
        is_private = len(passed) == 1 and uses[passed[0]] == 2 and passed[0] not in kept
        if (
            is_private
            and _example_bytes(passed[0]) >= target.second_cache_bytes
            and not any(node in homes for node in launch.group.outputs)
            and _links(runs[-1], launch)
        ):
            runs[-1].append(launch)
        else:
            runs.append([launch])
    return [_chained(part, target) if part[1:] else part[0] for run in runs for part in _cut(run, target)]


def _example_bytes(node: Node) -> int:
    """Return the size of one example. The first symbolic size is taken for the batch, which may be 1."""
    symbolic = [size for size in node.shape if not isinstance(size, int)]
    count = product([*symbolic[1:], *(size for size in node.shape if isinstance(size, int))])
    return expected(count, dict.fromkeys(symbols_of(count), _LARGE_SIDE)) * node.dtype.itemsize


def _cut(run: list[Launch], target: Target) -> Iterator[list[Launch]]:
    """Cut a run at its smallest tensors, until each part's weights stay in the cache from band to band."""
    weights = sum(typical(node.count) * node.dtype.itemsize for node in set(_weights(run)))
    depthwise = sum(isinstance(launch.nest, DepthwiseNest) for launch in run)
    has_products = any(isinstance(launch.nest, ProductNest | DepthwiseNest) for launch in run)
    fits = weights <= target.second_cache_bytes * 3 // 4 and depthwise <= _MOST_DEPTHWISE
    if len(run) == 1 or (has_products and fits and len(run) <= _MOST_LINKS):
        yield run
        return
    place = min(range(1, len(run)), key=lambda place: _example_bytes(run[place - 1].group.outputs[0]))
    yield from (*_cut(run[:place], target), *_cut(run[place:], target))


def _weights(run: Sequence[Launch]) -> Iterator[Node]:
    for launch in run:
        if isinstance(launch.nest, ProductNest):
            yield launch.buffers[launch.nest.right_buffer]


@dataclass(frozen=True)
class _Rows:
    """How a kernel that can run in bands numbers its rows."""

    count: Index
    #: The variables that pick a row, and its number in terms of them.
    variables: frozenset[Symbol]
    number: Index
    stores: tuple[Store, ...]

    def holds(self, offset: Index, tensor: Node) -> bool:
        """Return whether an offset lies in the row at hand, if the tensor has as many rows."""
        size = tensor.count // self.count
        rest = offset - self.number * size
        is_inside = is_nonnegative(rest) and is_nonnegative(size - 1 - rest)
        return size * self.count == tensor.count and is_inside and self.variables.isdisjoint(symbols_of(rest))


def _at(variable: Symbol) -> Index:
    return 0 if variable.extent == 1 else variable.expression


def _rows_of(launch: Launch) -> _Rows | None:
    nest = launch.nest
    if launch.checks or launch.group.anchor.primitive is primitives.scatter:
        return None
    if isinstance(nest, DepthwiseNest) and len(nest.tiles.axes) > 1:
        variables, stores = (nest.tiles.batch, *nest.tiles.places), nest.tiles.stores
    elif isinstance(nest, LoopNest | RowNest) or (isinstance(nest, ProductNest) and nest.can_run_in_bands):
        variables, stores = (nest.row,), nest.stores
    else:
        return None
    sizes = [extent_of(variable) for variable in variables]
    return _Rows(product(sizes), frozenset(variables), flatten([*map(_at, variables)], sizes), stores)


def _links(run: Sequence[Launch], launch: Launch) -> bool:
    """Return whether a launch can take the rows of a run's last tensor as they come."""
    tensor, stored, rows, nest = run[-1].group.outputs[0], _rows_of(run[-1]), _rows_of(launch), launch.nest
    if stored is None or rows is None or tensor not in launch.buffers or stored.count in (0, 1):
        return False
    if not stored.holds(stored.stores[0].offset, tensor):
        return False
    buffer = launch.buffers.index(tensor)
    terms = walk(store.value for store in rows.stores)
    offsets = [term.offset for term in terms if isinstance(term, Load) and term.buffer == buffer]
    if isinstance(nest, DepthwiseNest):
        if offsets or nest.weight_buffer == buffer or (image := _image_read(nest.tiles)) is None:
            return False
        images, *sides, channels = image.shape
        # The run's own lines must be the same.
        lines = [_lines_stored(x.nest.tiles) for x in run if isinstance(x.nest, DepthwiseNest)][-1:]
        is_whole = images * product(sides) == stored.count and stored.count * channels == tensor.count
        return is_whole and lines in ([], [(images, sides[0], product(sides[1:]))])
    if isinstance(nest, ProductNest):
        if nest.right_buffer == buffer:
            return False
        if nest.left_buffer == buffer:
            step = Symbol("step", nest.depth * nest.engine.group)
            offsets.append(nest.left_offset + nest.left_stride * step.expression)
    return rows.count == stored.count and all(rows.holds(offset, tensor) for offset in offsets)


@dataclass(frozen=True)
class _Image:
    """A dense input with its channels last, and the padding before each of its spatial axes."""

    shape: tuple[Index, ...]
    paddings: tuple[Index, ...]


def _image_read(tiles: Tiles) -> _Image | None:
    """Return the input that lies within the tiles' margins, if that is all of one buffer, in order."""
    paddings, sides = [], []
    for source in tiles.sources:
        first: Index = 0
        stop = extent_of(source)
        for slope, rest in filter(None, (split_linear(margin, source) for margin in tiles.margins)):
            first = maximum(first, -rest) if slope == 1 else first
            stop = minimum(stop, rest + 1) if slope == -1 else stop
        paddings.append(first)
        sides.append(stop - first)
    shape = (extent_of(tiles.batch), *sides, tiles.channels)
    inside = (0 if side == 1 else _at(x) - first for x, first, side in zip(tiles.sources, paddings, sides))
    is_dense = tiles.offset == flatten((_at(tiles.batch), *inside, 0), shape)
    return _Image(shape, tuple(paddings)) if is_dense and sides[0] != 1 else None


def _lines_stored(tiles: Tiles) -> tuple[Index, Index, Index]:
    """Return the images of the result, the lines of each, and the rows of each line."""
    lines, *others = map(extent_of, tiles.places)
    return extent_of(tiles.batch), lines, product(others)


def _chained(run: Sequence[Launch], target: Target) -> Launch:
    inner = [launch.group.outputs[0] for launch in run[:-1]]
    buffers = list(dict.fromkeys(node for launch in run for node in launch.buffers if node not in inner))
    links = []
    for launch, given, made in zip(run, [None, *inner], [*inner, None]):
        rows, passed = cast(_Rows, _rows_of(launch)), {given: PASSED_IN, made: PASSED_ON}
        numbers = tuple(passed.get(node) or buffers.index(node) for node in launch.buffers)
        row_bytes = made.count // rows.count * made.dtype.itemsize if made else 0
        links.append(Link(cast(Banded, launch.nest), numbers, row_bytes))
    images, segments = _segments(links, rows.count)
    members = [node for launch in run for node in launch.group.members]
    computed = [node for launch in run for node in (*launch.computed, *launch.group.members)]
    group = Group("chain", run[0].group.anchor, members, run[-1].group.outputs)
    return Launch(group, ChainNest(images, _with_bands(segments, target)), buffers, [], computed)


def _segments(links: Sequence[Link], rows: Index) -> tuple[Index, list[Segment]]:
    """Return the count of images, and the links cut before each depthwise one."""
    starts = [place for place, link in enumerate(links) if isinstance(link.nest, DepthwiseNest)]
    if not starts:
        return 1, [Segment(tuple(links), Reach(), rows, ceil_divide(rows, _PLAIN_LINE), _PLAIN_LINE)]
    segments: list[Segment] = []
    for start, stop in itertools.pairwise([*starts, len(links)]):
        tiles, reach = cast(DepthwiseNest, links[start].nest).tiles, Reach()
        images, lines, line_rows = _lines_stored(tiles)
        if start:
            image, axis = cast(_Image, _image_read(tiles)), tiles.axes[0]
            reach = Reach(axis.stride, (axis.window - 1) * axis.dilation + 1, image.paddings[0])
            if not segments:
                height, width = image.shape[1], product(image.shape[2:-1])
                segments.append(Segment(tuple(links[:start]), Reach(), height * width, height, width))
        segments.append(Segment(tuple(links[start:stop]), reach, lines * line_rows, lines, line_rows))
    return images, segments


def _with_bands(segments: Sequence[Segment], target: Target) -> tuple[Segment, ...]:
    """Give the last segment as many lines as keep the chain's tensors in half of the cache."""

    def bands(last: Index) -> list[Index]:
        lines = [last]
        for reader in reversed(segments[1:]):
            lines.insert(0, reader.reach.lines_read(lines[0]))
        return lines

    def held(last: int) -> Index:
        line_bytes = (x.line_rows * sum(link.row_bytes for link in x.links) for x in segments)
        return sum(lines * size for lines, size in zip(bands(last), line_bytes))

    lines = bands(maximum((target.second_cache_bytes // 2 - held(0)) // (held(1) - held(0)), 1))
    result = [replace(segments[0], band=lines[0])]
    for segment, band, ring in zip(segments[1:], lines[1:], lines):
        first, *others = segment.links
        nest = cast(DepthwiseNest, first.nest)
        reading = replace(first, nest=replace(nest, tiles=_in_ring(nest.tiles, ring)))
        result.append(replace(segment, links=(reading, *others), band=band))
    return tuple(result)


def _in_ring(tiles: Tiles, lines: Index) -> Tiles:
    """Return the same tiles, for an input of which only a ring of so many lines is in memory."""
    image = cast(_Image, _image_read(tiles))
    line = tiles.sources[0].expression - image.paddings[0]
    lines_passed = _at(tiles.batch) * image.shape[1] + line // lines * lines
    return replace(tiles, offset=tiles.offset - lines_passed * product(image.shape[2:]))
