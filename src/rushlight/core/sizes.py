"""Sizes as tensor code sees them: an `int`, or under tracing a `SymbolicSize` that acts like one.

Arithmetic on a symbolic size is free. A comparison that cannot be proved is answered from the value
at hand and recorded as a guard, and `int(size)` fixes the size altogether. So code that treats
sizes as integers is always right, and code that uses the helpers here also compiles only once.
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from rushlight.core import expressions
from rushlight.core.errors import IndexRangeError, ShapeError
from rushlight.core.expressions import Index
from rushlight.core.guards import SizeEnvironment

Size: TypeAlias = "int | SymbolicSize"
Shape: TypeAlias = "tuple[Size, ...]"

# Each slice of a slice can double the length of a size's expression. Past this, a guard decides.
_MOST_UNDECIDED_CHOICES = 12


def _operator(
    function: Callable[[Any, Any], Any],
    symbolic: Callable[[SizeEnvironment, Index, Index], Any] | None = None,
) -> tuple[Callable[[SymbolicSize, Any], Any], Callable[[SymbolicSize, Any], Any]]:
    """An operator and its reflection. Beside anything but an integer, the size is fixed."""

    def apply(environment: SizeEnvironment, left: Any, right: Any) -> Any:
        if not all(isinstance(side, SymbolicSize | numbers.Real) for side in (left, right)):
            return NotImplemented
        if symbolic is not None and all(is_size(side) for side in (left, right)):
            return symbolic(environment, expression_of(left), expression_of(right))
        return function(*(int(side) if isinstance(side, SymbolicSize) else side for side in (left, right)))

    return (
        lambda self, other: apply(self.environment, self, other),
        lambda self, other: apply(self.environment, other, self),
    )


def _floor_divide(environment: SizeEnvironment, dividend: Index, divisor: Index) -> Index:
    # A divisor that cancels needs no guard. Any other might be 0 in a later call.
    if divisor == 0 or (dividend % divisor != 0 and environment.is_zero(divisor)):
        raise ZeroDivisionError("a size was divided by zero")
    return dividend // divisor if environment.is_nonnegative(divisor) else -dividend // -divisor


class SymbolicSize:
    """A size that is not known until the program runs."""

    __slots__ = ("environment", "expression")

    def __init__(self, expression: Index, environment: SizeEnvironment) -> None:
        self.expression = expression
        self.environment = environment

    __add__, __radd__ = _operator(operator.add, lambda scope, a, b: wrap(a + b, scope))
    __sub__, __rsub__ = _operator(operator.sub, lambda scope, a, b: wrap(a - b, scope))
    __mul__, __rmul__ = _operator(operator.mul, lambda scope, a, b: wrap(a * b, scope))
    __floordiv__, __rfloordiv__ = _operator(
        operator.floordiv, lambda scope, a, b: wrap(_floor_divide(scope, a, b), scope)
    )
    __mod__, __rmod__ = _operator(
        operator.mod, lambda scope, a, b: wrap(a - b * _floor_divide(scope, a, b), scope)
    )
    __truediv__, __rtruediv__ = _operator(operator.truediv)
    __pow__, __rpow__ = _operator(operator.pow)
    __ge__, __le__ = _operator(operator.ge, lambda scope, a, b: scope.is_nonnegative(a - b))
    __gt__, __lt__ = _operator(operator.gt, lambda scope, a, b: scope.is_nonnegative(a - b - 1))
    _equals, _ = _operator(operator.eq, lambda scope, a, b: scope.is_zero(a - b))

    def __eq__(self, other: object) -> Any:
        return self._equals(other)

    def __neg__(self) -> Size:
        return self * -1

    def __abs__(self) -> Size:
        return maximum(self, -self)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return self.environment.specialise(self.expression)

    def __float__(self) -> float:
        return float(int(self))

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return f"{self.expression}={self.environment.hint(self.expression)}"


def is_size(value: object) -> bool:
    return isinstance(value, int | SymbolicSize | numbers.Integral)


def as_size(value: Any) -> Size:
    """`operator.index`, but a symbolic size stays symbolic."""
    return value if isinstance(value, SymbolicSize) else operator.index(value)


def wrap(size: Index, environment: SizeEnvironment) -> Size:
    size = environment.resolve(size)
    return size if isinstance(size, int) else SymbolicSize(size, environment)


def expression_of(size: Size) -> Index:
    return size.environment.resolve(size.expression) if isinstance(size, SymbolicSize) else int(size)


def hint_of(size: Size) -> int:
    """The value at hand, with no guard. Only for choices that cannot change the result."""
    return size.environment.hint(size.expression) if isinstance(size, SymbolicSize) else size


def provably_equal(left: Size, right: Size) -> bool:
    """Whether the two are equal for every value of the symbols. Adds no guard."""
    if type(left) is int and type(right) is int:
        return left == right
    return expression_of(left) == expression_of(right)


def provably_nonnegative(size: Size) -> bool:
    return expressions.is_nonnegative(expression_of(size))


def same_shape(left: Sequence[Size], right: Sequence[Size]) -> bool:
    """Whether the shapes are provably equal. Adds no guard."""
    return len(left) == len(right) and all(map(provably_equal, left, right))


def _combine(function: Callable[[Index, Index], Index], left: Size, right: Size) -> Any:
    result = function(expression_of(left), expression_of(right))
    for side in (left, right):
        if isinstance(side, SymbolicSize):
            if _undecided_choices(result) > _MOST_UNDECIDED_CHOICES:
                return left if (left <= right) == (function is expressions.minimum) else right
            return wrap(result, side.environment)
    return result


def _undecided_choices(size: Index) -> int:
    return sum(
        (atom.kind != "floor_divide") + _undecided_choices(atom.left) + _undecided_choices(atom.right)
        for atom in expressions.atoms_of(size)
        if isinstance(atom, expressions.Operation)
    )


def minimum(left: Size, right: Size) -> Size:
    """`min`, with no guard unless the sizes are already deep in minima and maxima."""
    return _combine(expressions.minimum, left, right)


def maximum(left: Size, right: Size) -> Size:
    """`max`, with a guard as seldom as `minimum`."""
    return _combine(expressions.maximum, left, right)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def is_one(size: Size) -> bool:
    """Whether the size is 1. If so it is fixed, since a graph broadcasts only axes of a constant 1."""
    return size == 1 and int(size) == 1


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    """NumPy's broadcasting. Two symbols are guarded to be equal, and one to be 1 only if they differ."""
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            other = result[axis]
            if provably_equal(other, 1):
                result[axis] = size
            elif provably_equal(size, 1) or (hint_of(size) == hint_of(other) and size == other):
                continue
            elif hint_of(other) == 1 and is_one(other):
                result[axis] = size
            elif not is_one(size):
                listed = " and ".join(str(tuple(shape)) for shape in shapes)
                raise ShapeError(f"shapes {listed} do not broadcast: {other} and {size} meet at axis {axis}")
    return tuple(result)


def normalise_axis(axis: int, rank: int) -> int:
    """Count a negative axis from the end."""
    if not -rank <= axis < rank:
        raise IndexRangeError(f"axis {axis} is out of range: it must lie in [{-rank}, {rank - 1}]")
    return operator.index(axis) % rank
