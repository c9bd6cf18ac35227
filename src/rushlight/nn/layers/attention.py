"""Attention with several heads."""

from __future__ import annotations

import math

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.errors import DTypeError, ShapeError
from rushlight.core.sizes import Size
from rushlight.functions import cat, matmul, where
from rushlight.functions.networks.attention import attention_weights
from rushlight.nn import functional, init
from rushlight.nn.layers.common import Place, add_optional_parameter
from rushlight.nn.layers.dense import Linear
from rushlight.nn.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.tensors.promotion import cast
from rushlight.tensors.tensor import Tensor


class NonDynamicallyQuantizableLinear(Linear):
    """A `Linear`, under the name that PyTorch prints for attention's output projection."""


def _as_bias(name: str, mask: Tensor, dtype: DType) -> Tensor:
    """A mask as a term of the scores. A bool one is true where attention is not allowed."""
    if mask.dtype is dtypes.bool:
        return where(mask, cast(-math.inf, dtype), cast(0, dtype))
    if not mask.dtype.is_floating_point:
        raise DTypeError(f"{name} must be bool or floating-point, got {mask.dtype.name}")
    return cast(mask, dtype)


class MultiheadAttention(Module):
    """Project queries, keys and values, attend in `num_heads` heads, and project the joined results.

    Inputs are (length, [batch,] features), or with `batch_first` ([batch,] length, features).
    """

    in_proj_weight: Parameter | None
    in_proj_bias: Parameter | None
    bias_k: Parameter | None
    bias_v: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Place = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if embed_dim < 1 or num_heads < 1 or embed_dim % num_heads:
            raise ValueError(
                f"embed_dim must be a positive multiple of num_heads, got {embed_dim} and {num_heads}"
            )
        self.embed_dim = embed_dim
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.num_heads = num_heads
        self.head_dim = embed_dim // num_heads
        self.dropout = dropout
        self.add_zero_attn = add_zero_attn
        self.batch_first = batch_first
        is_packed = self.kdim == self.vdim == embed_dim
        for name, is_wanted, shape in (
            ("in_proj_weight", is_packed, (3 * embed_dim, embed_dim)),
            ("q_proj_weight", not is_packed, (embed_dim, embed_dim)),
            ("k_proj_weight", not is_packed, (embed_dim, self.kdim)),
            ("v_proj_weight", not is_packed, (embed_dim, self.vdim)),
            ("in_proj_bias", bias, (3 * embed_dim,)),
            ("bias_k", add_bias_kv, (1, 1, embed_dim)),
            ("bias_v", add_bias_kv, (1, 1, embed_dim)),
        ):
            add_optional_parameter(self, name, is_wanted, shape, device, dtype)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name in ("bias_k", "bias_v"):
                init.xavier_normal_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key is value:
            return list(functional.linear(query, packed, bias).chunk(3, -1))
        weights = (
            (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
            if packed is None
            else packed.chunk(3)
        )
        biases = (None,) * 3 if bias is None else bias.chunk(3)
        return list(map(functional.linear, (query, key, value), weights, biases))

    def _in_heads(self, x: Tensor) -> Tensor:
        """A projected input as (batch, heads, length, features)."""
        x = x.unsqueeze(0) if x.ndim == 2 else x if self.batch_first else x.transpose(0, 1)
        return x.unflatten(-1, (self.num_heads, self.head_dim)).transpose(1, 2)

    def _extended(self, x: Tensor, learned: Tensor | None) -> Tensor:
        """Keys or values, followed by the learned one and the one of zeros if this layer has them."""
        if learned is not None:
            x = cat([x, self._in_heads(learned).expand(x.shape[0], -1, -1, -1)], 2)
        return functional.pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x

    def _bias(
        self, attn_mask: Tensor | None, key_padding_mask: Tensor | None, queries: Tensor, keys: Size
    ) -> Tensor | None:
        """The sum of both masks, in a shape that broadcasts to (batch, heads, queries, keys)."""
        batch, heads, length, _ = queries.shape
        bias = None
        if attn_mask is not None:
            bias = _as_bias("attn_mask", attn_mask, queries.dtype)
            wanted = (batch * heads, length, keys) if bias.ndim == 3 else (length, keys)
            if bias.shape != wanted:
                raise ShapeError(f"attn_mask must have shape {wanted}, got {bias.shape}")
            if bias.ndim == 3:
                bias = bias.reshape(batch, heads, length, keys)
        if key_padding_mask is not None:
            padding = _as_bias("key_padding_mask", key_padding_mask, queries.dtype)
            if (padding.shape if padding.ndim > 1 else (1, *padding.shape)) != (batch, keys):
                raise ShapeError(f"key_padding_mask must have shape {(batch, keys)}, got {padding.shape}")
            padding = padding.reshape(batch, 1, 1, keys)
            bias = padding if bias is None else bias + padding
        return bias

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result, and the weights of attention if they are needed: it is faster without.

        A bool mask is true where attention is not allowed. `is_causal` promises that `attn_mask` is causal.
        """

        def shapes() -> str:
            return f"query {query.shape}, key {key.shape} and value {value.shape}"

        if query.ndim not in (2, 3) or key.ndim != query.ndim or key.shape[:-1] != value.shape[:-1]:
            raise ShapeError(
                f"attention needs inputs of 2 or 3 axes, and a value for each key, got {shapes()}"
            )
        if is_causal and attn_mask is None:
            raise ShapeError("is_causal describes attn_mask, which must be given with it")
        queries, keys, values = map(self._in_heads, self._projected(query, key, value))
        if queries.shape[0] != keys.shape[0]:
            raise ShapeError(f"attention needs equally long batches, got {shapes()}")
        given, added = keys.shape[2], (self.bias_k is not None) + self.add_zero_attn
        keys, values = self._extended(keys, self.bias_k), self._extended(values, self.bias_v)
        is_causal = is_causal and not added
        bias = self._bias(None if is_causal else attn_mask, key_padding_mask, queries, given)
        if bias is not None and added:
            bias = functional.pad(bias, (0, added))

        dropout, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            weights = attention_weights(queries, keys, bias, is_causal, self.head_dim**-0.5)
            weights = cast(functional.dropout(weights, dropout), queries.dtype)
            mixed = matmul(weights, values)
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            mixed = functional.scaled_dot_product_attention(queries, keys, values, bias, dropout, is_causal)
        joined = mixed.transpose(1, 2).flatten(2)
        if query.ndim == 2:
            return self.out_proj(joined.squeeze(0)), None if weights is None else weights.squeeze(0)
        return self.out_proj(joined if self.batch_first else joined.transpose(0, 1)), weights
