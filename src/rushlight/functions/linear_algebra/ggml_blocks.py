"""GGML's layouts of quantised blocks, for those that a `BlockMatrix` can hold exactly.

A layout takes blocks as uint16 of shape (..., bytes / 2), since every field starts at an even byte. Codes
stay four to a word throughout, so one shift and one mask serve four weights.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rushlight import primitives
from rushlight.core.devices import CPU
from rushlight.core.dtypes import Array, float16, float32, int32
from rushlight.functions.linear_algebra.blocks import pack_blocks
from rushlight.functions.shaping.joining import cat
from rushlight.primitives.blocks import EACH_BYTE, PANEL_ROWS, BlockFormat
from rushlight.tensors import acceleration
from rushlight.tensors.dispatch import apply
from rushlight.tensors.promotion import cast
from rushlight.tensors.tensor import Tensor, literal, wrap

#: Fewer elements than this are repacked by NumPy sooner than a program is loaded.
_LARGE = 1 << 15
#: What the 16 codes of IQ4_NL and IQ4_XS stand for.
_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


class Parts(NamedTuple):
    """The arguments of `pack_blocks`, with the blocks on the leading axes."""

    quads: Tensor
    scales: Tensor
    offsets: Tensor | None = None
    multipliers: Tensor | None = None
    offset_multipliers: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Layout:
    """How one of GGML's types stores a block."""

    weights: int
    size: int  # In bytes.
    format: BlockFormat
    split: Callable[[Tensor], Parts]

    def values(self, blocks: Tensor) -> Tensor:
        """Return the float32 weights of each block."""
        parts = self.split(blocks)
        levels = cast(_grouped(_fields(parts.quads, 8), self.format.group) - self.format.zero, float32)
        values = _by_group(parts.scales, parts.multipliers) * levels
        if parts.offsets is not None:
            values = values + _by_group(parts.offsets, parts.offset_multipliers)
        return values.flatten(-2)


def _by_group(floats: Tensor, multipliers: Tensor | None) -> Tensor:
    wide = cast(floats, float32)
    return (wide if multipliers is None else wide * multipliers).unsqueeze(-1)


def _grouped(x: Tensor, size: int) -> Tensor:
    return x.reshape((*x.shape[:-1], x.shape[-1] // size, size))


def _joined(fields: Tensor, bits: int) -> Tensor:
    parts = _grouped(fields, 32 // bits).unbind(-1)
    return functools.reduce(Tensor.__or__, (part << bits * place for place, part in enumerate(parts)))


def _words(b: Tensor, start: int, stop: int) -> Tensor:
    """Return a range of each block's bytes as int32."""
    return _joined(cast(b[..., start // 2 : stop // 2], int32), 16)


def _half(b: Tensor, start: int) -> Tensor:
    return apply(primitives.bitcast, b[..., start // 2 : start // 2 + 1], dtype=float16)


def _shifted(runs: Tensor, step: int, stop: int) -> Tensor:
    """Return each run shifted down by each multiple of a step. A broadcast would lose its order in memory."""
    return cat([runs >> shift for shift in range(0, stop, step)], -1).flatten(-2)


def _fields(words: Tensor, bits: int) -> Tensor:
    """Cut each word into numbers, the lowest first."""
    return _shifted(words.unsqueeze(-1), bits, 32) & (1 << bits) - 1


def _quads(b: Tensor, start: int, stop: int, bits: int, run: int) -> Tensor:
    """Return the fields of some bytes, four to a word. Each `run` of bytes gives its lowest fields first."""
    return _shifted(_grouped(_words(b, start, stop), run // 4), bits, 8) & ((1 << bits) - 1) * EACH_BYTE


def _unsigned(words: Tensor) -> Tensor:
    """Add 128 to each signed byte."""
    return words ^ ~0x7F7F7F7F


def _five_bits(b: Tensor, start: int) -> Tensor:
    # Four copies of a nibble, seven bits apart, have each of its bits at the foot of a byte.
    fifth = _fields(_words(b, start, start + 4), 4) * 0x00204081 & EACH_BYTE
    return _quads(b, start + 4, start + 20, 4, 16) | fifth << 4


def _q2_k(b: Tensor) -> Parts:
    groups = _fields(_words(b, 0, 16), 8)
    return Parts(_quads(b, 16, 80, 2, 32), _half(b, 80), -_half(b, 82), groups & 15, groups >> 4)


def _q3_k(b: Tensor) -> Parts:
    quads = _quads(b, 32, 96, 2, 32) | _quads(b, 0, 32, 1, 32) << 2
    groups = _quads(b, 96, 104, 4, 8) | _quads(b, 104, 108, 2, 4) << 4
    return Parts(quads, _half(b, 108), multipliers=_fields(groups, 8) - 32)


def _with_six_bit_groups(b: Tensor, quads: Tensor) -> Parts:
    """Eight scales and eight minima share 12 bytes. The last four of each use the others' spare top bits."""
    scales, minima = (
        _fields(cat([first & 0x3F3F3F3F, low & 0x0F0F0F0F | first >> 2 & 0x30303030], -1), 8)
        for first, low in ((_words(b, 4, 8), _words(b, 12, 16)), (_words(b, 8, 12), _words(b, 12, 16) >> 4))
    )
    return Parts(quads, _half(b, 0), -_half(b, 2), scales, minima)


def _q4_k(b: Tensor) -> Parts:
    return _with_six_bit_groups(b, _quads(b, 16, 144, 4, 32))


def _q5_k(b: Tensor) -> Parts:
    return _with_six_bit_groups(b, _quads(b, 48, 176, 4, 32) | _quads(b, 16, 48, 1, 32) << 4)


def _q6_k(b: Tensor) -> Parts:
    quads = _quads(b, 0, 128, 4, 64) | _quads(b, 128, 192, 2, 32) << 4
    return Parts(quads, _half(b, 208), multipliers=_fields(_unsigned(_words(b, 192, 208)), 8) - 128)


def _nonlinear(quads: Tensor) -> Tensor:
    """Replace 4-bit codes with what they stand for, as 8-bit codes."""
    table = literal(np.array(_NONLINEAR, np.int32) + 128, quads.device)
    return _joined(apply(primitives.gather, table, _fields(quads, 8), axis=0, wrap=False), 8)


def _iq4_xs(b: Tensor) -> Parts:
    groups = _fields(_words(b, 4, 8), 4) | _fields(_words(b, 0, 4), 2)[..., 8:] << 4
    return Parts(_nonlinear(_quads(b, 8, 136, 4, 16)), _half(b, 0), multipliers=groups - 32)


_EIGHT_BITS = BlockFormat(8, 32, zero=128)

#: By GGML's names.
LAYOUTS = {
    "Q4_0": Layout(32, 18, BlockFormat(4, 32, zero=8), lambda b: Parts(_quads(b, 2, 18, 4, 16), _half(b, 0))),
    "Q4_1": Layout(
        32,
        20,
        BlockFormat(4, 32, has_offsets=True),
        lambda b: Parts(_quads(b, 4, 20, 4, 16), _half(b, 0), _half(b, 2)),
    ),
    "Q5_0": Layout(32, 22, BlockFormat(5, 32, zero=16), lambda b: Parts(_five_bits(b, 2), _half(b, 0))),
    "Q5_1": Layout(
        32,
        24,
        BlockFormat(5, 32, has_offsets=True),
        lambda b: Parts(_five_bits(b, 4), _half(b, 0), _half(b, 2)),
    ),
    "Q8_0": Layout(32, 34, _EIGHT_BITS, lambda b: Parts(_unsigned(_words(b, 2, 34)), _half(b, 0))),
    "Q2_K": Layout(256, 84, BlockFormat(2, 16, has_offsets=True, multiplier_bits=4), _q2_k),
    "Q3_K": Layout(256, 110, BlockFormat(3, 16, zero=4, multiplier_bits=8), _q3_k),
    "Q4_K": Layout(256, 144, BlockFormat(4, 32, has_offsets=True, multiplier_bits=8), _q4_k),
    "Q5_K": Layout(256, 176, BlockFormat(5, 32, has_offsets=True, multiplier_bits=8), _q5_k),
    "Q6_K": Layout(256, 210, BlockFormat(6, 16, zero=32, multiplier_bits=8), _q6_k),
    "IQ4_NL": Layout(32, 18, _EIGHT_BITS, lambda b: Parts(_nonlinear(_quads(b, 2, 18, 4, 16)), _half(b, 0))),
    "IQ4_XS": Layout(256, 136, BlockFormat(8, 32, zero=128, multiplier_bits=8), _iq4_xs),
}


def repack(panels: Array, rows: Array, layout: Layout) -> None:
    """Fill the words of some whole panels from the stored bytes of their rows, a matrix of uint8."""
    count, format = len(panels), layout.format
    spans, span_size = panels.shape[1] // format.span_words, format.span // layout.weights * layout.size
    if rows.shape != (whole := (count * PANEL_ROWS, spans * span_size)):
        rows = np.pad(rows, [(0, size - given) for size, given in zip(whole, rows.shape)])
    stored = rows.view(np.uint16).reshape(count, PANEL_ROWS, -1)
    turned = acceleration.run(_turned, [wrap(stored, CPU)], {}, _LARGE).reshape(
        (count * spans, -1, PANEL_ROWS)
    )
    words = wrap(panels.reshape(count * spans, format.span_words, PANEL_ROWS), CPU)
    acceleration.run(_repack_spans, [words, turned], {"layout": layout}, _LARGE)


def _turned(panels: Tensor) -> Tensor:
    """Lay each panel's rows side by side, so that all later work is on whole vectors."""
    return panels.reshape((panels.shape[0], PANEL_ROWS, panels.shape[2])).transpose(1, 2).contiguous()


def _repack_spans(words: Tensor, spans: Tensor, *, layout: Layout) -> None:
    """Treat all the spans as one long panel, so that one program serves matrices of every shape."""
    count, format = spans.shape[0], layout.format
    blocks = spans.reshape((count * (format.span // layout.weights), layout.size // 2, PANEL_ROWS))
    quads, scales, *rest = layout.split(blocks.permute(2, 0, 1))
    others = [part if part is None else part.flatten(1) for part in rest]
    panel = pack_blocks(format, quads.flatten(1), scales.flatten(1), *others).words
    words.copy_(panel.reshape((count, format.span_words, PANEL_ROWS)))
