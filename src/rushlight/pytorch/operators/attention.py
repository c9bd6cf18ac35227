"""Scaled dot-product attention, which stays one operation in both directions."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from rushlight import functions
from rushlight.core import dtypes
from rushlight.functions.networks import attention
from rushlight.functions.networks.attention import attention_logits, scaled_dot_product_attention
from rushlight.pytorch.operators.gradients import pull_back
from rushlight.pytorch.registry import REWRITES, Deferred, operator, same_as_aten
from rushlight.tensors.tensor import Tensor

same_as_aten(attention, "scaled_dot_product_attention")


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    is_grouped = query.shape[1] != key.shape[1]
    return scaled_dot_product_attention(query, key, value, mask, 0.0, is_causal, scale, is_grouped)


@operator(
    "aten._scaled_dot_product_flash_attention_for_cpu.default",
    limit=lambda node, arguments: "with dropout" if arguments["dropout_p"] else None,
)
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Deferred]:
    def logsumexp() -> Tensor:
        masks = [] if attn_mask is None else [attn_mask]
        if is_causal:
            masks.append(query.new_ones((query.shape[2], key.shape[2]), dtype=dtypes.bool).tril())
        keys = key.repeat_interleave(query.shape[1] // key.shape[1], 1)
        factor = 1 / math.sqrt(query.shape[3]) if scale is None else scale
        totals = attention_logits(query, keys, masks, factor).logsumexp(-1)
        return functions.where(
            totals == -math.inf, 0, totals
        )  # As PyTorch has it for a query that sees no key.

    return _attention(query, key, value, attn_mask, is_causal, scale), logsumexp


# PyTorch's backward operator reads the forward's logsumexp, which our kernels neither give nor need. A graph
# that saved it would have to compute all the scores again. So an operator without that input takes its place.
_LIBRARY = torch.library.Library("rushlight", "FRAGMENT")
_LIBRARY.define(
    "attention_backward(Tensor grad, Tensor query, Tensor key, Tensor value, Tensor? mask, bool is_causal, "
    "float? scale) -> (Tensor, Tensor, Tensor)"
)
_FLASH = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_FLASH_BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default


@operator("rushlight.attention_backward.default")
def attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
) -> tuple[Tensor, ...]:
    forward = functools.partial(_attention, mask=mask, is_causal=is_causal, scale=scale)
    return pull_back(forward, grad, query, key, value)


def _backward_in_pytorch(
    grad: Any, query: Any, key: Any, value: Any, mask: Any, is_causal: bool, scale: Any
) -> Any:
    """Define the operator for PyTorch, which needs its results' shapes and strides."""
    saved = _FLASH(query, key, value, 0.0, is_causal, attn_mask=mask, scale=scale)
    return _FLASH_BACKWARD(grad, query, key, value, *saved, 0.0, is_causal, attn_mask=mask, scale=scale)


def _without_saved_results(*arguments: Any, attn_mask: Any = None, scale: Any = None) -> Any:
    grad, query, key, value, _, _, _, is_causal = arguments
    return torch.ops.rushlight.attention_backward(grad, query, key, value, attn_mask, is_causal, scale)


_LIBRARY.impl("attention_backward", _backward_in_pytorch, "CompositeExplicitAutograd")
REWRITES[_FLASH_BACKWARD] = _without_saved_results
