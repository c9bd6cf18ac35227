"""Matrices of weights that stay quantised in blocks. `primitives/blocks.py` describes their layout."""

from __future__ import annotations

import functools
from typing import NamedTuple

from rushlight import primitives
from rushlight.core.dtypes import DType, float16, float32, int16, int32
from rushlight.core.errors import ArgumentError, DTypeError, ShapeError
from rushlight.core.sizes import Size
from rushlight.functions.checks import check, checked_indices
from rushlight.functions.creation.factories import positions
from rushlight.functions.elementwise.comparison import clamp, where
from rushlight.functions.linear_algebra.products import matmul
from rushlight.functions.shaping.joining import cat
from rushlight.primitives.blocks import (
    CHUNK,
    PANEL_ROWS,
    BlockFormat,
    decoded_panels,
    decoded_rows,
    pieces_of_quads,
)
from rushlight.tensors import acceleration
from rushlight.tensors.dispatch import apply, composition
from rushlight.tensors.promotion import cast
from rushlight.tensors.tensor import Tensor


class BlockMatrix(NamedTuple):
    """The weight of a linear layer, of shape (rows, depth)."""

    #: int32 of shape (..., panels, words, 16). Any leading axes stack several matrices.
    words: Tensor
    format: BlockFormat
    rows: int
    depth: int


def _padded(x: Tensor, axis: int, size: Size) -> Tensor:
    """Add zeros along an axis, up to this size."""
    if x.shape[axis] == size:
        return x
    after = tuple(size - old if other == axis % x.ndim else 0 for other, old in enumerate(x.shape))
    return apply(primitives.pad, x, x._scalar(0), before=(0,) * x.ndim, after=after)


def _joined(fields: Tensor, bits: int) -> Tensor:
    """Pack fields along the last axis into words, the first lowest."""
    count = 32 // bits
    words = -(-fields.shape[-1] // count)
    masked = _padded(cast(fields, int32) & ((1 << bits) - 1), -1, words * count)
    parts = masked.reshape((*fields.shape[:-1], words, count)).unbind(-1)
    return functools.reduce(Tensor.__or__, (part << bits * place for place, part in enumerate(parts)))


def _float_words(floats: Tensor, dtype: DType) -> Tensor:
    bits = apply(primitives.bitcast, cast(floats, dtype), dtype=int16 if dtype is float16 else int32)
    return _joined(bits, 16) if dtype is float16 else bits


def _code_words(quads: Tensor, format: BlockFormat) -> Tensor:
    """Turn (..., 8) quads into (..., bits) words."""
    if format.bits == 8:
        return quads
    words: list[list[Tensor]] = [[] for _ in range(format.bits)]
    for number, pieces in enumerate(pieces_of_quads(format.bits)):
        quad = quads.narrow(-1, number, 1)
        for piece in pieces:
            own = quad if len(pieces) == 1 else (quad & piece.mask) >> piece.place
            words[piece.word].append(own << piece.stored if piece.stored else own)
    return cat([functools.reduce(Tensor.__or__, parts) for parts in words], -1)


def pack_blocks(
    format: BlockFormat,
    quads: Tensor,
    scales: Tensor,
    offsets: Tensor | None = None,
    multipliers: Tensor | None = None,
    offset_multipliers: Tensor | None = None,
) -> BlockMatrix:
    """Pack a matrix. `quads` is int32 of shape (rows, depth / 4), with a code in each byte, the first lowest.

    The others have a column for each group. With multipliers, scales and offsets have one for each span.
    """
    if quads.dtype is not int32 or quads.ndim != 2:
        raise DTypeError(f"quads must be a matrix of int32, got shape {quads.shape} of {quads.dtype.name}")
    rows, depth = int(quads.shape[0]), quads.shape[1] * 4  # Under a trace, one program serves every depth.
    spans, groups = -(-depth // format.span), format.span // format.group

    def by_span(count: int, *parts: Tensor | None) -> Tensor:
        shape = rows, -(-depth * count // format.span)
        given = [part for part in parts if part is not None]
        if len(given) != format.kinds or any(part.shape != shape for part in given):
            raise ShapeError(
                f"{format} needs {format.kinds} of shape {shape}, got {[tuple(x.shape) for x in given]}"
            )
        return cat([_padded(x, 1, spans * count).reshape((rows, spans, count)) for x in given], 2)

    parts = [_float_words(by_span(format.scale_count, scales, offsets), format.scale)]
    if format.multiplier_bits:
        parts.append(_joined(by_span(groups, multipliers, offset_multipliers), format.multiplier_bits))
    chunks = _padded(quads, 1, spans * format.span // 4).reshape(
        (rows, spans, format.span // CHUNK, CHUNK // 4)
    )
    parts.append(_code_words(chunks, format).flatten(2))
    panels = -(-rows // PANEL_ROWS)
    words = _padded(cat(parts, 2), 0, panels * PANEL_ROWS)
    words = words.reshape((panels, PANEL_ROWS, spans * format.span_words)).transpose(1, 2)
    return BlockMatrix(words.contiguous(), format, rows, depth)


@acceleration.fused
def _quantised(groups: Tensor, *, bits: int) -> tuple[Tensor, Tensor]:
    """Return the quads and the scale of each row, which is one group."""
    half = 1 << (bits - 1)
    groups = cast(groups, float32).reshape((groups.shape[0], int(groups.shape[1])))
    low, high = groups.amin(1, keepdim=True), groups.amax(1, keepdim=True)
    # The weight furthest from 0 takes the negative end, which has one code more.
    scales = cast(where(-low > high, low, high) * (-1 / half), float16)
    steps = cast(scales, float32)
    levels = (groups * where(steps == 0, 0.0, 1 / steps)).round()
    codes = cast(clamp(levels, -half, half - 1), int32) + half
    shifts = cast(positions(4, groups.device), int32) * 8
    return (codes.reshape((groups.shape[0], CHUNK // 4, 4)) << shifts).sum(2, dtype=int32), scales


def quantise_blocks(weight: Tensor, bits: int) -> BlockMatrix:
    """Round a matrix to codes of this many bits, with a float16 scale for each 32 weights."""
    if weight.ndim != 2:
        raise ArgumentError(f"only a matrix can be quantised in blocks, got shape {weight.shape}")
    format = BlockFormat(bits, CHUNK, zero=1 << (bits - 1))
    rows, depth = map(int, weight.shape)
    count = -(-depth // CHUNK)
    groups = _padded(weight.detach(), 1, count * CHUNK).reshape((rows * count, CHUNK))
    quads, scales = _quantised(groups, bits=bits)
    check(scales.isfinite().all(), ArgumentError, "a weight is not finite, or too large for a float16 scale")
    matrix = pack_blocks(format, quads.reshape((rows, count * CHUNK // 4)), scales.reshape((rows, count)))
    return matrix._replace(depth=depth)


def block_values(matrix: BlockMatrix) -> Tensor:
    """Return the weights as float32."""
    return decoded_panels(matrix.words, matrix.format, matrix.rows).narrow(1, 0, matrix.depth)


@acceleration.fused
def _decoded(words: Tensor, *, format: BlockFormat) -> Tensor:
    return decoded_rows(words.reshape((*words.shape[:-1], int(words.shape[-1]))), format)


def block_rows(matrix: BlockMatrix, indices: Tensor) -> Tensor:
    """Return some rows of the weights as float32, as an embedding does."""
    # All three axes are indexed, since a program would store a transposed view of its weight as a copy.
    known = checked_indices(indices, matrix.rows).unsqueeze(-1)
    place = known // PANEL_ROWS, positions(matrix.words.shape[1], known.device), known % PANEL_ROWS
    words = apply(primitives.gather, matrix.words, *place, axis=0, wrap=False)
    return _decoded(words, format=matrix.format).narrow(-1, 0, matrix.depth)


@composition
def _block_linear(x: Tensor, words: Tensor, *, format: BlockFormat, rows: int) -> Tensor:
    depth = int(words.shape[1]) // format.span_words * format.span
    return apply(primitives.block_matmul, _padded(x, -1, depth), words, format=format, columns=rows)


@_block_linear.gradient_from_inputs
def _(grad: Tensor, x: Tensor, words: Tensor, *, format: BlockFormat, rows: int) -> list[Tensor | None]:
    """The gradient passes straight through the rounding."""
    return [matmul(grad, block_values(BlockMatrix(words, format, rows, int(x.shape[-1])))), None]


def block_linear(x: Tensor, matrix: BlockMatrix) -> Tensor:
    """Return `x @ weight.T` in float32, with `x` rounded to int8 in groups along its last axis."""
    if x.ndim == 0 or x.shape[-1] != matrix.depth:
        raise ShapeError(f"weights of shape {(matrix.rows, matrix.depth)} cannot take an input of {x.shape}")
    if x.ndim == 1:
        return block_linear(x.unsqueeze(0), matrix).squeeze(0)
    return _block_linear(cast(x, float32), matrix.words, format=matrix.format, rows=matrix.rows)
