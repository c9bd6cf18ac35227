"""Between real numbers and their codes: real = (code - zero point) * scale."""

from __future__ import annotations

from rushlight import functions
from rushlight.core import dtypes, sizes
from rushlight.core.dtypes import DType
from rushlight.core.errors import DTypeError, ShapeError
from rushlight.core.sizes import normalise_axis
from rushlight.onnx.element_types import dtype_of
from rushlight.onnx.operators.casts import Rounding, convert
from rushlight.onnx.registry import Setting, operator
from rushlight.tensors.tensor import Tensor


def summing_dtype(codes: DType) -> DType:
    return dtypes.int32 if codes.is_integer else dtypes.float32


def _centred(codes: Tensor, zero_point: Tensor | None) -> Tensor:
    """The codes less their zero point, in a dtype in which sums of their products can be taken."""
    dtype = summing_dtype(codes.dtype)
    return codes.to(dtype) if zero_point is None else codes.to(dtype) - zero_point.to(dtype)


def encode(
    steps: Tensor, zero_point: Tensor | None, dtype: DType, rounding: Rounding | None = None
) -> Tensor:
    """The codes nearest to real numbers that are already divided by their scale."""
    steps = steps if steps.dtype is dtypes.float64 else steps.to(dtypes.float32)
    if dtype.is_integer:
        steps = functions.round(steps)  # Ties go to even before the zero point is added.
    if zero_point is not None:
        steps = steps + zero_point.to(steps.dtype)
    if dtype.is_integer:
        least, greatest = dtypes.extremes(dtype)
        # NaN gives the least code, as in ONNX Runtime.
        return functions.clamp(functions.where(steps > least, steps, least), max=greatest).to(dtype)
    return convert(steps, dtype, rounding or Rounding())


def along(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point, shaped to broadcast with `x`: one in all, per slice, or per block."""
    if parameter.numel() == 1 and (parameter.ndim <= 1 or not block_size):
        return parameter.reshape(())
    axis = normalise_axis(axis, x.ndim)
    length = x.shape[axis]
    blocks = (*x.shape[:axis], -(-length // max(block_size, 1)), *x.shape[axis + 1 :])
    expected = blocks if block_size > 0 else (length,)
    if block_size < 0 or parameter.shape != expected:
        raise ShapeError(
            f"along axis {axis} of shape {x.shape}, with a block size of {block_size}, "
            f"scales and zero points must have shape {expected}, got {parameter.shape}"
        )
    if not block_size:
        return parameter.reshape((length, *[1] * (x.ndim - axis - 1)))
    # As views, so that the compiler sees what a block's elements share.
    return functions.repeat_interleave(parameter, sizes.minimum(block_size, length), axis).narrow(
        axis, 0, length
    )


def _quantize_operator(since: int, *, infinity_saturates: bool, domain: str = "") -> None:
    @operator("QuantizeLinear", since=since, domain=domain)
    def quantize_linear(
        x: Tensor,
        scale: Setting,
        zero_point: Setting | None = None,
        *,
        axis: int = 1,
        block_size: int = 0,
        output_dtype: int = 0,
        precision: int = 0,
        saturate: int = 1,
    ) -> Tensor:
        dtype = dtype_of(output_dtype) if output_dtype else dtypes.uint8
        if zero_point is not None:
            if output_dtype and zero_point.dtype is not dtype:
                raise DTypeError(f"output_dtype is {dtype.name}, and the zero point {zero_point.dtype.name}")
            dtype, zero_point = zero_point.dtype, along(zero_point.to(dtypes.float32), x, axis, block_size)
        working = dtype_of(precision) if precision else scale.dtype
        if working.is_integer or working.storage_only:
            working = dtypes.float64
        steps = x.to(working) / along(scale.to(working), x, axis, block_size)
        return encode(steps, zero_point, dtype, Rounding(bool(saturate), infinity_saturates))


_quantize_operator(10, infinity_saturates=False)
_quantize_operator(24, infinity_saturates=True)
_quantize_operator(1, infinity_saturates=False, domain="com.microsoft")


@operator("DequantizeLinear", since=1, domain="com.microsoft")
@operator("DequantizeLinear", since=10)
def dequantize_linear(
    x: Setting,
    scale: Setting,
    zero_point: Setting | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    """The product is taken in float32, since a code of 16 bits or more need not fit a narrower float."""
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    if dtype.storage_only:
        raise DTypeError(f"DequantizeLinear cannot give {dtype.name}: it needs a wider output_dtype")
    if zero_point is not None:
        zero_point = along(zero_point.to(summing_dtype(x.dtype)), x, axis, block_size)
    steps = _centred(x, zero_point).to(dtypes.float32)
    return (steps * along(scale.to(dtypes.float32), x, axis, block_size)).to(dtype)


@operator("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The 256 codes span the values and zero."""
    values = x.flatten() if x.numel() else functions.zeros(1, dtype=x.dtype, device=x.device)
    low, high = functions.clamp(values.amin(0), max=0.0), functions.clamp(values.amax(0), min=0.0)
    scale = functions.where(high == low, 1.0, (high - low) / 255)
    zero_point = encode(-low / scale, None, dtypes.uint8)
    return encode(x / scale, zero_point, dtypes.uint8), scale, zero_point
