"""Rotary position embeddings."""

from __future__ import annotations

from rushlight import functions
from rushlight.core.errors import ModelError, ShapeError
from rushlight.functions.creation.factories import positions
from rushlight.onnx.operators.microsoft.common import join_heads, microsoft, need_axes, refuse, split_heads
from rushlight.onnx.registry import Statistic
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor


def rotate(x: Tensor, places: Tensor, cosines: Tensor, sines: Tensor, is_interleaved: bool) -> Tensor:
    """Turn pairs of the first features of (batch, heads, length, features) by the angles of their places."""
    _check_tables(x, cosines, sines)
    return _turned(
        x, functions.embedding(places, cosines), functions.embedding(places, sines), is_interleaved
    )


def _check_tables(x: Tensor, cosines: Tensor, sines: Tensor) -> None:
    if cosines.ndim != 2 or cosines.shape != sines.shape or 2 * cosines.shape[1] > x.shape[3]:
        raise ShapeError(f"tables of shapes {cosines.shape} and {sines.shape} cannot rotate shape {x.shape}")


def _turned(x: Tensor, cosine: Tensor, sine: Tensor, is_interleaved: bool) -> Tensor:
    pairs, cosine, sine = int(cosine.shape[-1]), cosine.unsqueeze(-3), sine.unsqueeze(-3)
    front = widen(x[..., : 2 * pairs])
    real, imaginary = (front[..., 0::2], front[..., 1::2]) if is_interleaved else front.split(pairs, -1)
    parts = [real * cosine - imaginary * sine, real * sine + imaginary * cosine]
    if is_interleaved:
        parts = [functions.stack(parts, -1).reshape(front.shape)]
    rest = [] if 2 * pairs == x.shape[3] else [x[..., 2 * pairs :]]
    return functions.cat([*(part.to(x.dtype) for part in parts), *rest], -1)


def _heads_and_tables(
    x: Tensor, cosines: Tensor, sines: Tensor, heads: int, width: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the input as (batch, heads, length, features), and the columns of the tables that turn it."""
    need_axes("the input", x, 3, 4)
    need_axes("cos_cache", cosines, 2)
    if width:
        cosines, sines = (table[:, : width // 2] for table in (cosines, sines))
    return (
        x if x.ndim == 4 else split_heads(x, heads or x.shape[2] // (2 * cosines.shape[1] or 1)),
        cosines,
        sines,
    )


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
    heads, cos_cache, sin_cache = _heads_and_tables(x, cos_cache, sin_cache, num_heads, rotary_embedding_dim)
    batch, _, length, _ = heads.shape
    if position_ids.ndim < 2:
        position_ids = position_ids.reshape(()) + positions(length, x.device)
    elif position_ids.shape != (batch, length):
        raise ShapeError(f"position_ids must have shape {(batch, length)}, got {position_ids.shape}")
    turned = rotate(heads, position_ids, cos_cache, sin_cache, bool(interleaved))
    return turned if x.ndim == 4 else join_heads(turned)


@microsoft("MRotaryEmbedding")
def multimodal_rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Statistic,
    sin_cache: Statistic,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    mrope_layout: int = 0,
    mrope_section: tuple[int, ...],
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """Turn each pair by a token's place in time, height or width. `mrope_section` shares the pairs out."""
    refuse("MRotaryEmbedding", is_packed_batching=is_packed_batching)
    heads, cos_cache, sin_cache = _heads_and_tables(x, cos_cache, sin_cache, num_heads, rotary_embedding_dim)
    _check_tables(heads, cos_cache, sin_cache)
    (batch, _, length, _), pairs = heads.shape, int(cos_cache.shape[1])
    if (
        len(mrope_section) != 3
        or min(mrope_section) < 0
        or sum(mrope_section) != pairs
        or mrope_layout not in (0, 1)
    ):
        raise ModelError(
            f"mrope_section must divide {pairs} pairs in three, and mrope_layout be 0 or 1, "
            f"got {mrope_section} and {mrope_layout}"
        )
    if position_ids.shape != (3, batch, length):
        raise ShapeError(f"position_ids must have shape {(3, batch, length)}, got {position_ids.shape}")
    if mrope_layout:  # The three take turns, and time has the pairs that the others leave.
        streams = [pair % 3 if pair // 3 < mrope_section[pair % 3] else 0 for pair in range(pairs)]
    else:
        streams = [stream for stream, count in enumerate(mrope_section) for _ in range(count)]
    places = functions.index_select(position_ids.movedim(0, 2), 2, position_ids.new_tensor(streams)).flatten(
        0, 1
    )
    cosine, sine = (
        widen(functions.gather(table, 0, places)).reshape((batch, length, pairs)) * scale
        for table in (cos_cache, sin_cache)
    )
    turned = _turned(heads, cosine, sine, bool(interleaved))
    return turned if x.ndim == 4 else join_heads(turned)
