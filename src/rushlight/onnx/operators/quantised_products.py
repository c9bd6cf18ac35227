"""Matmul and convolution of codes. Integer codes are summed exactly, in int32."""

from __future__ import annotations

from rushlight.core.dtypes import DType
from rushlight.core.errors import ShapeError
from rushlight.functions.linear_algebra import quantised
from rushlight.onnx.operators.arguments import scalar
from rushlight.onnx.operators.convolutions import window_geometry, window_of
from rushlight.onnx.operators.quantisation import along, dynamic_quantize_linear, encode, summing_dtype
from rushlight.onnx.registry import Setting, operator
from rushlight.primitives.quantised import Coded
from rushlight.tensors.promotion import promote_types
from rushlight.tensors.tensor import Tensor

_Integers = tuple[int, ...]


def _for_rows(parameter: Tensor) -> Tensor:
    """A vector has one element for each row of the left matrix."""
    if parameter.numel() == 1:
        return parameter.reshape(())
    return parameter.unsqueeze(1) if parameter.ndim == 1 else parameter


def _for_columns(parameter: Tensor) -> Tensor:
    return parameter.reshape(()) if parameter.numel() == 1 else parameter


def _dtype_of_sums(left: Tensor, right: Tensor) -> DType:
    return promote_types(summing_dtype(left.dtype), summing_dtype(right.dtype))


def _requantised(sums: Tensor, scale: Tensor, y_scale: Tensor, y_zero: Tensor) -> Tensor:
    factor = scale / scalar("y_scale", y_scale).float()
    return encode(sums.float() * factor, scalar("y_zero_point", y_zero), y_zero.dtype)


@operator("MatMulInteger", since=10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    left = Coded(a, None if a_zero is None else _for_rows(a_zero))
    right = Coded(b, None if b_zero is None else _for_columns(b_zero))
    return quantised.quantised_matmul(left, right, _dtype_of_sums(a, b))


@operator("QLinearMatMul", since=10)
def quantised_matmul(
    a: Tensor,
    a_scale: Setting,
    a_zero: Setting,
    b: Setting,
    b_scale: Setting,
    b_zero: Setting,
    y_scale: Setting,
    y_zero: Setting,
) -> Tensor:
    rows = _for_rows(a_scale.float())
    if b.ndim == 1 and rows.ndim:
        rows = rows.squeeze(-1)  # The product with a vector has no columns.
    scale = rows * _for_columns(b_scale.float())
    return _requantised(matmul_integer(a, b, a_zero, b_zero), scale, y_scale, y_zero)


@operator("QGemm", since=1, domain="com.microsoft")
def quantised_gemm(
    a: Tensor,
    a_scale: Setting,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Setting,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Setting | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """`c` is in the units of the sums. With no scale and zero point for it, the result is real."""
    if a.ndim != 2 or b.ndim != 2 or (y_scale is None) != (y_zero is None):
        raise ShapeError(
            f"QGemm needs two matrices, and both or neither of y_scale and y_zero_point, "
            f"got shapes {a.shape} and {b.shape}"
        )
    sums = matmul_integer(a.t() if transA else a, b.t() if transB else b, a_zero, b_zero)
    sums = sums if c is None else sums + c
    scale = alpha * scalar("a_scale", a_scale) * _for_columns(b_scale)
    if y_scale is None or y_zero is None:
        return sums.float() * scale
    return _requantised(sums, scale, y_scale, y_zero)


@operator("MatMulIntegerToFloat", since=1, domain="com.microsoft")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Setting,
    b_scale: Setting,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    scale = _for_columns(a_scale.float()) * _for_columns(b_scale.float())
    result = matmul_integer(a, b, a_zero, b_zero).float() * scale
    return (result if bias is None else result + bias).to(a_scale.dtype)


@operator("DynamicQuantizeMatMul", since=1, domain="com.microsoft")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Setting, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, scale, zero_point = dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero_point, b_zero, bias)


@operator("ConvInteger", since=10)
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: _Integers = (),
    group: int = 1,
    kernel_shape: _Integers = (),
    pads: _Integers = (),
    strides: _Integers = (),
) -> Tensor:
    """Padding comes after centring, so it stands for a real zero."""
    geometry = window_geometry(x, window_of(weight, kernel_shape), auto_pad, pads, strides, dilations)
    left = Coded(x, None if x_zero is None else scalar("x_zero_point", x_zero))
    right = Coded(weight, None if weight_zero is None else along(weight_zero, weight, 0))
    return quantised.quantised_convolution(left, right, _dtype_of_sums(x, weight), groups=group, **geometry)


@operator("QLinearConv", since=1, domain="com.microsoft")
@operator("QLinearConv", since=10)
def quantised_conv(
    x: Tensor,
    x_scale: Setting,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Setting,
    weight_zero: Tensor,
    y_scale: Setting,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: _Integers = (),
    group: int = 1,
    kernel_shape: _Integers = (),
    pads: _Integers = (),
    strides: _Integers = (),
) -> Tensor:
    sums = conv_integer(
        x.movedim(-1, 1) if channels_last else x,
        weight,
        x_zero,
        weight_zero,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    if bias is not None:
        sums = sums + along(bias, sums, 1)
    scale = scalar("x_scale", x_scale) * along(weight_scale, sums, 1)
    result = _requantised(sums, scale, y_scale, y_zero)
    return result.movedim(1, -1) if channels_last else result
