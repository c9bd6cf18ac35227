"""Index arithmetic: which element of its operand a view shows, and where that lies in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rushlight import primitives
from rushlight.compiler.analysis import is_view
from rushlight.compiler.building import inverse, scalar_value
from rushlight.core.dtypes import int8, uint8
from rushlight.core.expressions import Index, Symbol, is_nonnegative, product
from rushlight.core.graph import Node

Sizes = Sequence[Index]
Position = tuple[Index, ...]
#: The axes of a tensor as they nest in memory, outermost first.
Order = tuple[int, ...]


def variable(name: str, extent: Index) -> tuple[Symbol, Index]:
    """A loop variable, and the index that it stands for."""
    symbol = Symbol(name, extent)
    return symbol, 0 if extent == 1 else symbol.expression


def flatten(position: Sizes, shape: Sizes) -> Index:
    flat: Index = 0
    for index, size in zip(position, shape):
        flat = flat * size + index
    return flat


def unflatten(flat: Index, shape: Sizes) -> Position:
    position: list[Index] = []
    outer: Index = 0
    for axis, size in enumerate(shape):
        if size != 1:
            quotient = flat // product(shape[axis + 1 :])
            position.append(quotient - outer * size)
            outer = quotient
        else:
            position.append(0)
    return tuple(position)


def offset_of(position: Sizes, shape: Sizes, order: Order) -> Index:
    return flatten([position[axis] for axis in order], [shape[axis] for axis in order])


def significant(order: Order, shape: Sizes) -> list[int]:
    """The order without the axes of size 1, whose place makes no difference."""
    return [axis for axis in order if shape[axis] != 1]


def reshape_groups(old: Sizes, new: Sizes) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old axes and of new axes that hold the same elements, without axes of size 1."""
    old_axes, new_axes = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    new_ends = {product(new[: axis + 1]): count for count, axis in enumerate(new_axes, 1)}
    groups, old_done, new_done = [], 0, 0
    for count, axis in enumerate(old_axes[:-1], 1):
        end = new_ends.get(product(old[: axis + 1]), 0)
        if new_done < end < len(new_axes):
            groups.append((old_axes[old_done:count], new_axes[new_done:end]))
            old_done, new_done = count, end
    return [*groups, (old_axes[old_done:], new_axes[new_done:])]


def reshaped(position: Sizes, shape: Sizes, other: Sizes) -> Position:
    """The same element's position in another shape."""
    result: list[Index] = [0] * len(other)
    for axes, other_axes in reshape_groups(shape, other):
        flat = flatten([position[axis] for axis in axes], [shape[axis] for axis in axes])
        for axis, index in zip(other_axes, unflatten(flat, [other[axis] for axis in other_axes])):
            result[axis] = index
    return tuple(result)


def broadcast_back(position: Sizes, shape: Sizes) -> Position:
    """The position in an operand of this shape that is broadcast to `position`."""
    trailing = position[len(position) - len(shape) :]
    return tuple([0 if size == 1 else index for index, size in zip(trailing, shape)])


def viewed(view: Node, position: Sizes) -> Position:
    """The position in a view's operand."""
    source, attributes = view.operands[0], view.attributes
    if view.primitive is primitives.reshape:
        return reshaped(position, view.shape, source.shape)
    if view.primitive is primitives.permute:
        return tuple(position[axis] for axis in inverse(attributes["axes"]))
    if view.primitive is primitives.expand:
        return broadcast_back(position, source.shape)
    if view.primitive is primitives.slice:
        return tuple(
            start + index * step
            for start, index, step in zip(attributes["starts"], position, attributes["steps"])
        )
    if view.primitive is primitives.diagonal:
        return (*position, position[-1])
    assert view.primitive is primitives.windows
    leading = source.rank - len(attributes["window"])
    slides = zip(position[leading:], attributes["strides"], position[source.rank :], attributes["dilations"])
    return (
        *position[:leading],
        *(place * stride + tap * dilation for place, stride, tap, dilation in slides),
    )


def unpadded(pad: Node, position: Sizes) -> tuple[Position, tuple[Index, ...]]:
    """The position in a pad's operand, and the margins that are all at least 0 if it is inside."""
    inner = tuple(index - low for index, low in zip(position, pad.attributes["before"]))
    margins = [index for index, low in zip(inner, pad.attributes["before"]) if low != 0]
    ends = zip(inner, pad.operands[0].shape, pad.attributes["after"])
    margins += [size - 1 - index for index, size, high in ends if high != 0]
    return inner, tuple(margin for margin in margins if not is_nonnegative(margin))


def _way_to_memory(node: Node) -> tuple[list[Node], Node, int]:
    """Return the views and pads that an address can see through, what lies under them, and their padding.

    All the pads have one value. It is 0, or among bytes any code, since that may be the zero point.
    """
    way, padding = [], None
    while is_view(node) or node.primitive is primitives.pad:
        if not is_view(node):
            value = scalar_value(node.operands[1])
            is_allowed = value == 0 or (value is not None and node.dtype in (int8, uint8))
            if not is_allowed or padding not in (None, value):
                break
            padding = value
        way.append(node)
        node = node.operands[0]
    return way, node, padding or 0


def memory_behind(node: Node) -> Node:
    """The tensor under any views and padding."""
    return _way_to_memory(node)[1]


@dataclass(frozen=True)
class Address:
    base: Node
    offset: Index
    #: If one of these is negative, the element is `padding`.
    margins: tuple[Index, ...]
    padding: int


def address_of(node: Node, position: Sizes, orders: Mapping[Node, Order]) -> Address:
    """Where an element is found, once `memory_behind(node)` has been stored."""
    margins: tuple[Index, ...] = ()
    way, base, padding = _way_to_memory(node)
    for step in way:
        if is_view(step):
            position = viewed(step, position)
        else:
            position, more = unpadded(step, position)
            margins += more
    return Address(base, offset_of(position, base.shape, orders[base]), margins, padding)
