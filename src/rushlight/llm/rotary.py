"""Rotary position embeddings (RoPE), and the scalings that stretch them over longer contexts.

Feature `i` of a head's first half and feature `i` of its second half are a point in a plane, which turns by
`position * frequency[i]`. A query's product with a key then depends only on the distance between them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.core.errors import ModelError
from rushlight.llm.settings import Settings
from rushlight.tensors.tensor import Tensor

#: The settings that each scaling reads, beside those that all do.
_SCALINGS = {
    "default": "",
    "linear": "",
    "dynamic": "",
    "llama3": "low_freq_factor high_freq_factor",
    "longrope": "short_factor long_factor attention_factor",
    "yarn": "attention_factor beta_fast beta_slow mscale mscale_all_dim truncate finetuned",
}
_COMMON = "rope_type type rope_theta partial_rotary_factor factor original_max_position_embeddings"


@dataclass(frozen=True)
class Rotary:
    """How positions become angles."""

    frequencies: tuple[float, ...]
    #: The longest sequence that the scaling is meant for.
    context: int
    #: Multiplies queries and keys.
    magnitude: float = 1.0
    #: The frequencies of a sequence longer than this are the long ones, or else shrink as it grows.
    short_context: int = 0
    long_frequencies: tuple[float, ...] = ()
    dynamic_factor: float = 0.0

    def rotation(self, positions: Tensor, lengths: Tensor) -> Tensor:
        """Return [batch, length, 2, 2, frequencies]: the factors of each half, and of the half opposite.

        `lengths` broadcasts to `positions`, and says how long a sequence each token counts as part of.
        """

        def constant(values: object) -> Tensor:
            return functions.tensor(values, dtype=dtypes.float32, device=positions.device)

        frequencies, lengths = constant(self.frequencies), lengths[..., None]
        if self.long_frequencies:
            is_long = lengths > self.short_context
            frequencies = functions.where(is_long, constant(self.long_frequencies), frequencies)
        elif self.dynamic_factor:
            excess = (lengths - self.short_context).clamp(min=0).float() / self.short_context
            last = max(len(self.frequencies) - 1, 1)
            exponents = constant([-number / last for number in range(len(self.frequencies))])
            frequencies = frequencies * (1 + self.dynamic_factor * excess) ** exponents
        angles = positions[..., None].float() * frequencies
        cosines, sines = angles.cos() * self.magnitude, angles.sin() * self.magnitude
        return functions.stack([cosines, cosines, -sines, sines], dim=2).unflatten(2, (2, 2))


def rotate(x: Tensor, rotation: Tensor) -> Tensor:
    """Turn the heads of `x`, [batch, length, heads, width]. Features with no frequency stay as they are."""
    turned_width = 2 * rotation.shape[-1]
    halves = x[..., :turned_width].unflatten(-1, (2, -1))
    turned = (halves * rotation[:, :, :1] + halves.flip(-2) * rotation[:, :, 1:]).flatten(-2)
    return turned if turned_width == x.shape[-1] else functions.cat([turned, x[..., turned_width:]], dim=-1)


def read_rotary(settings: Settings, head_width: int, context: int) -> Rotary:
    """Return the rotary embedding that a `rope_parameters` table describes."""
    kind = settings.choice("rope_type" if "rope_type" in settings else "type", _SCALINGS, "default")
    settings.refuse_others([*_COMMON.split(), *_SCALINGS[kind].split(), "frequency_factors"])
    width = int(head_width * settings.number("partial_rotary_factor", 1.0))
    if width % 2 or not 0 < width <= head_width:
        raise ModelError(
            f"rotary embeddings need an even part of a head, but head_dim and partial_rotary_factor "
            f"give {width} features of {head_width}"
        )
    frequencies = settings.number("rope_theta") ** -(np.arange(0, width, 2) / width)
    if "frequency_factors" in settings:
        frequencies /= settings.numbers("frequency_factors", width // 2)
    plain, original = Rotary(_floats(frequencies), context), "original_max_position_embeddings"
    match kind:
        case "linear":
            return replace(plain, frequencies=_floats(frequencies / settings.number("factor")))
        case "dynamic":
            factor = settings.number("factor")
            longest = max(context, int(context * factor))
            return replace(plain, context=longest, short_context=context, dynamic_factor=factor)
        case "llama3":
            return _llama3(settings, frequencies, context, settings.size(original, context))
        case "longrope":
            return _longrope(settings, frequencies, context, settings.size(original, context, least=2))
        case "yarn":
            return _yarn(settings, frequencies, context, settings.size(original, context))
    return plain


def _floats(array: Array) -> tuple[float, ...]:
    return tuple(array.tolist())


def _blended(frequencies: Array, factor: float, share: Array) -> tuple[float, ...]:
    """Slow each frequency by `factor`, fully where its `share` reaches 1 and not at all where that is 0."""
    share = share.clip(0, 1)
    return _floats(frequencies * (1 - share) + frequencies / factor * share)


def _llama3(settings: Settings, frequencies: Array, context: int, original: int) -> Rotary:
    low, high = settings.number("low_freq_factor"), settings.number("high_freq_factor")
    if high < low:
        raise ModelError(f"high_freq_factor must be at least low_freq_factor, got {high} and {low}")
    turns = original * frequencies / (2 * math.pi)
    share = (high - turns) / max(high - low, 1e-9)
    return Rotary(_blended(frequencies, settings.number("factor"), share), context)


def _longrope(settings: Settings, frequencies: Array, context: int, original: int) -> Rotary:
    factor = max(settings.number("factor", context / original), 1)
    magnitude = settings.number("attention_factor", math.sqrt(1 + math.log(factor) / math.log(original)))
    short, long = (
        _floats(frequencies / settings.numbers(key, len(frequencies)))
        for key in ("short_factor", "long_factor")
    )
    return Rotary(short, context, magnitude, short_context=original, long_frequencies=long)


def _yarn(settings: Settings, frequencies: Array, context: int, original: int) -> Rotary:
    factor, count = settings.number("factor", context / original), len(frequencies)
    if (theta := settings.number("rope_theta")) <= 1:
        raise ModelError(f"yarn needs a rope_theta above 1, got {theta}")

    def magnitude_for(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    def feature_with(turns: float) -> float:
        """Return which frequency makes this many turns over the original context."""
        return count * math.log(original / (2 * math.pi * turns), theta)

    above, below = settings.number_or_zero("mscale"), settings.number_or_zero("mscale_all_dim")
    magnitude = magnitude_for(above) / magnitude_for(below) if above and below else magnitude_for(1)
    low = feature_with(settings.number_or_zero("beta_fast") or 32)
    high = feature_with(settings.number_or_zero("beta_slow") or 1)
    if settings.flag("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, 2 * count - 1)
    share = (np.arange(count) - low) / (high - low or 0.001)
    return Rotary(
        _blended(frequencies, factor, share),
        max(context, int(original * factor)),
        settings.number("attention_factor", magnitude),
    )
