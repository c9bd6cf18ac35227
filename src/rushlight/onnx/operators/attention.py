"""Attention, its rotary positions and its cache."""

from __future__ import annotations

import math

from rushlight import functions, primitives
from rushlight.core import dtypes, sizes
from rushlight.core.errors import ModelError, ShapeError
from rushlight.core.sizes import Shape, Size, normalise_axis
from rushlight.functions.creation.factories import positions
from rushlight.functions.networks.attention import attend, attention_logits
from rushlight.functions.reducing.probabilities import masked_softmax
from rushlight.functions.spatial.padding import surround
from rushlight.onnx.element_types import dtype_of
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.registry import Context, Statistic, Subgraph, operator
from rushlight.tensors.dispatch import apply
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor


def _split_heads(x: Tensor, heads: int | None) -> Tensor:
    """(batch, heads, length, features), from that or from (batch, length, heads * features)."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or heads is None or heads < 1 or x.shape[2] % heads != 0:
        raise ShapeError(
            f"shape {x.shape} must have 4 axes, or 3 and a number of heads that divides the last"
        )
    return x.reshape((*x.shape[:2], heads, x.shape[2] // heads)).transpose(1, 2)


def _join_heads(x: Tensor) -> Tensor:
    batch, heads, length, features = x.shape
    return x.transpose(1, 2).reshape((batch, length, heads * features))


def _shared(x: Tensor, heads: Size) -> Tensor:
    """Repeat each head for the group of queries that shares it."""
    batch, own, *rest = x.shape
    if own == 0 or heads % own != 0:
        raise ShapeError(f"{own} heads of keys and values cannot serve {heads} heads of queries")
    return x.unsqueeze(2).expand((batch, own, heads // own, *rest)).reshape((batch, heads, *rest))


def _fitted(mask: Tensor, scores: Shape) -> Tensor:
    """Return the mask with a column for each key. Keys beyond the end of a short mask are hidden."""
    is_choice = mask.dtype is dtypes.bool
    mask = functions.atleast_1d(mask if is_choice or mask.dtype.is_floating_point else mask.double())
    if mask.shape[-1] != scores[-1]:
        missing = sizes.maximum(scores[-1] - mask.shape[-1], 0)
        mask = surround(mask, (0,), (missing,), False if is_choice else -math.inf)
    if sizes.broadcast_shapes(scores, mask.shape) != scores:
        raise ShapeError(f"a mask of shape {mask.shape} does not fit scores of shape {scores}")
    return mask


@operator("Attention", since=23)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    context: Context,
) -> tuple[Tensor, ...]:
    if (past_key is None) != (past_value is None) or not (past_key is None or nonpad_kv_seqlen is None):
        raise ModelError("past_key and past_value go together, and never with nonpad_kv_seqlen")
    if qk_matmul_output_mode not in range(4) or min(left_window_size, right_window_size) < -1:
        raise ModelError("qk_matmul_output_mode must lie in [0, 3], and a window's size be at least -1")
    query = _split_heads(q, q_num_heads)
    key, value = _split_heads(k, kv_num_heads), _split_heads(v, kv_num_heads)
    batch, heads, length, features = query.shape
    # Only heads of a fixed size are tiled.
    features, _ = int(features), int(value.shape[3])
    offset: Size | Tensor = 0
    if past_key is not None and past_value is not None:
        offset = past_key.shape[2]
        key, value = functions.cat([past_key, key], 2), functions.cat([past_value, value], 2)

    factor = 1 / math.sqrt(features or 1) if scale is None else scale
    keys, values = _shared(widen(key), heads), _shared(widen(value), heads)
    scores = (*sizes.broadcast_shapes((batch,), key.shape[:1]), heads, length, key.shape[2])
    masks = [] if attn_mask is None else [_fitted(attn_mask, scores)]
    places = positions(key.shape[2], q.device)
    if nonpad_kv_seqlen is not None:
        filled = nonpad_kv_seqlen.reshape((nonpad_kv_seqlen.numel(), 1, 1, 1))
        offset = filled - length
        masks.append(places < filled)
    own = positions(length, q.device, trailing=1) + offset
    if is_causal or right_window_size >= 0:
        masks.append(places - own <= (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        masks.append(own - places <= left_window_size)

    def finished(result: Tensor) -> tuple[Tensor, ...]:
        return result.to(q.dtype) if q.ndim == 4 else _join_heads(result.to(q.dtype)), key, value

    wants_double = softmax_precision is not None and dtype_of(softmax_precision) is dtypes.float64
    if context.output_count < 4 and not wants_double and widen(query).dtype is keys.dtype is values.dtype:
        return finished(attend(query, keys, values, masks, factor, softcap, is_strict=True))
    logits = attention_logits(query, keys, masks, factor, softcap)
    weights = masked_softmax(logits.to(dtypes.float64) if wants_double else logits, axes=(3,))
    outputs = finished(functions.matmul(weights.to(values.dtype), values))
    if context.output_count < 4:
        return outputs
    if qk_matmul_output_mode < 2:
        logits = attention_logits(query, keys, (), factor, softcap * qk_matmul_output_mode)
    return *outputs, (weights if qk_matmul_output_mode == 3 else logits).to(q.dtype)


@operator("FlexAttention", since=1, domain="ai.onnx.preview")
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    prob_mod: Subgraph | None = None,
    scale: float | None = None,
    score_mod: Subgraph | None = None,
    softmax_precision: int | None = None,
) -> Tensor:
    """The two subgraphs rewrite the scores before the softmax, and the weights after it."""
    if any(x.ndim != 4 for x in (q, k, v)):
        raise ShapeError(f"FlexAttention needs inputs of rank 4, got {q.shape}, {k.shape} and {v.shape}")

    def modified(x: Tensor, graph: Subgraph | None) -> Tensor:
        results = graph.run([x]) if graph else [x]
        if [(result.shape, result.dtype) for result in results] != [(x.shape, x.dtype)]:
            raise ModelError(f"a modifier must give one {x.dtype.name} tensor of shape {x.shape}")
        return results[0]

    usual = dtypes.float64 if q.dtype is dtypes.float64 else dtypes.float32
    heads, features = q.shape[1], int(q.shape[3])
    factor = 1 / math.sqrt(features or 1) if scale is None else scale
    scores = functions.matmul(q.to(usual), _shared(k.to(usual), heads).transpose(2, 3)) * factor
    scores = modified(scores.to(dtype_of(softmax_precision) if softmax_precision else usual), score_mod)
    weights = modified(functions.softmax(scores, -1), prob_mod)
    return functions.matmul(weights.to(usual), _shared(v.to(usual), heads)).to(q.dtype)


@operator("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cos_cache: Statistic,
    sin_cache: Statistic,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = _split_heads(x, num_heads)
    *leading, features = heads.shape
    width = rotary_embedding_dim or features
    half = width // 2
    cosines, sines = (
        cache if position_ids is None else functions.embedding(position_ids, cache)
        for cache in (cos_cache, sin_cache)
    )
    if width % 2 or not 0 <= width <= features or any(a.shape[2:] != (half,) for a in (cosines, sines)):
        raise ShapeError(
            f"caches {cos_cache.shape} and {sin_cache.shape} cannot rotate {width} of {features} features"
        )
    axis = -1 if interleaved else -2
    pairs = widen(heads.narrow(3, 0, width)).reshape((*leading, *((half, 2) if interleaved else (2, half))))
    (first, second), cosines, sines = (
        pairs.unbind(axis),
        widen(cosines.unsqueeze(1)),
        widen(sines.unsqueeze(1)),
    )
    turned = functions.stack([cosines * first - sines * second, sines * first + cosines * second], axis)
    result = turned.reshape((*leading, width)).to(x.dtype)
    if not sizes.provably_equal(width, features):
        result = functions.cat([result, heads.narrow(3, width, features - width)], 3)
    return result if x.ndim == 4 else _join_heads(result)


@operator("TensorScatter", since=24)
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    axis = normalise_axis(axis, cache.ndim)
    if axis == 0 or update.ndim != cache.ndim or update.shape[axis] > cache.shape[axis]:
        raise ShapeError(f"shape {update.shape} cannot be written into {cache.shape} along axis {axis}")
    places = positions(update.shape[axis], cache.device)
    if write_indices is not None:
        places = places + write_indices.reshape((cache.shape[0], *[1] * axis))
    if choose("mode", mode, {"linear": False, "circular": True}):
        places = places % sizes.maximum(cache.shape[axis], 1)
    leading = [positions(cache.shape[other], cache.device, trailing=axis - other) for other in range(axis)]
    return apply(primitives.scatter, cache, update, *leading, places, axis=0, wrap=False, combine=None)
