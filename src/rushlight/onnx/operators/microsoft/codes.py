"""Codes of 2, 4 or 8 bits in bytes, the lowest bits first, and matrices of them in blocks."""

from __future__ import annotations

import functools
import itertools

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.errors import ShapeError
from rushlight.functions.creation.factories import positions
from rushlight.functions.linear_algebra.blocks import BlockMatrix, pack_blocks
from rushlight.primitives.blocks import EACH_BYTE, PANEL_ROWS, BlockFormat
from rushlight.tensors.state import state
from rushlight.tensors.tensor import Tensor

#: The `accuracy_level` that lets activations be rounded to int8.
INT8_LEVEL = 4
_LEAST_GROUP, _LARGEST_GROUP = 16, 256
# Packing needs several times the memory of what it packs, so a large matrix goes in slabs of rows.
_SLAB_BYTES = 4 << 20


def unpack_codes(packed: Tensor, bits: int) -> Tensor:
    """Return a uint8 for each code along the last axis."""
    per_byte = 8 // bits
    shifts = (positions(per_byte, packed.device) * bits).to(dtypes.uint8)
    codes = (packed.unsqueeze(-1) >> shifts) & (2**bits - 1)
    return codes.reshape((*packed.shape[:-1], packed.shape[-1] * per_byte))


def code_rows(packed: Tensor, rows: int, columns: int, bits: int) -> Tensor:
    """Return the bytes as a matrix. Each row of codes starts on a byte."""
    row_bytes = -(-columns * bits // 8)
    if packed.dtype is not dtypes.uint8 or packed.numel() != rows * row_bytes:
        raise ShapeError(
            f"{rows} rows of {columns} {bits}-bit numbers take {rows * row_bytes} of uint8, "
            f"got shape {packed.shape} of {packed.dtype.name}"
        )
    return packed.reshape((rows, row_bytes))


def zero_rows(zero_points: Tensor, rows: int, blocks: int, bits: int) -> Tensor:
    """Return a zero point for each block. Integers are packed as the codes are, and floats are not."""
    if not zero_points.dtype.is_integer:
        return zero_points.reshape((rows, blocks))
    return unpack_codes(code_rows(zero_points, rows, blocks, bits), bits).narrow(1, 0, blocks)


def _quads(packed: Tensor, bits: int) -> Tensor:
    """Give each code a byte of an int32. Shifting a whole word moves several codes at once."""
    count = bits // 2
    parts = packed.reshape((packed.shape[0], packed.shape[1] // count, count)).unbind(2)
    raised = (part.to(dtypes.int32) << 32 // count * place for place, part in enumerate(parts) if place)
    words = functools.reduce(Tensor.__or__, raised, parts[0].to(dtypes.int32))
    if bits == 2:
        words = (words | words << 12) & 0x000F000F
    return words if bits == 8 else (words | words << 8 - bits) & (2**bits - 1) * EACH_BYTE


def group_for(block: int) -> int | None:
    """Return the largest group of a `BlockFormat` that divides a block, if any does."""
    return min(block & -block, _LARGEST_GROUP) if block % _LEAST_GROUP == 0 else None


def block_matrix(packed: Tensor, scales: Tensor, zeros: Tensor | None, bits: int, depth: int) -> BlockMatrix:
    """Repack rows of codes for `block_linear`. Scales and zero points have a column for each block."""
    rows, row_bytes = map(int, packed.shape)
    block = row_bytes * 8 // bits // int(scales.shape[1])
    group = group_for(block)
    assert group is not None
    if zeros is None:
        dtype = dtypes.float16 if scales.dtype is dtypes.float16 else dtypes.float32
        format = BlockFormat(bits, group, zero=2 ** (bits - 1), scale=dtype)
    else:  # In float16, a scale times a zero point would be rounded.
        format = BlockFormat(bits, group, scale=dtypes.float32, has_offsets=True)

    def slab(start: int, count: int) -> Tensor:
        floats = [scales.narrow(0, start, count).to(format.scale)]
        if zeros is not None:
            floats.append(-zeros.narrow(0, start, count).float() * floats[0])
        if block > group:
            floats = [x.unsqueeze(2).expand((*x.shape, block // group)).flatten(1) for x in floats]
        return pack_blocks(format, _quads(packed.narrow(0, start, count), bits), *floats).words

    step = max(_SLAB_BYTES // row_bytes // PANEL_ROWS, 1) * PANEL_ROWS
    slabs = (slab(start, min(step, rows - start)) for start in range(0, rows, step))
    words = next(slabs)
    if rows > step and state.trace is not None:
        words = functions.cat([words, *slabs])
    elif rows > step:  # Joining them at the end would hold all of them twice.
        first, words = words, words.new_empty((-(-rows // PANEL_ROWS), *words.shape[1:]))
        for part, packed_part in zip(words.split(step // PANEL_ROWS), itertools.chain([first], slabs)):
            part.copy_(packed_part)
    return BlockMatrix(words, format, rows, depth)
