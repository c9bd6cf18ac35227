"""The codes of quantised tensors: what is known of their values, and how they are made and decoded."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rushlight import primitives
from rushlight.compiler.analysis import compiled_primitive, is_view
from rushlight.compiler.building import cast, elementwise, scalar, scalar_value
from rushlight.core import dtypes
from rushlight.core.blocks import float_blocks
from rushlight.core.dtypes import Array, float32, int8, uint8
from rushlight.core.graph import Node
from rushlight.primitives import Family
from rushlight.primitives.quantised import Coded

# Most codes lie near their zero point. With one up to this, few are in the upper half.
_LOW_ZERO_POINT = 32

#: Of float32 steps, and an int32 zero point, least code and greatest code: a `Quantisation` in one step.
encode = compiled_primitive("encode", Family.ELEMENTWISE)
#: Of codes, an int32 zero point and a scale: the float32 `(codes - zero) * scale`. Its reader computes it.
decode = compiled_primitive("decode", Family.ELEMENTWISE)
#: The entry of `table` that each code's lowest byte picks.
look_up = compiled_primitive("look_up", Family.ELEMENTWISE, table=tuple[int, ...])


def are_bytes(node: Node) -> bool:
    return node.dtype in (int8, uint8)


def are_small_codes(node: Node) -> bool:
    return node.dtype.is_integer and node.dtype.bits <= 8


def levels_of(coded: Coded) -> tuple[int, int]:
    least, greatest = coded.levels or dtypes.extremes(coded.codes.dtype)
    return int(least), int(greatest)


def _source(node: Node) -> Node:
    """Return what lies under views, and under casts that keep every code."""
    while is_view(node) or (
        node.primitive is primitives.cast
        and node.dtype in (dtypes.int32, float32)
        and node.operands[0].dtype.is_integer
    ):
        node = node.operands[0]
    return node


def _known_values(node: Node) -> Array | None:
    source = _source(node)
    return source.attributes["value"] if source.primitive is primitives.constant else None


def known_number(node: Node) -> float | None:
    """Return the number that fills a node, if that is one constant under views."""
    return scalar_value(_source(node))


def is_filled_with(node: Node, number: int) -> bool:
    values = _known_values(node)
    return values is not None and all(np.all(block == number) for _, block in float_blocks(values))


def known_range(coded: Coded) -> tuple[int, int]:
    """Return the least and the greatest code that a constant has, or that any other tensor can have."""
    values = _known_values(coded.codes)
    return levels_of(coded) if values is None else (int(values.min()), int(values.max()))


def is_zero_within(coded: Coded, least: int, greatest: int) -> bool:
    """Return whether every zero point is sure to be a whole number from `least` to `greatest`."""
    if coded.zero is None:
        return least <= 0 <= greatest
    dtype, values = _source(coded.zero).dtype, _known_values(coded.zero)
    if values is not None:
        return all(np.isin(block, range(least, greatest + 1)).all() for _, block in float_blocks(values))
    return dtype.is_integer and all(least <= int(end) <= greatest for end in dtypes.extremes(dtype))


def are_mostly_low(coded: Coded) -> bool:
    """Return whether the graph makes these codes, and their zero point is low, as after a ReLU."""
    made = as_quantisation(_source(coded.codes))
    if (
        made is None
        or (zero := scalar_value(made.zero)) is None
        or not is_zero_within(coded, int(zero), int(zero))
    ):
        return False
    return zero - made.least <= _LOW_ZERO_POINT


class Quantisation(NamedTuple):
    """The codes `rint(steps) + zero`, kept from `least` to `greatest`. NaN gives the least."""

    steps: Node
    zero: Node
    least: int
    greatest: int


def quantised(steps: Node, zero: int) -> Node:
    """Spell the uint8 codes of float32 steps as QuantizeLinear does."""
    least, greatest = (scalar(end, float32) for end in dtypes.extremes(uint8))
    rounded = elementwise(primitives.add, elementwise(primitives.rint, steps), scalar(zero, float32))
    is_above = Node(primitives.less, (least, rounded), {}, steps.shape, dtypes.bool)
    raised = Node(primitives.where, (is_above, rounded, least), {}, steps.shape, float32)
    return cast(elementwise(primitives.minimum, raised, greatest), uint8)


def as_quantisation(node: Node) -> Quantisation | None:
    """Match `cast(minimum(where(least < y, y, least), greatest))`, where `y` is `rint(steps) + zero`."""
    if node.primitive is not primitives.cast or not are_bytes(node):
        return None
    if (bounded := node.operands[0]).primitive is not primitives.minimum or bounded.dtype is not float32:
        return None
    raised, upper = bounded.operands
    if raised.primitive is not primitives.where or raised.operands[0].primitive is not primitives.less:
        return None
    (test, rounded, lower), (least, greatest) = raised.operands, dtypes.extremes(node.dtype)
    bounds = [scalar_value(bound) for bound in (test.operands[0], lower, upper)]
    if test.operands[1] is not rounded or bounds != [least, least, greatest]:
        return None
    rounded, zero = rounded.operands if rounded.primitive is primitives.add else (rounded, scalar(0, float32))
    if rounded.primitive is not primitives.rint or rounded.shape != node.shape:
        return None
    if (number := known_number(zero)) is not None:
        is_code, zero = least <= number <= greatest and not number % 1, scalar(number, float32)
    else:
        is_code = zero.primitive is primitives.cast and zero.operands[0].dtype is node.dtype
    return Quantisation(rounded.operands[0], zero, least, greatest) if is_code else None
