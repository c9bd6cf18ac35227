"""What is known of the values of a quantised operand's codes and zero points."""

from __future__ import annotations

import numpy as np

from rushlight import primitives
from rushlight.compiler.analysis import is_view
from rushlight.core import dtypes
from rushlight.core.blocks import float_blocks
from rushlight.core.dtypes import Array
from rushlight.core.graph import Node
from rushlight.primitives.quantised import Coded


def are_small_codes(node: Node) -> bool:
    return node.dtype.is_integer and node.dtype.bits <= 8


def levels_of(coded: Coded) -> tuple[int, int]:
    least, greatest = coded.levels or dtypes.extremes(coded.codes.dtype)
    return int(least), int(greatest)


def _source(node: Node) -> Node:
    """Return what lies under views, and under casts that keep every code."""
    while is_view(node) or (
        node.primitive is primitives.cast
        and node.dtype in (dtypes.int32, dtypes.float32)
        and node.operands[0].dtype.is_integer
    ):
        node = node.operands[0]
    return node


def _known_values(node: Node) -> Array | None:
    source = _source(node)
    return source.attributes["value"] if source.primitive is primitives.constant else None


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
