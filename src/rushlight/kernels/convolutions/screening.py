"""Deciding, tile by tile, whether Winograd's method would be as accurate as a direct sum.

A direct sum's error is relative to `sum(|x| * |w|)` over the output's own window. Winograd's is relative to
the L2 norm of the whole tile, with each channel scaled by the size of its weights. So a tile is transformed
only if, for each of its outputs, the first is sure to be not far below the second:

1. The window holds a fair share of the tile's energy and mass. That rules out markers and runs of zeros.
2. The window's mass is spread over more inputs than any filter has small weights. Write `z` for the scaled
   inputs, and `r` for a filter's scaled weights. By Cauchy and Schwarz, for any `small`,
   `sum(z * r) >= small * (L1(z) - L2(z) * L2(max(1 - r / small, 0)))`, so the sum cannot vanish.
3. Only inputs whose products get rounded count towards that mass. So sums of small integers stay exact.
4. The energy is in a range where nothing overflows or underflows. That rules out NaN and infinity too.
5. Where neighbouring outputs are compared, the window cannot equal a neighbour's. So ties stay ties.

`filter_profile` measures the weights once, and `Screen` tests the inputs against that. In a training step,
`changing_filters.py` measures them at each call.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rushlight.core.dtypes import Array, float32, int32, int64
from rushlight.kernels.convolutions.tiles import Tile, Tiles
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import POINTER, Module, Pointer, Value

_Number = TypeVar("_Number")

# In an even image, a window has a quarter of its tile's energy, and a ninth in a corner.
LEAST_SHARE = 1 / 16
# Where a filter's weights nearly all have one sign, the channels' errors add up and do not average out.
ONE_SIGN = 0.9
LEAST_SHARE_OF_ONE_SIGN = 1 / 6
# Beside its filter's typical weight. Trained filters have about one in a hundred that are smaller.
_SMALL_WEIGHT = 1 / 256
# A tap or a channel that some filter weighs less than this counts for that much less.
_WEAK_TAP = 1 / 4
_WEAK_CHANNEL = 1 / 10
_MANY_CHANNELS = 1 / 4
# The least L1 / L2 of a window: that of nine equal inputs, which hardly meet only small weights by chance.
LEAST_SPREAD = 3.0
# The least L1 of a window beside the L2 of its tile, and the same once times a filter's bulk. Trained
# networks on real inputs pass both in about 99 tiles of 100.
LEAST_MASS = 1.8
LEAST_WEIGHED_MASS = 0.6
# These keep every intermediate number that matters between 2^-120 and 2^120.
_CHANNEL_SCALES_FROM = 2.0**-30
FILTER_SCALES = 2.0**-90, 2.0**40
ENERGIES = 2.0**-100, 2.0**100
LEAST_SUM = 2.0**-110
# Positions that are measured together, so that their sums overlap in time.
_POSITIONS = 4
# The screen is the first to read the inputs, so it fetches those of about the next task.
_POSITIONS_AHEAD = 72
# A profile's header has this many slots, which keeps its vectors aligned.
_HEADER = 16


class Limits(NamedTuple, Generic[_Number]):
    """What the filters ask of each window. These begin a profile."""

    energy: _Number
    #: Beside the tile's energy.
    share: _Number
    #: The square of the mass, beside the window's energy and beside the tile's.
    spread: _Number
    mass: _Number
    #: The greatest power of two that divides all of some filter, once its peak is between 2^23 and 2^24.
    unit: _Number


@dataclass(frozen=True)
class Screen:
    """The test for one shape of tile. Positions and outputs are numbered in row-major order."""

    window: tuple[int, ...]
    outputs: tuple[int, ...]
    #: The inputs of a tile along each axis.
    spans: tuple[int, ...]
    channels: int
    lanes: int

    @property
    def _output_lanes(self) -> int:
        return max(1 << (math.prod(self.outputs) - 1).bit_length(), 4)

    @property
    def _padded_channels(self) -> int:
        return -(-self.channels // self.lanes) * self.lanes

    @property
    def profile_size(self) -> int:
        """The header, two weights for each position in each output's window, and two for each channel."""
        return _HEADER + 2 * (math.prod(self.spans) * self._output_lanes + self._padded_channels)

    def arrange(self, limits: Limits[float], taps: Array, channels: Sequence[Array]) -> Array:
        """Lay a profile out for `passes`."""
        windows = np.zeros((*self.spans, self._output_lanes), np.float32)
        for number, corner in enumerate(np.ndindex(*self.outputs)):
            inside = tuple(slice(first, first + size) for first, size in zip(corner, self.window))
            windows[..., number][inside] = taps.reshape(self.window)
        # The last vector overlaps the one before, whose channels must not count twice.
        whole, padding = self.channels // self.lanes * self.lanes, self._padded_channels - self.channels
        start = np.pad(np.array(limits, np.float32), (0, _HEADER - len(limits)))
        vectors = (np.insert(scales, whole, np.zeros(padding)) for scales in channels)
        return np.concatenate([start, windows, windows**2, *vectors], axis=None, dtype=np.float32)

    def even_weights(self) -> Array:
        """Return what follows the limits in a profile where all taps and channels count alike."""
        profile = self.arrange(Limits(0, 0, 0, 0, 0), np.ones(self.window), [np.ones(self.channels)] * 2)
        return profile[len(Limits._fields) :]

    def passes(
        self, frame: Frame, tiles: Tiles, tile: Tile, table: Pointer, profile: Pointer, tie_reach: int
    ) -> Value:
        """Return whether the tile may be transformed. `table` has the address of each of its positions.

        Equal windows that are at most `tie_reach` apart, along each axis, must give equal results.
        """
        k, positions, lanes = frame.k, math.prod(self.spans), self._output_lanes
        windows = profile + _HEADER
        measures = frame.scratch(float32, 2 * (positions + _POSITIONS))
        least = Limits(*(profile[slot] for slot in range(len(Limits._fields))))
        # If none of these bits of an input is set, its products with some filter are exact.
        rounded_bits = (2.0**23 / least.unit).saturate_to(int32).to(int64) - 1
        scales = windows + 2 * positions * lanes
        k.call(
            _define_measure(k.module, self.channels, self.lanes),
            table,
            measures,
            scales,
            positions,
            rounded_bits,
        )
        mass, energy = (k.variable(k.constant(0, float32, lanes)) for _ in range(2))
        total = k.variable(k.constant(0, float32))
        with k.loop(positions) as position:
            here, weights = measures + position * 2, windows + position * lanes
            mass.value = k.multiply_add(weights.load(lanes), here[0], mass.value)
            energy.value = k.multiply_add((weights + positions * lanes).load(lanes), here[1], energy.value)
            total.value += here[1]
        is_fair = energy.value >= k.maximum(total.value * least.share, least.energy)
        is_spread = mass.value * mass.value >= k.maximum(
            energy.value * least.spread, total.value * least.mass
        )
        suspects = [~(is_fair & is_spread), *self._possible_ties(measures, tie_reach)]
        fails = k.variable(functools.reduce(operator.or_, suspects) & k.first_lanes(tiles.outputs, lanes))
        with k.when(fails.value.any()), frame.scope():
            fails.value &= tiles.outputs_inside(frame, tile, lanes)
        return ~fails.value.any() & (total.value < ENERGIES[1])

    def _possible_ties(self, measures: Pointer, reach: int) -> Iterator[Value]:
        """Yield, for each distance and direction, which outputs' windows could equal a window that lies so.

        Equal windows that overlap repeat themselves at their offset, and equal positions have equal energies.
        """
        if not reach:
            return
        numbers = np.arange(math.prod(self.spans)).reshape(self.spans)
        by_tap = np.lib.stride_tricks.sliding_window_view(numbers, self.outputs)
        measured = measures.load(2 * numbers.size)
        energies = {
            tap: measured.shuffle(np.resize(2 * by_tap[tap] + 1, self._output_lanes).tolist())
            for tap in np.ndindex(*self.window)
        }
        repeats: dict[tuple[int, ...], list[Value]] = {}
        for first, second in itertools.combinations(energies, 2):
            offset = tuple(map(operator.sub, second, first))
            if max(map(abs, offset)) <= reach:
                repeats.setdefault(offset, []).append(energies[first].equals(energies[second]))
        yield from (functools.reduce(operator.and_, pairs) for pairs in repeats.values())


def _define_measure(module: Module, channels: int, lanes: int) -> str:
    """Define the function that stores each position's mass (its L1 norm) and energy (its sum of squares)."""
    name = f"measure_inputs_{channels}"
    if name in module.definitions:
        return name
    with module.function(name, [POINTER] * 3 + [int64] * 2) as (k, arguments):
        table, measures, scales, positions, rounded_bits = arguments
        for_mass, low_bits = scales.to(float32), rounded_bits.to(int32).broadcast(lanes)
        for_energy = for_mass + ((channels + (lanes - 1)) & -lanes)
        with k.loop(positions, step=_POSITIONS) as first:
            rows = [
                table.pointer_at(k.minimum(first + row, positions - 1), float32) for row in range(_POSITIONS)
            ]
            sums = [[k.variable(k.constant(0, float32, lanes)) for _ in range(2)] for _ in rows]
            with k.loop(channels, step=lanes) as step:
                mass_scale, energy_scale = ((part + step).load(lanes) for part in (for_mass, for_energy))
                channel = k.minimum(step, channels - lanes) if channels % lanes else step
                for row, (mass, energy) in zip(rows, sums):
                    x = (row + channel).load(lanes)
                    (row + channel + channels * _POSITIONS_AHEAD).prefetch(level=2)
                    is_exact = (x.bits_as(int32) & low_bits).equals(0)
                    mass.value = k.multiply_add(k.select(is_exact, 0.0, abs(x)), mass_scale, mass.value)
                    scaled = x * energy_scale
                    energy.value = k.multiply_add(scaled, scaled, energy.value)
            (measures.to(float32) + first * 2).store(_lane_sums([x.value for pair in sums for x in pair]))
    return name


def _lane_sums(vectors: list[Value]) -> Value:
    """Return a vector with the sum of each one's lanes. It takes 8 vectors of 4, 8 or 16 lanes."""
    count, lanes, bit = len(vectors), vectors[0].lanes, 1
    while bit < min(count, lanes):
        # Join pairs: a lane takes from the second if it has this bit, and adds the lane that differs in it.
        own = [lane + lanes * bool(lane & bit) for lane in range(lanes)]
        other = [lane ^ bit for lane in own]
        vectors = [a.shuffle(own, b) + a.shuffle(other, b) for a, b in zip(vectors[::2], vectors[1::2])]
        bit *= 2
    if lanes > count:
        return operator.add(*vectors[0].halves())
    return vectors[0] if lanes == count else vectors[0].shuffle(list(range(count)), vectors[1])


def filter_profile(weight: Array, *, screen: Screen) -> Array:
    """Measure the filters (filters, channels, *window), for `Screen.passes`."""
    sizes = np.abs(weight, order="C").reshape(*weight.shape[:2], -1)
    peaks = sizes.max((1, 2))
    has_one_sign = abs(weight.sum(tuple(range(1, weight.ndim)))) > ONE_SIGN * sizes.sum((1, 2))
    if not peaks.all():  # A filter of zeros gives exact zeros by either method.
        sizes, peaks = sizes[peaks != 0], peaks[peaks != 0]
    if not peaks.size or not FILTER_SCALES[0] <= peaks.min() <= peaks.max() <= FILTER_SCALES[1]:
        return np.full(screen.profile_size, np.nan, np.float32)  # No tile passes.
    sizes *= np.ldexp(np.float32(1), 24 - np.frexp(peaks)[1])[:, None, None]
    unit = _greatest_unit(sizes)

    # Take a scale for each channel and for each filter out of the weights, which leaves them near 1.
    squares = np.einsum("fct,fct->fc", sizes, sizes) / sizes.shape[2]
    channel_scales = np.sqrt((squares / squares.mean(1, keepdims=True)).mean(0)).clip(_CHANNEL_SCALES_FROM)
    squares /= channel_scales**2
    filter_squares = squares.mean(1, keepdims=True)
    channels = _channel_weights(np.sqrt(squares / filter_squares))
    sizes /= (channel_scales * np.sqrt(filter_squares))[..., None]
    taps = (np.sqrt(np.einsum("fct,fct->ft", sizes, sizes).min(0) / sizes.shape[1]) / _WEAK_TAP).clip(max=1)

    # A filter whose bulk lies far under its few large weights needs more inputs to make up for that.
    bulk = sizes.clip(max=1).mean((1, 2)).min()
    floors = np.outer(channels, taps) * _SMALL_WEIGHT
    shortfalls = np.subtract(floors, sizes, out=sizes).clip(0, out=sizes)
    deficit = np.sqrt(np.einsum("fct,fct,t->f", shortfalls, shortfalls, taps.clip(2.0**-40) ** -2).max())
    limits = Limits(
        energy=max((LEAST_SUM / float(peaks.min())) ** 2, ENERGIES[0]),
        share=LEAST_SHARE_OF_ONE_SIGN if has_one_sign.any() else LEAST_SHARE,
        spread=max(deficit / _SMALL_WEIGHT + 0.5, LEAST_SPREAD) ** 2,
        mass=max(LEAST_MASS, LEAST_WEIGHED_MASS / bulk) ** 2,
        unit=unit,
    )
    return screen.arrange(limits, taps, [channels * channel_scales, channel_scales])


def _channel_weights(sizes: Array) -> Array:
    """Return how much each channel's mass counts, from its size in each filter.

    Among many short filters, some weigh any channel little by chance. That lowers it only if the weights
    are all but zero, or if the same filter neglects many channels.
    """
    neglects_many = (sizes < _WEAK_CHANNEL).mean(1, keepdims=True) > _MANY_CHANNELS
    return (sizes / _WEAK_CHANNEL).min(0, where=neglects_many | (sizes < _SMALL_WEIGHT), initial=1)


def _greatest_unit(sizes: Array) -> int:
    """Return the greatest power of two that divides all of some filter, or 1."""
    whole = sizes.astype(np.int32)
    used = np.bitwise_or.reduce(whole, (1, 2))[(whole == sizes).all((1, 2))]
    return int((used & -used).max(initial=1))
