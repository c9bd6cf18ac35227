"""Scaled dot-product attention.

It is a matmul, work along the last axis, and a matmul: the compiler tiles that over blocks of rows, so
that the matrix of scores never exists.
"""

from __future__ import annotations

import math

from rushlight.core import dtypes, sizes
from rushlight.core.errors import DTypeError, ShapeError
from rushlight.core.sizes import Shape, Size
from rushlight.functions.creation.factories import positions
from rushlight.functions.elementwise.comparison import where
from rushlight.functions.linear_algebra.products import matmul
from rushlight.functions.networks.dropouts import check_probability, draw, drop
from rushlight.functions.reducing.probabilities import masked_softmax
from rushlight.functions.shaping.shapes import expand, reshape, transpose, unsqueeze
from rushlight.primitives.primitive import common_dtype
from rushlight.tensors.autograd.old_values import keeps_old_values
from rushlight.tensors.dispatch import composition
from rushlight.tensors.promotion import cast, require_floating, widen
from rushlight.tensors.tensor import Tensor


def _with_heads(x: Tensor, heads: Size) -> Tensor:
    """Repeat each head for the group of queries that shares it."""
    *batch, own, length, features = x.shape
    repeated = expand(unsqueeze(x, -3), (*batch, own, heads // own, length, features))
    return reshape(repeated, (*batch, heads, length, features))


def attention_weights(
    query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float
) -> Tensor:
    """How much each query attends to each key. A query that may see none gets zeros."""
    scores = matmul(widen(query), transpose(widen(key), -2, -1)) * scale
    if mask is not None:
        is_choice = mask.dtype is dtypes.bool
        scores = where(mask, scores, -math.inf) if is_choice else scores + cast(mask, scores.dtype)
    if is_causal:
        rows, columns = scores.shape[-2:]
        is_seen = positions(columns, query.device) <= positions(rows, query.device, trailing=1)
        scores = where(is_seen, scores, -math.inf)
    return masked_softmax(scores, axes=(scores.ndim - 1,))


@composition
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    draws: Tensor | None,
    *,
    dropout: float,
    is_causal: bool,
    scale: float,
    is_grouped: bool,
) -> Tensor:
    # Only heads of a fixed size are tiled.
    for x in (query, key, value):
        int(x.shape[-1])
    if is_grouped:
        key, value = _with_heads(key, query.shape[-3]), _with_heads(value, query.shape[-3])
    weights = attention_weights(query, key, mask, is_causal, scale)
    if draws is not None:
        weights = drop(weights, draws, p=dropout)
    return cast(matmul(weights, widen(value)), query.dtype)


def _shape_of_scores(query: Tensor, key: Tensor, value: Tensor, is_grouped: bool) -> Shape:

    def shapes() -> str:
        return f"query {query.shape}, key {key.shape} and value {value.shape}"

    if min(query.ndim, key.ndim, value.ndim) < 2 + is_grouped:
        raise ShapeError(f"attention needs at least {2 + is_grouped} axes, got {shapes()}")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ShapeError(f"keys must be as wide as the queries and as many as the values, got {shapes()}")
    if is_grouped and any(x.shape[-3] == 0 or query.shape[-3] % x.shape[-3] != 0 for x in (key, value)):
        raise ShapeError(f"the heads of the keys and values must divide those of the queries, got {shapes()}")
    batch = (*key.shape[:-3], 1) if is_grouped else key.shape[:-2]
    return (*sizes.broadcast_shapes(query.shape[:-2], batch), query.shape[-2], key.shape[-2])


def _check_mask(mask: Tensor, query: Tensor, scores: Shape) -> None:
    if mask.dtype not in (dtypes.bool, dtypes.float32, query.dtype):
        raise DTypeError(f"attn_mask must be bool, float32 or the query's dtype, got {mask.dtype.name}")
    if sizes.broadcast_shapes(scores, mask.shape) != scores:
        raise ShapeError(f"a mask of shape {mask.shape} does not fit scores of shape {scores}")


@keeps_old_values
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, over (..., heads, length, features).

    A bool mask is true where a query may see a key. With `is_causal`, query `i` sees keys 0 to `i`. A query
    that sees no key gives zeros. With `enable_gqa`, groups of consecutive heads share keys and values.
    """
    common_dtype("attention", query, key, value)
    require_floating("attention", query)
    check_probability(dropout_p)
    scores = _shape_of_scores(query, key, value, enable_gqa)
    if attn_mask is not None:
        _check_mask(attn_mask, query, scores)
    return _attention(
        query,
        key,
        value,
        attn_mask,
        draw(scores, query.device) if dropout_p else None,
        dropout=dropout_p,
        is_causal=bool(is_causal),
        scale=1 / math.sqrt(int(query.shape[-1]) or 1) if scale is None else scale,
        is_grouped=enable_gqa,
    )
