"""Arithmetic, comparisons and logic on each element."""

from __future__ import annotations

from rushlight import functions
from rushlight.pytorch.registry import operator, same_as_aten
from rushlight.tensors.promotion import Scalar, TensorOrScalar, cast, result_type, working_dtype
from rushlight.tensors.tensor import Tensor

same_as_aten(functions, "abs ceil floor frac neg reciprocal sgn sign signbit trunc")
same_as_aten(functions, "exp exp2 expm1 log log10 log1p log2 logaddexp rsqrt sqrt")
same_as_aten(functions, "acos asin atan atan2 cos hypot sin tan")
same_as_aten(functions, "acosh asinh atanh cosh sinh tanh erf erfc erfinv")
same_as_aten(functions, "floor_divide fmax fmin maximum minimum isinf isnan nan_to_num")
same_as_aten(functions, "bitwise_not logical_and logical_not logical_or logical_xor")
same_as_aten(functions, "eq ge gt le lt ne copysign lerp masked_fill mul", "Tensor Scalar")
same_as_aten(functions, "bitwise_and bitwise_or bitwise_xor remainder", "Tensor Scalar Scalar_Tensor")
same_as_aten(functions, "bitwise_left_shift bitwise_right_shift", "Tensor Tensor_Scalar Scalar_Tensor")
same_as_aten(functions, "clamp clamp_max clamp_min", "default Tensor")
same_as_aten(functions, "div", "Tensor Scalar Tensor_mode Scalar_mode")
# PyTorch writes this one after its decompositions, where it turns a float into a tensor.
same_as_aten(functions, "true_divide", "Tensor")
same_as_aten(functions, "fmod", "Tensor Scalar")
same_as_aten(functions, "pow", "Tensor_Tensor Tensor_Scalar Scalar")
same_as_aten(functions, "round", "default decimals")
same_as_aten(functions, "where", "self")
same_as_aten(functions, "ldexp true_divide", "Tensor")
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


@operator("prims.fma.default")
def fma(x: TensorOrScalar, factor: TensorOrScalar, addend: TensorOrScalar) -> Tensor:
    return functions.add(functions.mul(x, factor), addend)
