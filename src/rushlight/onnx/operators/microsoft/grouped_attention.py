"""A decoder's attention: heads that share keys, and a cache in which each row has its own length."""

from __future__ import annotations

import math

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.errors import IndexRangeError, ModelError, ShapeError
from rushlight.core.sizes import Size, broadcast_shapes
from rushlight.functions.checks import check
from rushlight.functions.creation.factories import positions
from rushlight.functions.networks.attention import attend
from rushlight.onnx.operators.arguments import choose, single
from rushlight.onnx.operators.microsoft import caches
from rushlight.onnx.operators.microsoft.caches import CallersCache, Storage
from rushlight.onnx.operators.microsoft.common import join_heads, microsoft, refuse, split_heads
from rushlight.onnx.operators.microsoft.rotation import rotate
from rushlight.onnx.registry import Sizes, Statistic
from rushlight.tensors.tensor import Tensor


def _given_places(position_ids: Tensor, batch: Size, length: Size, is_first_prompt: Tensor) -> Tensor:
    """Return each token's place. In a first prompt, every row counts on from the very first id."""
    if position_ids.shape != (batch, length):
        raise ShapeError(f"position_ids must have shape {(batch, length)}, got {position_ids.shape}")
    counted = position_ids.narrow(0, 0, 1).narrow(1, 0, 1) + positions(length, position_ids.device)
    return functions.where(is_first_prompt, counted, position_ids)


def _storage(past: object, new: Tensor, scale: Tensor | None, kind: str, bits: int) -> Storage:
    _, heads, _, features = new.shape
    shape = choose(
        "k_quant_type", kind, {"NONE": None, "PER_TENSOR": (), "PER_CHANNEL": (heads, 1, features)}
    )
    if shape is None:
        return Storage(past.dtype if isinstance(past, Tensor) else new.dtype)
    if scale is None or scale.numel() != math.prod(shape) or bits not in (4, 8):
        raise ModelError(
            f"a {kind} cache needs {math.prod(shape)} scale(s), and a kv_cache_bit_width of 4 or 8"
        )
    usual = dtypes.uint8 if bits == 4 else dtypes.int8
    dtype = past.dtype if isinstance(past, Tensor) else usual
    if dtype is not usual and (bits, dtype) != (8, dtypes.float8_e4m3fn):
        raise ModelError(f"a cache of {dtype.name} cannot hold {bits}-bit codes")
    return Storage(dtype, scale.reshape(shape), bits == 4)


def _attend_in_groups(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    masks: list[Tensor],
    scale: float,
    softcap: float,
    sink: Tensor | None,
) -> Tensor:
    """Give each group of heads an axis of its own. A `sink` is the score of a key that has no value."""
    groups = key.shape[1]

    def grouped(x: Tensor) -> Tensor:
        if x.shape[1] == 1:
            return x.unsqueeze(1)
        return x.reshape((x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))

    sinks = None if sink is None else grouped(sink.reshape((1, -1, 1, 1)))
    parts = grouped(query), key.unsqueeze(2), value.unsqueeze(2)
    return attend(*parts, list(map(grouped, masks)), scale, softcap, sinks).flatten(1, 2).to(query.dtype)


def _bias_from(bias: Tensor, scores: tuple[Size, ...], columns: Tensor | None) -> Tensor:
    """Return the bias of each key. `columns` has the keys' positions, if those do not count from 0."""
    if bias.ndim != 4 or broadcast_shapes(scores, bias.shape) != scores:
        raise ShapeError(f"an attention_bias of shape {bias.shape} does not fit scores of shape {scores}")
    if columns is None:
        return bias
    rows = scores[0], *bias.shape[1:3]
    places = functions.clamp(columns, max=scores[3] - 1).expand((*rows, columns.shape[3]))
    return functions.gather(bias.expand((*rows, scores[3])), 3, places)


@microsoft("GroupQueryAttention")
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | CallersCache | None,
    past_value: Tensor | CallersCache | None,
    seqlens_k: Tensor,
    total_sequence_length: Sizes,
    cos_cache: Statistic | None = None,
    sin_cache: Statistic | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Statistic | None = None,
    v_scale: Statistic | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Tensor, Tensor, Tensor]:
    """`seqlens_k` is the place of each row's last token. A first prompt may be padded on the right.

    So may any chunk, if `query_seqlens` counts its tokens. A layer that borrows the cache of another has keys
    and values of length 0: its past has them all.
    """
    refuse("GroupQueryAttention", qk_output=qk_output)
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise ModelError("keys and values must be given together")
    if (q_norm_weight is None) != (k_norm_weight is None):
        raise ModelError("q_norm_weight and k_norm_weight must be given together")
    if not causal and local_window_size >= 0:
        raise ModelError("local_window_size needs causal attention")
    if kv_num_heads < 1 or num_heads % kv_num_heads:
        raise ShapeError(f"{num_heads} heads do not divide into {kv_num_heads} groups")
    if key is None or value is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        query, key, value = functions.split(split_heads(query, sum(counts)), counts, 1)
    else:
        query = split_heads(query, num_heads)
        key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    batch, _, length, features = query.shape
    device, added = query.device, key.shape[2]
    if value.shape[2] != added or (added != length and (added != 0 or past_key is None)):
        raise ShapeError(
            f"keys and values must be as long as the {length} queries, or empty beside a past, "
            f"got {added} and {value.shape[2]}"
        )
    total = single("total_sequence_length", total_sequence_length)
    ends = seqlens_k.to(dtypes.int64).reshape((batch, 1, 1)) + 1
    check(
        (ends >= 0) & (ends <= total), IndexRangeError, "seqlens_k is out of range for total_sequence_length"
    )
    if query_seqlens is None:
        firsts, starts = functions.clamp(ends - length, min=0), functions.clamp(ends - added, min=0)
    else:
        firsts = starts = ends - query_seqlens.reshape((batch, 1, 1))
        fits = (starts >= 0) & (starts <= ends) & (ends - starts <= added)
        check(fits, IndexRangeError, "query_seqlens is out of range")
    places = firsts + positions(length, device)

    if q_norm_weight is not None:
        query = functions.rms_norm(query, (features,), q_norm_weight, q_norm_epsilon or qk_norm_epsilon)
        key = functions.rms_norm(key, (features,), k_norm_weight, k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        angles = places.reshape((batch, length))
        if isinstance(past_key, CallersCache):
            angles = past_key.angles
        elif position_ids is not None:
            is_first_prompt = functions.tensor_of_sizes((total - length,), (), device) == 0
            angles = _given_places(position_ids, batch, length, is_first_prompt & (query_seqlens is None))
        elif query_seqlens is not None:  # Padding may lie past the end of the tables.
            angles = functions.minimum(angles, functions.clamp(ends.reshape((batch, 1)) - 1, min=0))
        query, key = (
            rotate(x, angles.narrow(1, 0, x.shape[2]), cos_cache, sin_cache, bool(rotary_interleaved))
            for x in (query, key)
        )

    storages = (
        _storage(past_key, key, k_scale, k_quant_type, kv_cache_bit_width),
        _storage(past_value, value, v_scale, v_quant_type, kv_cache_bit_width),
    )
    news = [storage.encode(x) for storage, x in zip(storages, (key, value))]
    columns = None
    if isinstance(past_key, CallersCache):
        presents = seen = list(past_key.extend(*map(Storage.decode, storages, news)))
    else:
        pasts = [
            x if isinstance(x, Tensor) else new[:, :, :0] for x, new in zip((past_key, past_value), news)
        ]
        window = local_window_size if sliding_window_cache else None
        presents, stored, columns = caches.extended(pasts, news, starts, ends, total, window)
        seen = list(map(Storage.decode, storages, stored))

    keys = positions(total, device) if columns is None else columns
    stops = functions.minimum(places + 1, ends).unsqueeze(3) if causal else ends.unsqueeze(3)
    masks = [keys < stops]
    if local_window_size >= 0:
        masks = [masks[0] & (keys >= stops - local_window_size)]
    if attention_bias is not None:
        masks.insert(0, _bias_from(attention_bias, (batch, num_heads, length, total), columns))
    if head_sink is None and smooth_softmax == 1:
        head_sink = functions.zeros((1,), device=device)
    scale = scale or 1 / math.sqrt(int(features))
    result = _attend_in_groups(query, seen[0], seen[1], masks, scale, softcap, head_sink)
    return join_heads(result), presents[0], presents[1]
