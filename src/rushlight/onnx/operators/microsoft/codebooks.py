"""Weights in bitsandbytes' 4-bit formats, whose codes pick one of 16 levels."""

from __future__ import annotations

import math

import numpy as np

from rushlight import functions, primitives
from rushlight.core import dtypes
from rushlight.core.errors import ModelError, ShapeError
from rushlight.onnx.operators.microsoft.common import microsoft
from rushlight.onnx.registry import Codes, Statistic
from rushlight.tensors.dispatch import apply
from rushlight.tensors.tensor import Tensor, literal

_FP4_MAGNITUDES = (0.0, 1 / 192, 2 / 3, 1.0, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
#: By `quant_type`: FP4, whose top bit is the sign, and NF4, the quantiles of a normal distribution.
_LEVELS = {
    0: (*_FP4_MAGNITUDES, *(-level for level in _FP4_MAGNITUDES)),
    1: (
        *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0.0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
    ),
}


@microsoft("MatMulBnb4")
def matmul_bnb4(
    a: Tensor,
    b: Codes,
    absmax: Statistic,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """Multiply by N rows of K weights, or by their transpose. Blocks run on from one row to the next."""
    if quant_type not in _LEVELS or min(K, N, block_size) < 1:
        raise ModelError(
            "quant_type must be 0 or 1, and K, N and block_size positive, "
            f"got {quant_type}, {K}, {N} and {block_size}"
        )
    byte_count, blocks = -(-N * K // 2), -(-N * K // block_size)
    if b.dtype is not dtypes.uint8 or b.numel() < byte_count or absmax.numel() < blocks:
        raise ShapeError(
            f"{N} rows of {K} weights take {byte_count} of uint8 and {blocks} scales, "
            f"got shape {b.shape} of {b.dtype.name} and shape {absmax.shape}"
        )
    # A run of this many weights lies in one row and in one block.
    run = math.gcd(K, block_size)
    codes = functions.stack([b.flatten() >> 4, b.flatten() & 15], 1).flatten()[: N * K]
    scales = functions.repeat_interleave(absmax.flatten()[:blocks], min(block_size, N * K) // run, 0)
    codes, scales = (x.reshape((N, K // run, -1)).permute(1, 2, 0) for x in (codes, scales[: N * K // run]))
    table = literal(np.array(_LEVELS[quant_type], np.float32), a.device)
    weights = (apply(primitives.gather, table, codes, axis=0, wrap=False) * scales).reshape((K, N))
    return functions.matmul(a, weights if transB else weights.t())
