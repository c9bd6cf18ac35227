"""Layer norms, joined with the sums that come before them. "Simplified" is the root-mean-square norm."""

from __future__ import annotations

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.errors import ShapeError
from rushlight.core.sizes import broadcast_shapes, normalise_axis
from rushlight.functions.creation.factories import positions
from rushlight.onnx.element_types import dtype_of
from rushlight.onnx.operators.microsoft.common import microsoft, need_axes, with_bias
from rushlight.onnx.operators.normalisation import layer_normalization, rms_normalization
from rushlight.onnx.registry import Context, operator
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor

# LayerNormalization was ONNX Runtime's own, in the default domain, before opset 17 adopted it.
operator("LayerNormalization", since=1)(layer_normalization)


def _inverse_root_power(x: Tensor, axis: int, epsilon: float) -> Tensor:
    axes = tuple(range(normalise_axis(axis, x.ndim), x.ndim))
    return functions.rsqrt(functions.mean(functions.square(widen(x)), axes, keepdim=True) + epsilon)


@operator("SimplifiedLayerNormalization", since=1)
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1, context: Context
) -> tuple[Tensor, ...]:
    result = rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type).to(scale.dtype)
    if context.output_count == 1:
        return (result,)
    return result, _inverse_root_power(x, axis, epsilon).to(dtype_of(stash_type))


def _skipped(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    need_axes("the input", x, 2, 3)
    if broadcast_shapes(x.shape, skip.shape) != x.shape:
        raise ShapeError(f"a skip of shape {skip.shape} does not fit an input of shape {x.shape}")
    return with_bias(widen(x), bias) + skip


@microsoft("SkipLayerNormalization")
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    context: Context,
) -> tuple[Tensor, ...]:
    """The outputs are the norm, the mean, the inverse deviation, and the sum that was normalised."""
    total = _skipped(x, skip, bias)
    result = functions.layer_norm(total, x.shape[-1:], gamma, beta, epsilon).to(x.dtype)
    if context.output_count == 1:
        return (result,)
    mean = functions.mean(total, -1, keepdim=True)
    return result, mean, _inverse_root_power(total - mean, -1, epsilon), total.to(x.dtype)


@microsoft("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    context: Context,
) -> tuple[Tensor, ...]:
    total = _skipped(x, skip, bias)
    result = functions.rms_norm(total, x.shape[-1:], gamma, epsilon).to(x.dtype)
    if context.output_count == 1:
        return (result,)
    inverse = _inverse_root_power(total, -1, epsilon)
    return result, functions.zeros_like(inverse), inverse, total.to(x.dtype)


@microsoft("EmbedLayerNormalization")
def embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    word_embedding: Tensor,
    position_embedding: Tensor,
    segment_embedding: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """BERT's embeddings: their norm, each row's count of tokens, and their sum.

    `mask_index_type` only tells shape inference whether the count is used.
    """
    need_axes("input_ids", input_ids, 2)
    if (segment_ids is None) != (segment_embedding is None):
        raise ShapeError("segment_ids and segment_embedding must be given together")
    places = positions(input_ids.shape[1], input_ids.device) if position_ids is None else position_ids
    total = widen(functions.embedding(input_ids, word_embedding))
    total = total + functions.embedding(places, position_embedding)
    if segment_ids is not None and segment_embedding is not None:
        total = total + functions.embedding(segment_ids, segment_embedding)
    return *normalised_embeddings(total, gamma, beta, mask, epsilon), total


def normalised_embeddings(
    total: Tensor, gamma: Tensor, beta: Tensor, mask: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor]:
    """Return the norm of the summed embeddings, and each row's count of tokens."""
    if mask is None:
        counts = functions.zeros(total.shape[:1], dtype=dtypes.int32, device=total.device)
    else:
        counts = functions.sum(mask == 1, 1, dtype=dtypes.int32)
    return functions.layer_norm(total, total.shape[-1:], gamma, beta, epsilon), counts
