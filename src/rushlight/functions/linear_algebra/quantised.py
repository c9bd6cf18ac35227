"""Products of quantised operands. Compiled code multiplies the codes of a weight as they are stored."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from rushlight import primitives
from rushlight.core.dtypes import DType
from rushlight.functions.shaping.shapes import squeeze, unsqueeze
from rushlight.primitives.quantised import Coded, joined
from rushlight.tensors.tensor import Tensor


def quantised_matmul(left: Coded, right: Coded, dtype: DType, block_size: int = 0) -> Tensor:
    """Return `matmul` of the decoded operands, in `dtype`.

    With a `block_size`, the right side's scales and zero points have one row for each block of its rows.
    """
    if right.codes.ndim == 1:
        column = replace(right, codes=unsqueeze(right.codes, 1)).map_parts(lambda part: unsqueeze(part, -1))
        return squeeze(quantised_matmul(left, column, dtype, block_size), -1)
    if left.codes.ndim == 1:
        row = replace(left, codes=unsqueeze(left.codes, 0))
        return squeeze(quantised_matmul(row, right, dtype, block_size), -2)
    operands, codings = joined(left, right)
    return primitives.quantised_matmul(*operands, codings=codings, dtype=dtype, block_size=block_size)


def quantised_convolution(x: Coded, weight: Coded, dtype: DType, **geometry: Any) -> Tensor:
    """Return the convolution of the decoded operands, in `dtype`. `geometry` is as `convolve` takes it."""
    operands, codings = joined(x, weight)
    return primitives.quantised_convolution(*operands, codings=codings, dtype=dtype, **geometry)
