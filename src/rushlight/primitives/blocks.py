"""Weights that are quantised in blocks, and their product with activations that are rounded to int8.

A row of weights is a run of spans, each a few 32-bit words: float scales and offsets, then any multipliers,
then the codes. Sixteen rows lie side by side as a panel, so one vector load takes the same word of several
rows. That layout suits every target, and kernels read it where it lies.

Codes go in chunks of 32, and four adjacent ones are a quad: a byte of a word each, as dot instructions want.
Narrower codes share those bytes. A word takes as many whole quads as fit, each of which is then a shift and a
mask away. Its last bits join those of the next words to make further quads.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rushlight.core.dtypes import DType, float16, float32, int16, int32
from rushlight.core.errors import ArgumentError, DTypeError, ShapeError
from rushlight.primitives.contractions import matmul
from rushlight.primitives.elementwise import (
    absolute,
    add,
    bitcast,
    bitwise_and,
    bitwise_or,
    cast,
    divide,
    maximum,
    multiply,
    rint,
    shift_left,
    shift_right,
    subtract,
)
from rushlight.primitives.fused import fused
from rushlight.primitives.primitive import Operand, TensorType, Value
from rushlight.primitives.reductions import reduce_max
from rushlight.primitives.selection import concatenate
from rushlight.primitives.views import permute, reshape, slice

PANEL_ROWS = 16
CHUNK = 32
#: The largest code of an activation. Leaving out -128 keeps the range symmetric.
ACTIVATION_LEVELS = 127
#: The least step between an activation's codes. Its reciprocal is finite.
LEAST_STEP = float(np.finfo(np.float32).tiny)

#: One in each byte of a word.
EACH_BYTE = 0x01010101
#: The first and third bytes of a word.
EVEN_BYTES = 0x00FF00FF

_BITS = (2, 3, 4, 5, 6, 8)
_GROUPS = (16, 32, 64, 128, 256)
_MULTIPLIED_SPAN = 256


class Piece(NamedTuple):
    """Some bits of each code in a quad."""

    word: int
    #: Their lowest bit in a byte of that word, and in the code.
    stored: int
    place: int
    width: int

    @property
    def mask(self) -> int:
        """Their bits in a quad, as an int32."""
        return int(np.uint32((((1 << self.width) - 1) << self.place) * EACH_BYTE).view(np.int32))


@functools.cache
def pieces_of_quads(bits: int) -> list[list[Piece]]:
    """Return where each of a chunk's eight quads is, among its `bits` words."""
    quads: list[list[Piece]] = []
    spare: list[Piece] = []
    for word in range(bits):
        quads += [[Piece(word, low, 0, bits)] for low in range(0, 9 - bits, bits)]
        low = 8 // bits * bits
        while low < 8:
            place = sum(piece.width for piece in spare)
            spare.append(Piece(word, low, place, min(8 - low, bits - place)))
            low += spare[-1].width
            if place + spare[-1].width == bits:
                quads, spare = [*quads, spare], []
    return quads


@dataclass(frozen=True)
class BlockFormat:
    """Unsigned codes that stand for `scale * (code - zero)`, or else for `scale * code + offset`."""

    bits: int
    #: How many weights of a row share a scale and an offset.
    group: int
    zero: int = 0
    #: The dtype of the scales and the offsets.
    scale: DType = float16
    has_offsets: bool = False
    #: If not 0, a group's scale and offset are small integers times those of 256 weights. The integers are
    #: unsigned if they have 4 bits, and signed if 8.
    multiplier_bits: int = 0

    def __post_init__(self) -> None:
        if (
            self.bits not in _BITS
            or self.group not in _GROUPS
            or self.scale not in (float16, float32)
            or self.multiplier_bits not in ((0, 4, 8) if self.group <= CHUNK else (0,))
            or self.zero not in range(1 if self.has_offsets else 1 << self.bits)
        ):
            raise ArgumentError(f"there is no format of blocks with {vars(self)}")

    def __repr__(self) -> str:
        kind = "offsets" if self.has_offsets else f"zero_{self.zero}"
        return f"{self.bits}_bit_by_{self.group}_{kind}_{self.scale.name}_{self.multiplier_bits}"

    @property
    def rounding_group(self) -> int:
        """How many activations share a scale."""
        return min(self.group, CHUNK)

    @property
    def kinds(self) -> int:
        """Count what a group has: a scale, and perhaps an offset. All a span's scales come first."""
        return 1 + self.has_offsets

    @property
    def span(self) -> int:
        """The fewest weights whose codes and scales fill whole words."""
        if self.multiplier_bits:
            return _MULTIPLIED_SPAN
        return max(CHUNK, self.group, self.group * 32 // (self.scale.bits * self.kinds))

    @property
    def scale_count(self) -> int:
        """The float scales of a span."""
        return 1 if self.multiplier_bits else self.span // self.group

    @property
    def first_multiplier_word(self) -> int:
        return -(-self.kinds * self.scale_count * self.scale.bits // 32)

    @property
    def first_code_word(self) -> int:
        return self.first_multiplier_word + self.kinds * self.span // self.group * self.multiplier_bits // 32

    @property
    def span_words(self) -> int:
        return self.first_code_word + self.span // CHUNK * self.bits


def _part(x: Value, start: int, count: int) -> Value:
    """Return a run of the last axis."""
    rank = len(x.shape)
    return slice(x, starts=(*[0] * (rank - 1), start), shape=(*x.shape[:-1], count), steps=(1,) * rank)


def _regrouped(x: Value, old_rank: int, *last: int) -> Value:
    """Reshape the last `old_rank` axes."""
    return reshape(x, shape=(*x.shape[:-old_rank], *last))


def _numbers(like: Value, numbers: list[int]) -> Value:
    return concatenate(*(reshape(like._scalar(number), shape=(1,)) for number in numbers), axis=0)


def _fields(words: Value, bits: int, *, is_signed: bool = False) -> Value:
    """Cut each word into fields, the lowest first."""
    count = words.shape[-1]
    shifts = _numbers(words, list(range(32 - bits, -1, -bits)))
    raised = shift_left(_regrouped(words, 1, count, 1), shifts)
    fields = _regrouped(shift_right(raised, words._scalar(32 - bits)), 2, count * 32 // bits)
    return fields if is_signed else bitwise_and(fields, words._scalar((1 << bits) - 1))


def _codes(spans: Value, format: BlockFormat) -> Value:
    count = format.span // CHUNK
    chunks = _regrouped(_part(spans, format.first_code_word, count * format.bits), 1, count, format.bits)

    def bits_of(piece: Piece) -> Value:
        moved = shift_left(
            shift_right(_part(chunks, piece.word, 1), spans._scalar(piece.stored)), spans._scalar(piece.place)
        )
        return bitwise_and(moved, spans._scalar(piece.mask))

    quads = chunks
    if format.bits < 8:
        joined = (functools.reduce(bitwise_or, map(bits_of, own)) for own in pieces_of_quads(format.bits))
        quads = concatenate(*joined, axis=len(spans.shape))
    return _regrouped(_fields(quads, 8), 2, format.span // format.group, format.group)


def _scales_and_offsets(spans: Value, format: BlockFormat) -> list[Value]:
    floats, groups = _part(spans, 0, format.first_multiplier_word), format.span // format.group
    if format.scale is float16:
        floats = cast(_fields(floats, 16, is_signed=True), dtype=int16)
    floats = cast(bitcast(floats, dtype=format.scale), dtype=float32)
    found = [_part(floats, kind * format.scale_count, format.scale_count) for kind in range(format.kinds)]
    if bits := format.multiplier_bits:
        words = _part(
            spans, format.first_multiplier_word, format.first_code_word - format.first_multiplier_word
        )
        multipliers = cast(_fields(words, bits, is_signed=bits == 8), dtype=float32)
        found = [multiply(x, _part(multipliers, kind * groups, groups)) for kind, x in enumerate(found)]
    return [_regrouped(x, 1, groups, 1) for x in found]


def decoded_rows(words: Value, format: BlockFormat) -> Value:
    """Return the float32 weights of rows whose words lie along the last axis."""
    count = words.shape[-1] // format.span_words
    spans = _regrouped(words, 1, count, format.span_words)
    scales, *offsets = _scales_and_offsets(spans, format)
    levels = cast(subtract(_codes(spans, format), words._scalar(format.zero)), dtype=float32)
    return _regrouped(functools.reduce(add, offsets, multiply(levels, scales)), 3, count * format.span)


def decoded_panels(panels: Value, format: BlockFormat, rows: int) -> Value:
    """Return the first rows of some panels, as a float32 matrix."""
    count, length, _ = panels.shape
    by_row = reshape(permute(panels, axes=(0, 2, 1)), shape=(count * PANEL_ROWS, length))
    return decoded_rows(slice(by_row, starts=(0, 0), shape=(rows, length), steps=(1, 1)), format)


def _rounded(x: Value, group: int) -> Value:
    """Round each group to multiples of a step. One that holds a NaN or an infinity becomes NaN."""
    groups = _regrouped(x, 1, x.shape[-1] // group, group)
    largest = reduce_max(absolute(groups), axes=(len(x.shape),))
    step = maximum(multiply(largest, x._scalar(1 / ACTIVATION_LEVELS)), x._scalar(LEAST_STEP))
    codes = rint(multiply(groups, divide(x._scalar(1), step)))
    return reshape(multiply(codes, step), shape=tuple(x.shape))


def _infer(x: Operand, panels: Operand, *, format: BlockFormat, columns: int) -> TensorType:
    if x.dtype is not float32 or panels.dtype is not int32:
        raise DTypeError(f"block_matmul takes float32 and int32, got {x.dtype.name} and {panels.dtype.name}")
    depth = x.shape[-1]
    fitting = -(-columns // PANEL_ROWS), depth // format.span * format.span_words, PANEL_ROWS
    if len(x.shape) < 2 or depth % format.span != 0 or tuple(panels.shape) != fitting:
        raise ShapeError(
            f"panels of shape {tuple(panels.shape)} are not {columns} rows of {format} "
            f"for an input of shape {tuple(x.shape)}"
        )
    return (*x.shape[:-1], columns), float32


def _decomposition(x: Value, panels: Value, *, format: BlockFormat, columns: int) -> Value:
    weights = decoded_panels(panels, format, columns)
    return matmul(_rounded(x, format.rounding_group), permute(weights, axes=(1, 0)))


#: (..., rows, depth), rounded in groups to int8, times the transpose of the `columns` rows of weights in
#: (panels, words, 16). The depth is whole spans.
block_matmul = fused("block_matmul", _infer, _decomposition, format=BlockFormat, columns=int)
