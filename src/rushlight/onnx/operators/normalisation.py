"""Normalisation layers."""

from __future__ import annotations

from rushlight.core import sizes
from rushlight.core.errors import ShapeError, UnsupportedError
from rushlight.core.sizes import normalise_axis
from rushlight.eager import functions
from rushlight.eager.tensor import Tensor
from rushlight.onnx.element_types import dtype_of
from rushlight.onnx.operators.arguments import need_rank
from rushlight.onnx.registry import Context, Statistic, operator


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """`x` in at least the precision that the model asks for its statistics."""
    dtype = dtype_of(stash_type)
    return x.to(dtype) if dtype.bits > x.dtype.bits else x


def _is_plain_weight(x: Tensor, axis: int, weight: Tensor | None) -> bool:
    """Whether it has the dtype of `x` and the shape of its axes from `axis` on, as PyTorch requires."""
    return weight is None or (weight.dtype is x.dtype and sizes.same_shape(weight.shape, x.shape[axis:]))


@operator("LayerNormalization", since=17)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    context: Context,
) -> tuple[Tensor, ...]:
    axis, wide = normalise_axis(axis, x.ndim), _stashed(x, stash_type)
    if _is_plain_weight(wide, axis, scale) and _is_plain_weight(wide, axis, bias):
        result = functions.layer_norm(x, x.shape[axis:], scale, bias, epsilon)
    else:
        result = functions.layer_norm(wide, x.shape[axis:], eps=epsilon).to(x.dtype) * scale
        result = result if bias is None else result + bias
    if context.output_count == 1:
        return (result,)
    axes = tuple(range(axis, x.ndim))
    mean = functions.mean(wide, axes, keepdim=True)
    variance = functions.mean(functions.square(wide - mean), axes, keepdim=True)
    return result, mean.to(dtype_of(stash_type)), functions.rsqrt(variance + epsilon).to(dtype_of(stash_type))


@operator("RMSNormalization", since=23)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    axis, wide = normalise_axis(axis, x.ndim), _stashed(x, stash_type)
    if _is_plain_weight(wide, axis, scale):
        return functions.rms_norm(wide, x.shape[axis:], scale, epsilon)
    return functions.rms_norm(wide, x.shape[axis:], eps=epsilon).to(scale.dtype) * scale


@operator("BatchNormalization", since=7)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Statistic,
    variance: Statistic,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    """`momentum` bears only on training."""
    if training_mode or not spatial:
        raise UnsupportedError("BatchNormalization is supported only with training_mode=0 and spatial=1")
    channels = x.unsqueeze(1) if x.ndim == 1 else x
    result = functions.batch_norm(channels, mean, variance, scale, bias, training=False, eps=epsilon)
    return result.squeeze(1) if x.ndim == 1 else result


def _scaled_by_channel(normalised: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    channels = normalised.shape[1]
    if not scale.shape == bias.shape == (channels,):
        raise ShapeError(
            f"{channels} channels need as many scales and biases, got {scale.shape} and {bias.shape}"
        )
    shape = (channels, *[1] * (normalised.ndim - 2))
    return normalised * scale.reshape(shape) + bias.reshape(shape)


@operator("InstanceNormalization", since=6)
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    need_rank("InstanceNormalization", x, 3)
    return _scaled_by_channel(functions.layer_norm(x, x.shape[2:], eps=epsilon), scale, bias)


@operator("GroupNormalization", since=21)
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5, num_groups: int, stash_type: int = 1
) -> Tensor:
    need_rank("GroupNormalization", x, 2)
    batch, channels, *extents = x.shape
    if num_groups < 1 or channels % num_groups != 0:
        raise ShapeError(f"{channels} channels do not divide into {num_groups} groups")
    length = channels // num_groups * sizes.product(extents)
    groups = _stashed(x, stash_type).reshape((batch, num_groups, length))
    normalised = functions.layer_norm(groups, (length,), eps=epsilon)
    return _scaled_by_channel(normalised.reshape(x.shape).to(x.dtype), scale, bias)
