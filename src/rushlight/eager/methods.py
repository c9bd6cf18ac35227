"""Which functions are also methods and operators of `Tensor`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.eager.functions import (
    activations,
    arithmetic,
    comparison,
    factories,
    indexing,
    joining,
    logic,
    probabilities,
    products,
    reductions,
    shapes,
    slicing,
)
from rushlight.eager.promotion import SCALAR_TYPES, TensorOrScalar, cast
from rushlight.eager.tensor import Tensor

_OPERAND_TYPES = (Tensor, *SCALAR_TYPES)


def _operator(function: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        if isinstance(other, _OPERAND_TYPES):
            return function(self, other)
        if isinstance(other, np.ndarray):
            return function(self, factories.from_numpy(other))
        return NotImplemented  # Python decides, so that `tensor == None` is False.

    return method


def _reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    return _operator(lambda self, other: function(other, self))


def _conversion(dtype: DType) -> Callable[[Any], Tensor]:
    def convert(self: Tensor) -> Tensor:
        return cast(self, dtype)

    convert.__doc__ = f"Convert to {dtype.name}."
    return convert


class TensorMethods:
    """Type checkers see this as the base of `Tensor`; at run time its entries are copied over."""

    log_softmax = probabilities.log_softmax
    relu = activations.relu
    sigmoid = activations.sigmoid
    softmax = probabilities.softmax

    abs = arithmetic.abs
    add = arithmetic.add
    atan2 = arithmetic.atan2
    ceil = arithmetic.ceil
    cos = arithmetic.cos
    div = arithmetic.div
    erf = arithmetic.erf
    exp = arithmetic.exp
    expm1 = arithmetic.expm1
    floor = arithmetic.floor
    floor_divide = arithmetic.floor_divide
    fmod = arithmetic.fmod
    log = arithmetic.log
    log1p = arithmetic.log1p
    mul = arithmetic.mul
    neg = arithmetic.neg
    pow = arithmetic.pow
    reciprocal = arithmetic.reciprocal
    remainder = arithmetic.remainder
    round = arithmetic.round
    rsqrt = arithmetic.rsqrt
    sign = arithmetic.sign
    sin = arithmetic.sin
    sqrt = arithmetic.sqrt
    square = arithmetic.square
    sub = arithmetic.sub
    tanh = arithmetic.tanh
    trunc = arithmetic.trunc

    clamp = comparison.clamp
    eq = comparison.eq
    ge = comparison.ge
    gt = comparison.gt
    isfinite = comparison.isfinite
    isinf = comparison.isinf
    isnan = comparison.isnan
    le = comparison.le
    lt = comparison.lt
    masked_fill = comparison.masked_fill
    maximum = comparison.maximum
    minimum = comparison.minimum
    ne = comparison.ne

    clone = factories.clone
    contiguous = factories.contiguous
    to = factories.to
    type_as = factories.type_as

    gather = indexing.gather
    index_select = indexing.index_select
    nonzero = indexing.nonzero
    tril = indexing.tril
    triu = indexing.triu

    repeat = joining.repeat
    tile = joining.tile

    bitwise_and = logic.bitwise_and
    bitwise_left_shift = logic.bitwise_left_shift
    bitwise_not = logic.bitwise_not
    bitwise_or = logic.bitwise_or
    bitwise_right_shift = logic.bitwise_right_shift
    bitwise_xor = logic.bitwise_xor
    logical_and = logic.logical_and
    logical_not = logic.logical_not
    logical_or = logic.logical_or
    logical_xor = logic.logical_xor

    bmm = products.bmm
    matmul = products.matmul
    mm = products.mm

    all = reductions.all
    amax = reductions.amax
    amin = reductions.amin
    any = reductions.any
    argmax = reductions.argmax
    argmin = reductions.argmin
    cumsum = reductions.cumsum
    logsumexp = reductions.logsumexp
    max = reductions.max
    mean = reductions.mean
    min = reductions.min
    prod = reductions.prod
    std = reductions.std
    sum = reductions.sum
    var = reductions.var

    broadcast_to = shapes.broadcast_to
    expand = shapes.expand
    expand_as = shapes.expand_as
    flatten = shapes.flatten
    permute = shapes.permute
    reshape = shapes.reshape
    squeeze = shapes.squeeze
    t = shapes.t
    transpose = shapes.transpose
    unflatten = shapes.unflatten
    unsqueeze = shapes.unsqueeze
    view = shapes.view

    chunk = slicing.chunk
    flip = slicing.flip
    narrow = slicing.narrow
    select = slicing.select
    split = slicing.split
    unbind = slicing.unbind

    __add__ = _operator(arithmetic.add)
    __radd__ = _reflected(arithmetic.add)
    __sub__ = _operator(arithmetic.sub)
    __rsub__ = _reflected(arithmetic.sub)
    __mul__ = _operator(arithmetic.mul)
    __rmul__ = _reflected(arithmetic.mul)
    __truediv__ = _operator(arithmetic.div)
    __rtruediv__ = _reflected(arithmetic.div)
    __floordiv__ = _operator(arithmetic.floor_divide)
    __rfloordiv__ = _reflected(arithmetic.floor_divide)
    __mod__ = _operator(arithmetic.remainder)
    __rmod__ = _reflected(arithmetic.remainder)
    __pow__ = _operator(arithmetic.pow)
    __rpow__ = _reflected(arithmetic.pow)
    __and__ = _operator(logic.bitwise_and)
    __rand__ = _reflected(logic.bitwise_and)
    __or__ = _operator(logic.bitwise_or)
    __ror__ = _reflected(logic.bitwise_or)
    __xor__ = _operator(logic.bitwise_xor)
    __rxor__ = _reflected(logic.bitwise_xor)
    __lshift__ = _operator(logic.bitwise_left_shift)
    __rlshift__ = _reflected(logic.bitwise_left_shift)
    __rshift__ = _operator(logic.bitwise_right_shift)
    __rrshift__ = _reflected(logic.bitwise_right_shift)
    __eq__ = _operator(comparison.eq)  # type: ignore[assignment]
    __ne__ = _operator(comparison.ne)  # type: ignore[assignment]
    __lt__ = _operator(comparison.lt)
    __le__ = _operator(comparison.le)
    __gt__ = _operator(comparison.gt)
    __ge__ = _operator(comparison.ge)
    __matmul__ = products.matmul
    __neg__ = arithmetic.neg
    __abs__ = arithmetic.abs
    __invert__ = logic.bitwise_not
    __getitem__ = indexing.getitem

    def __pos__(self: Any) -> Tensor:
        return self

    def __iter__(self: Any) -> Iterator[Tensor]:
        return (slicing.select(self, 0, index) for index in range(len(self)))

    def where(self: Any, condition: Tensor, other: TensorOrScalar) -> Tensor:
        """This tensor where the bool `condition` holds, and `other` elsewhere."""
        return comparison.where(condition, self, other)

    def cpu(self: Any) -> Tensor:
        """This tensor on the CPU."""
        return factories.to(self, "cpu")

    @property
    def T(self: Any) -> Tensor:
        """A view with the axes in reverse order."""
        return shapes.permute(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self: Any) -> Tensor:
        """A view with the last two axes swapped."""
        return shapes.transpose(self, -2, -1)

    bool = _conversion(dtypes.bool)
    byte = _conversion(dtypes.uint8)
    char = _conversion(dtypes.int8)
    short = _conversion(dtypes.int16)
    int = _conversion(dtypes.int32)
    long = _conversion(dtypes.int64)
    half = _conversion(dtypes.float16)
    bfloat16 = _conversion(dtypes.bfloat16)
    float = _conversion(dtypes.float32)
    double = _conversion(dtypes.float64)


def attach() -> None:
    for name, method in vars(TensorMethods).items():
        if callable(method) or isinstance(method, property):
            setattr(Tensor, name, method)
