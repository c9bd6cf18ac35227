"""Arithmetic, comparisons and logic on each element."""

from __future__ import annotations

import rushlight as rl
from rushlight.pytorch.registry import operator, same_as_aten
from rushlight.tensors.promotion import Scalar, TensorOrScalar, cast, result_type, working_dtype
from rushlight.tensors.tensor import Tensor

for function in (
    *(rl.abs, rl.ceil, rl.floor, rl.frac, rl.neg, rl.reciprocal, rl.sgn, rl.sign, rl.signbit, rl.trunc),
    *(rl.exp, rl.exp2, rl.expm1, rl.log, rl.log10, rl.log1p, rl.log2, rl.logaddexp, rl.rsqrt, rl.sqrt),
    *(rl.acos, rl.asin, rl.atan, rl.atan2, rl.cos, rl.hypot, rl.sin, rl.tan),
    *(rl.acosh, rl.asinh, rl.atanh, rl.cosh, rl.sinh, rl.tanh, rl.erf, rl.erfc, rl.erfinv),
    *(rl.floor_divide, rl.fmax, rl.fmin, rl.maximum, rl.minimum, rl.isinf, rl.isnan, rl.nan_to_num),
    *(rl.bitwise_not, rl.logical_and, rl.logical_not, rl.logical_or, rl.logical_xor),
):
    same_as_aten(function)

for function in (rl.eq, rl.ge, rl.gt, rl.le, rl.lt, rl.ne, rl.copysign, rl.lerp, rl.masked_fill, rl.mul):
    same_as_aten(function, "Tensor", "Scalar")

for function in (rl.bitwise_and, rl.bitwise_or, rl.bitwise_xor, rl.remainder):
    same_as_aten(function, "Tensor", "Scalar", "Scalar_Tensor")

for function in (rl.bitwise_left_shift, rl.bitwise_right_shift):
    same_as_aten(function, "Tensor", "Tensor_Scalar", "Scalar_Tensor")

for function in (rl.clamp, rl.clamp_max, rl.clamp_min):
    same_as_aten(function, "default", "Tensor")

same_as_aten(rl.div, "Tensor", "Scalar", "Tensor_mode", "Scalar_mode")
same_as_aten(rl.fmod, "Tensor", "Scalar")
same_as_aten(rl.pow, "Tensor_Tensor", "Tensor_Scalar", "Scalar")
same_as_aten(rl.round, "default", "decimals")
same_as_aten(rl.where, "self")
operator("aten.__lshift__.Tensor", "aten.__lshift__.Scalar")(rl.bitwise_left_shift)
operator("aten.__rshift__.Tensor", "aten.__rshift__.Scalar")(rl.bitwise_right_shift)


@operator("aten.add.Tensor", "aten.add.Scalar")
def add(x: TensorOrScalar, other: TensorOrScalar, alpha: Scalar = 1) -> Tensor:
    dtype = result_type(x, other)
    if type(alpha) is int and alpha == 1:
        return rl.add(x, other)
    return cast(rl.add(cast(x, working_dtype(dtype)), cast(other, working_dtype(dtype)), alpha=alpha), dtype)


@operator("aten.sub.Tensor", "aten.sub.Scalar")
def sub(x: TensorOrScalar, other: TensorOrScalar, alpha: Scalar = 1) -> Tensor:
    return rl.sub(x, other) if type(alpha) is int and alpha == 1 else add(x, other, -alpha)


@operator("aten.rsub.Tensor", "aten.rsub.Scalar")
def rsub(x: Tensor, other: TensorOrScalar, alpha: Scalar = 1) -> Tensor:
    return sub(other, x, alpha)
