"""Measure filters that change at each call, for the screen of Winograd's kernel.

This finds the limits of `filter_profile` in three sweeps, but gives no tap or channel a weight of its own. To
make up for that it counts more weights as small, so a window needs more inputs to pass.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from rushlight.core.dtypes import float32, int32
from rushlight.kernels.convolutions import screening
from rushlight.kernels.convolutions.screening import Limits
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Kernel, Pointer, Value

# Beside its filter's typical weight.
_SMALL_WEIGHT = 1 / 32
# Fractions with a finer unit than this are not taken for exact. Most filters in bfloat16 have some unit.
_LEAST_UNIT = 2.0**16
_EXPONENT_BITS = 0x7F800000


@dataclass(frozen=True)
class FilterLimitsNest:
    """From (panels, depth, width), store what each filter asks of a window: (limits, panels * width)."""

    panels: int
    depth: int
    width: int
    weight_buffer: int
    limit_buffer: int

    def task_count(self, frame: Frame) -> Value:
        return frame.index(self.panels)

    def emit_task(self, frame: Frame, task: Value) -> None:
        def write(k: Kernel, panel: Pointer, depth: Value, limits: Pointer, stride: Value) -> None:
            for slot, limit in enumerate(_limits(k, panel, depth, self.width)):
                (limits + slot * stride).store(limit)

        panel = frame.buffer(self.weight_buffer, float32) + task * (self.depth * self.width)
        limits = frame.buffer(self.limit_buffer, float32) + task * self.width
        frame.k.call_shared(
            f"measure_filters_{self.width}", write, panel, self.depth, limits, self.panels * self.width
        )


def _limits(k: Kernel, panel: Pointer, depth: Value, width: int) -> list[Value]:
    """Return the `Limits` of a panel's filters, with a lane for each."""
    zero, count = k.constant(0, float32, width), depth.to(float32)
    peak_bits, used_bits = (k.variable(k.constant(0, int32, width)) for _ in range(2))
    with k.loop(depth) as row:  # As integers, magnitudes keep their order, and NaN is the greatest.
        peak_bits.value = k.maximum(abs((panel + row * width).load(width)).bits_as(int32), peak_bits.value)
    peak = peak_bits.value.bits_as(float32)
    scale = 2.0**23 / (peak_bits.value & _EXPONENT_BITS).bits_as(float32)
    total, mass, energy, bulk, shortfall = (k.variable(zero) for _ in range(5))
    with k.loop(depth) as row:
        weight = (panel + row * width).load(width) * scale
        total.value += weight
        mass.value += abs(weight)
        energy.value = k.multiply_add(weight, weight, energy.value)
        used_bits.value |= k.minimum(abs(weight), 2.0**24).to(int32)
    unit = (used_bits.value & -used_bits.value).to(float32)
    unit = k.select(unit >= k.minimum(scale, _LEAST_UNIT), unit, 1.0)
    scale /= k.intrinsic("sqrt", energy.value / count)
    with k.loop(depth) as row:
        size = abs((panel + row * width).load(width)) * scale
        bulk.value += k.minimum(size, 1.0)
        missing = k.minimum(size * (1 / _SMALL_WEIGHT) - 1.0, 0.0)
        shortfall.value = k.multiply_add(missing, missing, shortfall.value)

    def squared(x: Value, least: float) -> Value:
        return k.maximum(x * x, least**2)

    is_in_range = (peak >= screening.FILTER_SCALES[0]) & (peak <= screening.FILTER_SCALES[1])
    has_one_sign = abs(total.value) > mass.value * screening.ONE_SIGN
    least_energy = squared(screening.LEAST_SUM / peak, math.sqrt(screening.ENERGIES[0]))
    limits = Limits(
        energy=k.select(is_in_range, least_energy, math.inf),
        share=k.select(has_one_sign, zero + screening.LEAST_SHARE_OF_ONE_SIGN, screening.LEAST_SHARE),
        spread=squared(k.intrinsic("sqrt", shortfall.value) + 0.5, screening.LEAST_SPREAD),
        mass=squared(count * screening.LEAST_WEIGHED_MASS / bulk.value, screening.LEAST_MASS),
        unit=unit,
    )
    # A filter of zeros gives exact zeros by either method, so it asks for nothing.
    return [k.select(peak.equals(0), zero, limit) for limit in limits]
