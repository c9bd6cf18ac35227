"""Arithmetic, comparisons and logic on each element."""

from __future__ import annotations

from rushlight import functions
from rushlight.pytorch.registry import operator, same_as_aten
from rushlight.tensors.promotion import Scalar, TensorOrScalar, cast, result_type, working_dtype
from rushlight.tensors.tensor import Tensor

for function in (
    *(
        functions.abs,
        functions.ceil,
        functions.floor,
        functions.frac,
        functions.neg,
        functions.reciprocal,
        functions.sgn,
        functions.sign,
        functions.signbit,
        functions.trunc,
    ),
    *(
        functions.exp,
        functions.exp2,
        functions.expm1,
        functions.log,
        functions.log10,
        functions.log1p,
        functions.log2,
        functions.logaddexp,
        functions.rsqrt,
        functions.sqrt,
    ),
    *(
        functions.acos,
        functions.asin,
        functions.atan,
        functions.atan2,
        functions.cos,
        functions.hypot,
        functions.sin,
        functions.tan,
    ),
    *(
        functions.acosh,
        functions.asinh,
        functions.atanh,
        functions.cosh,
        functions.sinh,
        functions.tanh,
        functions.erf,
        functions.erfc,
        functions.erfinv,
    ),
    *(
        functions.floor_divide,
        functions.fmax,
        functions.fmin,
        functions.maximum,
        functions.minimum,
        functions.isinf,
        functions.isnan,
        functions.nan_to_num,
    ),
    *(
        functions.bitwise_not,
        functions.logical_and,
        functions.logical_not,
        functions.logical_or,
        functions.logical_xor,
    ),
):
    same_as_aten(function)

for function in (
    functions.eq,
    functions.ge,
    functions.gt,
    functions.le,
    functions.lt,
    functions.ne,
    functions.copysign,
    functions.lerp,
    functions.masked_fill,
    functions.mul,
):
    same_as_aten(function, "Tensor", "Scalar")

for function in (functions.bitwise_and, functions.bitwise_or, functions.bitwise_xor, functions.remainder):
    same_as_aten(function, "Tensor", "Scalar", "Scalar_Tensor")

for function in (functions.bitwise_left_shift, functions.bitwise_right_shift):
    same_as_aten(function, "Tensor", "Tensor_Scalar", "Scalar_Tensor")

for function in (functions.clamp, functions.clamp_max, functions.clamp_min):
    same_as_aten(function, "default", "Tensor")

same_as_aten(functions.div, "Tensor", "Scalar", "Tensor_mode", "Scalar_mode")
same_as_aten(functions.fmod, "Tensor", "Scalar")
same_as_aten(functions.pow, "Tensor_Tensor", "Tensor_Scalar", "Scalar")
same_as_aten(functions.round, "default", "decimals")
same_as_aten(functions.where, "self")
operator("aten.__lshift__.Tensor", "aten.__lshift__.Scalar")(functions.bitwise_left_shift)
operator("aten.__rshift__.Tensor", "aten.__rshift__.Scalar")(functions.bitwise_right_shift)


@operator("aten.add.Tensor", "aten.add.Scalar")
def add(x: TensorOrScalar, other: TensorOrScalar, alpha: Scalar = 1) -> Tensor:
    dtype = result_type(x, other)
    if type(alpha) is int and alpha == 1:
        return functions.add(x, other)
    return cast(
        functions.add(cast(x, working_dtype(dtype)), cast(other, working_dtype(dtype)), alpha=alpha), dtype
    )


@operator("aten.sub.Tensor", "aten.sub.Scalar")
def sub(x: TensorOrScalar, other: TensorOrScalar, alpha: Scalar = 1) -> Tensor:
    return functions.sub(x, other) if type(alpha) is int and alpha == 1 else add(x, other, -alpha)


@operator("aten.rsub.Tensor", "aten.rsub.Scalar")
def rsub(x: Tensor, other: TensorOrScalar, alpha: Scalar = 1) -> Tensor:
    return sub(other, x, alpha)
