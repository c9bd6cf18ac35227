"""Rotary position embeddings."""

from __future__ import annotations

from rushlight import functions
from rushlight.core.errors import ShapeError
from rushlight.functions.creation.factories import positions
from rushlight.onnx.operators.microsoft.common import join_heads, microsoft, need_axes, refuse, split_heads
from rushlight.onnx.registry import Statistic
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor


def rotate(x: Tensor, places: Tensor, cosines: Tensor, sines: Tensor, is_interleaved: bool) -> Tensor:
    """Turn pairs of the first features of (batch, heads, length, features) by the angles of their places."""
    if cosines.ndim != 2 or cosines.shape != sines.shape or 2 * cosines.shape[1] > x.shape[3]:
        raise ShapeError(f"tables of shapes {cosines.shape} and {sines.shape} cannot rotate shape {x.shape}")
    pairs = int(cosines.shape[1])
    cosine, sine = (functions.embedding(places, table).unsqueeze(-3) for table in (cosines, sines))
    front = widen(x[..., : 2 * pairs])
    real, imaginary = (front[..., 0::2], front[..., 1::2]) if is_interleaved else front.split(pairs, -1)
    parts = [real * cosine - imaginary * sine, real * sine + imaginary * cosine]
    if is_interleaved:
        parts = [functions.stack(parts, -1).reshape(front.shape)]
    rest = [] if 2 * pairs == x.shape[3] else [x[..., 2 * pairs :]]
    return functions.cat([*(part.to(x.dtype) for part in parts), *rest], -1)


@microsoft("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Statistic,
    sin_cache: Statistic,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """`position_ids` has a place for each token, or is the one place of every row's first token."""
    refuse("RotaryEmbedding", is_packed_batching=is_packed_batching, scale=scale != 1)
    need_axes("the input", x, 3, 4)
    need_axes("cos_cache", cos_cache, 2)
    if rotary_embedding_dim:
        cos_cache, sin_cache = (table[:, : rotary_embedding_dim // 2] for table in (cos_cache, sin_cache))
    heads = x if x.ndim == 4 else split_heads(x, num_heads or x.shape[2] // (2 * cos_cache.shape[1] or 1))
    batch, _, length, _ = heads.shape
    if position_ids.ndim < 2:
        position_ids = position_ids.reshape(()) + positions(length, x.device)
    elif position_ids.shape != (batch, length):
        raise ShapeError(f"position_ids must have shape {(batch, length)}, got {position_ids.shape}")
    turned = rotate(heads, position_ids, cos_cache, sin_cache, bool(interleaved))
    return turned if x.ndim == 4 else join_heads(turned)
