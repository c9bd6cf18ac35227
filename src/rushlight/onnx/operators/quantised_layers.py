"""What ONNX Runtime's static quantiser makes of other layers: decode, compute in float32, and encode."""

from __future__ import annotations

from collections.abc import Callable

from rushlight import functions
from rushlight.core.dtypes import DType
from rushlight.core.errors import ModelError
from rushlight.onnx.operators.arguments import scalar
from rushlight.onnx.operators.pools import average_pool, global_average_pool
from rushlight.onnx.operators.quantisation import dequantize_linear, encode
from rushlight.onnx.operators.shapes import flatten
from rushlight.onnx.registry import Setting, operator
from rushlight.tensors.tensor import Tensor

_DOMAIN = "com.microsoft"
_Integers = tuple[int, ...]


def _real(codes: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return dequantize_linear(codes, scalar("a scale", scale), zero_point)


def _codes(real: Tensor, scale: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    zero_point = None if zero_point is None else scalar("a zero point", zero_point)
    return encode(real / scalar("a scale", scale), zero_point, dtype)


def _binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name, since=1, domain=_DOMAIN)
    def combine(
        a: Tensor,
        a_scale: Setting,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Setting,
        b_zero: Tensor | None,
        y_scale: Setting,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        return _codes(
            function(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), y_scale, y_zero, a.dtype
        )


_binary("QLinearAdd", functions.add)
_binary("QLinearMul", functions.mul)


@operator("QLinearWhere", since=1, domain=_DOMAIN)
def quantised_where(
    condition: Tensor,
    a: Tensor,
    a_scale: Setting,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Setting,
    b_zero: Tensor,
    y_scale: Setting,
    y_zero: Tensor,
) -> Tensor:
    chosen = functions.where(condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
    return _codes(chosen, y_scale, y_zero, a.dtype)


@operator("QLinearSigmoid", since=1, domain=_DOMAIN)
def quantised_sigmoid(
    x: Tensor, x_scale: Setting, x_zero: Tensor | None, y_scale: Setting, y_zero: Tensor | None = None
) -> Tensor:
    return _codes(functions.sigmoid(_real(x, x_scale, x_zero)), y_scale, y_zero, x.dtype)


@operator("QLinearLeakyRelu", since=1, domain=_DOMAIN)
def quantised_leaky_relu(
    x: Tensor,
    x_scale: Setting,
    x_zero: Tensor | None,
    y_scale: Setting,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    return _codes(functions.leaky_relu(_real(x, x_scale, x_zero), alpha), y_scale, y_zero, x.dtype)


@operator("QLinearSoftmax", since=1, domain=_DOMAIN)
def quantised_softmax(
    x: Tensor,
    x_scale: Setting,
    x_zero: Tensor | None,
    y_scale: Setting,
    y_zero: Tensor,
    *,
    axis: int = -1,
    opset: int,
) -> Tensor:
    """`opset` is that of the Softmax which this replaced. Before 13, it spans every axis from `axis` on."""
    real = _real(x, x_scale, x_zero)
    shares = real.softmax(axis) if opset >= 13 else flatten(real, axis=axis).softmax(1).reshape(x.shape)
    return _codes(shares, y_scale, y_zero, x.dtype)


@operator("QLinearConcat", since=1, domain=_DOMAIN)
def quantised_concat(y_scale: Setting, y_zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    if not triples or len(triples) % 3:
        raise ModelError(f"QLinearConcat needs a scale and a zero point with each input, got {len(triples)}")
    parts = [_real(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return _codes(functions.cat(parts, axis), y_scale, y_zero, y_zero.dtype)


@operator("QLinearGlobalAveragePool", since=1, domain=_DOMAIN)
def quantised_global_average_pool(
    x: Tensor, x_scale: Setting, x_zero: Tensor, y_scale: Setting, y_zero: Tensor, *, channels_last: int = 0
) -> Tensor:
    channels = -1 if channels_last else 1
    means = global_average_pool(_real(x, x_scale, x_zero).movedim(channels, 1))
    return _codes(means.movedim(1, channels), y_scale, y_zero, x.dtype)


@operator("QLinearAveragePool", since=1, domain=_DOMAIN)
def quantised_average_pool(
    x: Tensor,
    x_scale: Setting,
    x_zero: Tensor | None,
    y_scale: Setting,
    y_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    kernel_shape: _Integers,
    pads: _Integers = (),
    strides: _Integers = (),
) -> Tensor:
    channels = -1 if channels_last else 1
    means = average_pool(
        _real(x, x_scale, x_zero).movedim(channels, 1),
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _codes(means.movedim(1, channels), y_scale, y_zero, x.dtype)
