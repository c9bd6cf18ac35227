"""Look-ups in a table that is quantised by blocks."""

from __future__ import annotations

from rushlight import functions, primitives
from rushlight.core import dtypes
from rushlight.core.errors import DTypeError, ModelError, ShapeError
from rushlight.core.sizes import Size, normalise_axis
from rushlight.functions.linear_algebra.blocks import BlockMatrix, block_rows
from rushlight.onnx.operators.microsoft.codes import unpack_codes
from rushlight.onnx.operators.microsoft.common import microsoft
from rushlight.onnx.registry import Codes, Statistic
from rushlight.tensors.dispatch import apply
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor


def _rows(table: Tensor, axis: int, indices: Tensor) -> Tensor:
    return apply(primitives.gather, table, indices, axis=axis, wrap=False)


def _in_range(indices: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """Return indices that are safe to read, and which of them are the ones asked for."""
    indices = functions.where(indices < 0, indices + size, indices)
    is_inside = (indices >= 0) & (indices < size)
    return functions.where(is_inside, indices, 0), is_inside


def _check_shapes(
    data: Tensor, scales: Tensor, zeros: Tensor | None, axis: int, block: int, codes: int
) -> None:
    """`codes` is how many share an element of `data`. Only the scales of floats may be broadcast."""
    wanted = list(data.shape)
    wanted[axis] = -(-wanted[axis] * codes // block)
    may_broadcast = data.dtype.is_floating_point
    if scales.ndim != data.ndim or not all(
        size == wanted[each] or (may_broadcast and each != axis and size == 1)
        for each, size in enumerate(scales.shape)
    ):
        raise ShapeError(
            f"data of shape {data.shape} needs scales of shape {tuple(wanted)}, got {scales.shape}"
        )
    wanted[axis] = -(-wanted[axis] // codes)
    if zeros is not None and may_broadcast:
        raise ModelError(f"data of {data.dtype.name} takes no zero points")
    if zeros is not None and (zeros.dtype is not data.dtype or zeros.shape != tuple(wanted)):
        raise ShapeError(
            f"the zero points must be {data.dtype.name} of shape {tuple(wanted)}, "
            f"got {zeros.dtype.name} of shape {zeros.shape}"
        )


@microsoft("GatherBlockQuantized")
def gather_block_quantized(
    data: Codes | BlockMatrix,
    indices: Tensor,
    scales: Statistic | None,
    zero_points: Statistic | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Gather, and decode only what was gathered. An index that is out of range gives zeros.

    A caller that has repacked the table gives that as `data`, with no scales.
    """
    if isinstance(data, BlockMatrix):
        indices, is_inside = _in_range(indices, data.rows)
        return functions.where(is_inside.unsqueeze(-1), block_rows(data, indices), 0.0)
    if scales is None:
        raise ModelError("GatherBlockQuantized needs its scales")
    axis, blocked = normalise_axis(gather_axis, data.ndim), normalise_axis(quantize_axis, data.ndim)
    is_packed, is_float = data.dtype is dtypes.uint8, data.dtype.is_floating_point
    if not (is_packed or data.dtype in (dtypes.int4, dtypes.uint4) or (is_float and data.dtype.bits <= 8)):
        raise DTypeError(f"data must be uint8, int4, uint4, or floats of 4 or 8 bits, got {data.dtype.name}")
    if is_float and block_size == 0:
        block_size = max(int(data.shape[blocked]), 1)
    if block_size < 1 or not (is_float or bits in ((2, 4, 8) if is_packed else (4,))):
        raise ModelError(f"{data.dtype.name} cannot hold blocks of {block_size} codes of {bits} bits")
    if is_packed and (axis == blocked or blocked != data.ndim - 1):
        raise ModelError("uint8 data must be quantised along its last axis, and gathered along another")
    _check_shapes(data, scales, zero_points, blocked, block_size, 8 // bits if is_packed else 1)

    indices, is_inside = _in_range(indices, data.shape[axis])

    def gathered(table: Tensor, places: Tensor) -> Tensor:
        # No kernel reads dtypes narrower than a byte. A stored table becomes bytes once, ahead of time.
        rows = _rows(
            table.to(dtypes.int8) if table.dtype.is_integer and not is_packed else table, axis, places
        )
        return unpack_codes(rows, bits) if table.dtype is dtypes.uint8 else rows

    codes = gathered(data, indices)

    def for_each_code(table: Tensor) -> Tensor:
        if axis == blocked:
            return gathered(table, indices // block_size)
        rows = gathered(table, indices * 0 if table.shape[axis] == 1 else indices)
        place = blocked if blocked < axis else blocked + indices.ndim - 1
        spread = rows.unsqueeze(place + 1).expand(
            (*rows.shape[: place + 1], block_size, *rows.shape[place + 1 :])
        )
        return spread.flatten(place, place + 1).narrow(place, 0, codes.shape[place])

    factors = widen(for_each_code(scales))
    values = codes.to(factors.dtype)
    if zero_points is not None:
        values = values - for_each_code(zero_points).to(factors.dtype)
    elif is_packed:
        values = values - 2 ** (bits - 1)
    is_inside = is_inside.reshape((*indices.shape, *[1] * (data.ndim - axis - 1)))
    return functions.where(is_inside, values * factors, 0.0).to(scales.dtype)
