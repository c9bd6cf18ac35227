"""Attention with padding masks, and a cache that grows by joining."""

from __future__ import annotations

import math

from rushlight import functions
from rushlight.core import sizes
from rushlight.core.errors import ModelError, ShapeError
from rushlight.core.sizes import Size
from rushlight.functions.creation.factories import positions
from rushlight.functions.networks.attention import scaled_dot_product_attention
from rushlight.onnx.operators.microsoft.common import (
    join_heads,
    microsoft,
    need_axes,
    refuse,
    split_heads,
    with_bias,
)
from rushlight.onnx.registry import Context
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor


def _unpadded(mask: Tensor, batch: Size, keys: Size) -> Tensor:
    """Which keys are not padding, in a shape that broadcasts over (batch, heads, queries, keys)."""
    need_axes("the mask", mask, 1, 2, 3)
    if mask.ndim > 1:
        return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    # A vector holds where each row ends. Then may come where each starts, or offsets that say nothing new.
    places, bounds = positions(keys, mask.device), mask[:, None, None, None]
    if mask.shape[0] == batch or mask.shape[0] == 3 * batch + 2:
        return places < bounds[:batch]
    if mask.shape[0] == 2 * batch:
        return (places < bounds[:batch]) & (places >= bounds[batch:])
    raise ShapeError(f"a mask of shape {mask.shape} does not fit a batch of {batch}")


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    causal_offset: Size | None,
    mask_filter_value: float,
    scale: float,
) -> Tensor:
    """Padding only has `mask_filter_value` added to its scores, so a row of nothing else still attends."""
    batch, _, queries, _ = query.shape
    keys, device, dtype = key.shape[2], query.device, widen(query).dtype
    if mask is not None:
        padding = functions.where(_unpadded(mask, batch, keys), 0.0, mask_filter_value).to(dtype)
        bias = padding if bias is None else padding + bias
    if causal_offset is not None:
        lasts = positions(queries, device, trailing=1) + causal_offset
        if not sizes.provably_equal(queries + causal_offset, keys):  # The last query sees any keys left over.
            lasts = lasts + (lasts == queries + causal_offset - 1) * keys
        is_seen = positions(keys, device) <= lasts
        bias = is_seen if bias is None else functions.where(is_seen, bias, -math.inf)
    return join_heads(scaled_dot_product_attention(query, key, value, bias, scale=scale or None))


@microsoft("Attention")
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: tuple[int, ...] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    context: Context,
) -> tuple[Tensor, ...]:
    """Self-attention with its three projections. The cache stacks the keys on the values."""
    refuse(
        "Attention",
        do_rotary=do_rotary,
        past_present_share_buffer=past_present_share_buffer,
        past_sequence_length=past_sequence_length,
    )
    need_axes("the weights", weights, 2)
    return attend_to_projections(
        with_bias(functions.matmul(x, weights), bias),
        mask_index,
        past,
        attention_bias,
        mask_filter_value=mask_filter_value,
        num_heads=num_heads,
        qkv_hidden_sizes=qkv_hidden_sizes,
        scale=scale,
        unidirectional=unidirectional,
        context=context,
    )


def attend_to_projections(
    projected: Tensor,
    mask_index: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None = None,
    *,
    mask_filter_value: float,
    num_heads: int,
    qkv_hidden_sizes: tuple[int, ...] = (),
    scale: float,
    unidirectional: int,
    context: Context,
) -> tuple[Tensor, ...]:
    """Return Attention's outputs, given its queries, keys and values side by side."""
    widths = qkv_hidden_sizes or (projected.shape[-1] // 3,) * 3
    if len(widths) != 3 or sum(widths) != projected.shape[-1]:
        raise ShapeError(
            f"{projected.shape[-1]} columns of weights are not three projections of widths {widths}"
        )
    query, key, value = (split_heads(part, num_heads) for part in functions.split(projected, widths, -1))
    if past is not None:
        need_axes("past", past, 5)
        key, value = functions.cat((past[0], key), 2), functions.cat((past[1], value), 2)
    result = _attend(
        query,
        key,
        value,
        mask_index,
        attention_bias,
        causal_offset=key.shape[2] - query.shape[2] if unidirectional else None,
        mask_filter_value=mask_filter_value,
        scale=scale,
    )
    return (result,) if context.output_count == 1 else (result, functions.stack((key, value)))


def _unpacked(packed: Tensor, count: int) -> list[Tensor]:
    """The parts of (batch, length, heads, count, features), each as (batch, length, heads * features)."""
    if packed.ndim != 5 or packed.shape[3] != count:
        raise ShapeError(f"shape {packed.shape} is not (batch, length, heads, {count}, features)")
    return [part.flatten(2) for part in functions.unbind(packed, 3)]


@microsoft("MultiHeadAttention")
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Keys and values that are already split into heads come from a cache, and have had their bias."""
    refuse(
        "MultiHeadAttention", past_sequence_length=past_sequence_length, cache_indirection=cache_indirection
    )
    if key is None:
        query, key, value = _unpacked(query, 3)
    elif value is None:
        key, value = _unpacked(key, 2)
    if (past_key is None) != (past_value is None):
        raise ModelError("past_key and past_value must be given together")
    width = query.shape[-1]
    biases = (None,) * 3 if bias is None else (bias[:width], bias[width : 2 * width], bias[2 * width :])
    query, key, value = (
        part if part.ndim == 4 else split_heads(with_bias(part, own), num_heads)
        for part, own in zip((query, key, value), biases)
    )
    cached: Size = 0
    if past_key is not None and past_value is not None:
        key, value = functions.cat((past_key, key), 2), functions.cat((past_value, value), 2)
        cached = past_key.shape[2]
    result = _attend(
        query,
        key,
        value,
        key_padding_mask,
        attention_bias,
        causal_offset=cached if unidirectional else None,
        mask_filter_value=mask_filter_value,
        scale=scale,
    )
    return result, key, value
