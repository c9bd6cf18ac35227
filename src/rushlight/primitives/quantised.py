"""Products of quantised operands, which a back end can multiply as they are stored."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, NotRequired

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.errors import DTypeError, ShapeError
from rushlight.core.sizes import broadcast_shapes
from rushlight.primitives import views
from rushlight.primitives.contractions import convolution, matmul
from rushlight.primitives.elementwise import cast, multiply, subtract
from rushlight.primitives.fused import fused
from rushlight.primitives.primitive import Operand, Primitive, TensorType, Value

#: Of one operand: whether it has a zero point, whether it has a scale, and its `Coded.levels`.
Coding = tuple[bool, bool, tuple[int, int] | None]


@dataclass(frozen=True)
class Coded:
    """A tensor that stands for `(codes - zero) * scale`. With neither part, the codes may be plain floats."""

    codes: Value
    zero: Value | None = None
    scale: Value | None = None
    #: The least and the greatest that a code can be, if that is known to be narrower than its dtype.
    levels: tuple[int, int] | None = None

    @property
    def parts(self) -> list[Value]:
        return [part for part in (self.zero, self.scale) if part is not None]

    @property
    def coding(self) -> Coding:
        return self.zero is not None, self.scale is not None, self.levels

    def map_parts(self, function: Callable[[Value], Value]) -> Coded:
        zero, scale = (None if part is None else function(part) for part in (self.zero, self.scale))
        return replace(self, zero=zero, scale=scale)


def joined(left: Coded, right: Coded) -> tuple[tuple[Value, ...], tuple[Coding, Coding]]:
    """Return a quantised product's operands, and its attribute `codings`."""
    return (left.codes, right.codes, *left.parts, *right.parts), (left.coding, right.coding)


def separated(operands: Sequence[Value], codings: tuple[Coding, Coding]) -> list[Coded]:
    """Undo `joined`."""
    parts = iter(operands[2:])
    return [
        Coded(codes, next(parts) if has_zero else None, next(parts) if has_scale else None, levels)
        for codes, (has_zero, has_scale, levels) in zip(operands, codings)
    ]


def _infer(
    product: Primitive,
    *operands: Operand,
    codings: tuple[Coding, Coding],
    dtype: DType,
    block_size: int = 0,
    **geometry: Any,
) -> TensorType:
    left, right = separated(operands, codings)
    for coded, size in (left, 0), (right, block_size):
        shape = tuple(coded.codes.shape)
        if coded.scale is not None and not (coded.scale.dtype is dtype and dtype.is_floating_point):
            raise DTypeError(f"a product in {dtype.name} cannot take a scale of {coded.scale.dtype.name}")
        for part in coded.parts:
            if size and part.shape:
                fits = len(shape) == 2 and tuple(part.shape) == ((shape[0] + size - 1) // size, shape[1])
            else:
                fits = broadcast_shapes(shape, part.shape) == shape
            if not fits:
                raise ShapeError(
                    f"codes of shape {shape} cannot have a scale or zero point of {tuple(part.shape)}"
                )
    return product.infer(*(SimpleNamespace(shape=x.shape, dtype=dtype) for x in operands[:2]), **geometry)


def _cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else cast(x, dtype=dtype)


def _decoded(coded: Coded, dtype: DType) -> Value:
    values = coded.codes
    if coded.zero is not None:
        working = dtypes.int32 if values.dtype.is_integer and coded.zero.dtype.is_integer else dtype
        values = subtract(_cast(values, working), _cast(coded.zero, working))
    values = _cast(values, dtype)
    return values if coded.scale is None else multiply(values, coded.scale)


def _for_each_row(part: Value, block_size: int, depth: Any) -> Value:
    if not part.shape:
        return part
    count, columns = part.shape
    spread = views.expand(views.reshape(part, shape=(count, 1, columns)), shape=(count, block_size, columns))
    rows = views.reshape(spread, shape=(count * block_size, columns))
    return views.slice(rows, starts=(0, 0), shape=(depth, columns), steps=(1, 1))


def _decomposition(
    product: Primitive,
    *operands: Value,
    codings: tuple[Coding, Coding],
    dtype: DType,
    block_size: int = 0,
    **geometry: Any,
) -> Value:
    left, right = separated(operands, codings)
    if block_size:
        depth = right.codes.shape[0]
        right = right.map_parts(lambda part: _for_each_row(part, block_size, depth))
    return product(_decoded(left, dtype), _decoded(right, dtype), **geometry)


def _quantised(product: Primitive, **own: Any) -> Primitive:
    infer, decomposition = (functools.partial(function, product) for function in (_infer, _decomposition))
    return fused(
        f"quantised_{product.name}", infer, decomposition, codings=tuple[Coding, Coding], dtype=DType, **own
    )


#: `matmul` in `dtype` of two `Coded` operands, as `joined` lists them. Scales and zero points broadcast to
#: their codes. With a `block_size`, the right side is one matrix, and each of its parts is either 0-d or has
#: a row for each block of that many rows.
quantised_matmul = _quantised(matmul, block_size=NotRequired[int])

#: The same for `convolution`, with its attributes and without blocks. Padding stands for a real zero.
quantised_convolution = _quantised(convolution, **convolution.attributes)

#: For each quantised product, the plain one that it applies to its decoded operands.
PLAIN_PRODUCTS = {quantised_matmul: matmul, quantised_convolution: convolution}
