"""What ONNX Runtime's quantisers make of an LSTM, of attention, of embeddings and of pools."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from rushlight import functions
from rushlight.core.errors import ModelError, ShapeError
from rushlight.functions.creation.factories import positions
from rushlight.onnx.operators.arguments import need_rank, scalar
from rushlight.onnx.operators.microsoft.attention import attend_to_projections
from rushlight.onnx.operators.microsoft.common import microsoft, need_axes, refuse
from rushlight.onnx.operators.microsoft.normalisation import normalised_embeddings
from rushlight.onnx.operators.pools import max_pool
from rushlight.onnx.operators.quantisation import dequantize_linear, encode
from rushlight.onnx.operators.quantised_products import dynamic_quantize_matmul, matmul_integer_to_float
from rushlight.onnx.operators.recurrence import RecurrentLayer, run_lstm
from rushlight.onnx.operators.reductions import distinct_reduced_axes
from rushlight.onnx.registry import Context, Setting
from rushlight.tensors.tensor import Tensor

_Integers = tuple[int, ...]


@dataclass
class _QuantisedLayer(RecurrentLayer):
    """A layer whose `w` and `r` are codes. What they multiply is quantised over its whole range."""

    #: The scales and the zero points, with a number or a row for each direction.
    w_coding: tuple[Tensor, Tensor]
    r_coding: tuple[Tensor, Tensor]

    def __post_init__(self) -> None:
        super().__post_init__()
        count, rows = self.w.shape[:2]
        for part in (*self.w_coding, *self.r_coding):
            if part.shape not in ((count,), (count, rows)):
                raise ShapeError(
                    f"scales and zero points must have shape {(count,)} or {(count, rows)}, got {part.shape}"
                )
        if (
            self.lengths is not None and self.x.shape[1] > 0
        ):  # Steps that no row takes must not widen the range.
            is_taken = positions(self.x.shape[0], self.x.device, trailing=2) < self.lengths.amax(0)
            self.x = functions.where(is_taken, self.x, 0)

    def projected(self, side: int, bias: Tensor) -> Tensor:
        scale, zero = (x[side] for x in self.w_coding)
        return dynamic_quantize_matmul(self.x, self.w[side].t(), scale, zero, bias)

    def recurrent_product(self, side: int) -> Callable[[Tensor], Tensor]:
        weight, (scale, zero) = self.r[side].t(), (x[side] for x in self.r_coding)
        return lambda hidden: dynamic_quantize_matmul(hidden, weight, scale, zero)


@microsoft("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    p: Tensor | None,
    w_scale: Setting,
    w_zero: Tensor,
    r_scale: Setting,
    r_zero: Tensor,
    *,
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> tuple[Tensor, ...]:
    """Run an LSTM whose weights are codes, stored with their gates last."""
    need_axes("W", w, 3)
    need_axes("R", r, 3)
    weights, codings = (w.transpose(1, 2), r.transpose(1, 2)), ((w_scale, w_zero), (r_scale, r_zero))
    layer = _QuantisedLayer(x, *weights, b, sequence_lens, direction, 0, hidden_size, 4, *codings)
    named = activations, activation_alpha, activation_beta, clip
    return run_lstm(layer, initial_h, initial_c, p, *named, input_forget)


@microsoft("QAttention")
def quantised_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Setting,
    weight_scale: Setting,
    mask_index: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    context: Context,
) -> tuple[Tensor, ...]:
    """Run Attention with its projections in integers."""
    refuse("QAttention", do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    need_axes("the weights", weights, 2)
    return attend_to_projections(
        matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias),
        mask_index,
        past,
        mask_filter_value=mask_filter_value,
        num_heads=num_heads,
        scale=scale,
        unidirectional=unidirectional,
        context=context,
    )


@microsoft("QEmbedLayerNormalization")
def quantised_embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    word_scale: Setting,
    place_scale: Setting,
    segment_scale: Setting | None,
    gamma_scale: Setting,
    beta_scale: Setting,
    word_zero: Tensor,
    place_zero: Tensor,
    segment_zero: Tensor | None,
    gamma_zero: Tensor,
    beta_zero: Tensor,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, Tensor]:
    """Run EmbedLayerNormalization, and decode only the rows that are looked up."""
    need_axes("input_ids", input_ids, 2)
    total = _real(functions.embedding(input_ids, words), word_scale, word_zero)
    rows = functions.embedding(positions(input_ids.shape[1], input_ids.device), places)
    total = total + _real(rows, place_scale, place_zero)
    if segment_ids is not None:
        if segments is None or segment_scale is None:
            raise ModelError("segment_ids need a segment_embedding and its scale")
        total = total + _real(functions.embedding(segment_ids, segments), segment_scale, segment_zero)
    affine = _real(gamma, gamma_scale, gamma_zero), _real(beta, beta_scale, beta_zero)
    return normalised_embeddings(total, *affine, mask, epsilon)


def _real(codes: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return dequantize_linear(codes, scalar("a scale", scale), zero_point)


@microsoft("QLinearReduceMean")
def quantised_mean(
    x: Tensor,
    x_scale: Setting,
    x_zero: Tensor | None,
    y_scale: Setting,
    y_zero: Tensor | None = None,
    *,
    axes: _Integers = (),
    keepdims: int = 1,
) -> Tensor:
    means = functions.mean(_real(x, x_scale, x_zero), distinct_reduced_axes(axes, x.ndim), bool(keepdims))
    zero_point = None if y_zero is None else scalar("a zero point", y_zero)
    return encode(means / scalar("a scale", y_scale), zero_point, x.dtype)


@microsoft("NhwcMaxPool")
def channels_last_max_pool(
    x: Tensor,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: _Integers = (),
    kernel_shape: _Integers,
    pads: _Integers = (),
    strides: _Integers = (),
    context: Context,
) -> Tensor:
    need_rank("NhwcMaxPool", x, 3)
    peaks, *_ = max_pool(
        x.movedim(-1, 1),
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
        context=context,
    )
    return peaks.movedim(1, -1)
