"""A decoder's attention: heads that share keys, and a cache in which each row has its own length."""

from __future__ import annotations

import math

from rushlight import functions
from rushlight.core import dtypes, sizes
from rushlight.core.errors import ModelError, ShapeError
from rushlight.core.sizes import Size
from rushlight.functions.creation.factories import positions
from rushlight.functions.networks.attention import attend, scaled_dot_product_attention
from rushlight.onnx.operators.arguments import single
from rushlight.onnx.operators.microsoft.common import join_heads, microsoft, refuse, split_heads
from rushlight.onnx.operators.microsoft.rotation import rotate
from rushlight.onnx.registry import Sizes, Statistic
from rushlight.tensors.tensor import Tensor


def _appended(past: Tensor | None, new: Tensor, starts: Tensor, total: Size) -> Tensor:
    """The cache with each row's new entries from its start on, and zeros after them."""
    batch, heads, length, features = new.shape
    past = new[:, :, :0] if past is None else past
    held = past.shape[2]
    blank = functions.zeros((batch, heads, 1, features), dtype=new.dtype, device=new.device)
    entries = functions.cat((past, new, blank), 2)
    capacity = sizes.maximum(held, total)
    places = positions(capacity, new.device, trailing=1)
    sources = functions.where(places < starts, places, held + functions.clamp(places - starts, max=length))
    # A row that claims more than the cache has would lose entries unseen. Let the gather refuse it.
    fits = (starts <= held) & (starts + length <= capacity)
    sources = functions.where(fits, sources, starts + entries.shape[2])
    return functions.gather(entries, 2, sources.expand((batch, heads, capacity, features)))


def _given_places(position_ids: Tensor, batch: Size, length: Size, total: Size) -> Tensor:
    """Return each token's place. In a first prompt, every row counts on from the very first id."""
    if position_ids.shape != (batch, length):
        raise ShapeError(f"position_ids must have shape {(batch, length)}, got {position_ids.shape}")
    device = position_ids.device
    is_first_prompt = functions.tensor_of_sizes((total - length,), (), device) == 0
    counted = position_ids.narrow(0, 0, 1).narrow(1, 0, 1) + positions(length, device)
    return functions.where(is_first_prompt, counted, position_ids)


def _attend_adjusted(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float, softcap: float, sink: Tensor | None
) -> Tensor:
    """Attention whose scores are capped, or compete with a `sink`: the score of a key that has no value."""
    group = int(query.shape[1] // key.shape[1])
    key, value = (functions.repeat_interleave(x, group, 1) for x in (key, value))
    sinks = None if sink is None else sink.reshape((-1, 1, 1))
    return attend(query, key, value, [bias], scale, softcap, sinks).to(query.dtype)


@microsoft("GroupQueryAttention")
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Sizes,
    cos_cache: Statistic | None = None,
    sin_cache: Statistic | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    *,
    causal: int = 1,
    do_rotary: int = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """`seqlens_k` is the place of each row's last token. A first prompt may be padded on the right.

    A layer that borrows the cache of another has keys and values of length 0: its past has them all.
    """
    refuse("GroupQueryAttention", k_scale=k_scale, v_scale=v_scale)
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise ModelError("keys and values must be given together")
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
    ends = seqlens_k.to(dtypes.int64).reshape((batch, 1, 1, 1)) + 1
    places = functions.clamp(ends - length, min=0) + positions(length, device, trailing=1)

    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        angles = places.reshape((batch, length))
        if position_ids is not None:
            angles = _given_places(position_ids, batch, length, total)
        query, key = (
            rotate(x, angles.narrow(1, 0, x.shape[2]), cos_cache, sin_cache, bool(rotary_interleaved))
            for x in (query, key)
        )
    starts = functions.clamp(ends - added, min=0)
    key, value = _appended(past_key, key, starts, total), _appended(past_value, value, starts, total)

    columns = positions(total, device)
    stops = functions.minimum(places + 1, ends) if causal else ends
    is_seen = columns < stops
    if local_window_size >= 0:
        is_seen = is_seen & (columns >= stops - local_window_size)
    bias = functions.where(is_seen, 0.0 if attention_bias is None else attention_bias, -math.inf)
    used = functions.narrow(key, 2, 0, total), functions.narrow(value, 2, 0, total)
    scale = scale or 1 / math.sqrt(int(features))
    if head_sink is None and smooth_softmax == 1:
        head_sink = functions.zeros((1,), device=device)
    if softcap > 0 or head_sink is not None:
        result = _attend_adjusted(query, *used, bias, scale, softcap, head_sink)
    else:
        result = scaled_dot_product_attention(query, *used, bias, scale=scale, enable_gqa=True)
    return join_heads(result), key, value
