"""A builder that also knows symbolic sizes, and the shortest way to give a value another shape."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from rushlight.core import dtypes, expressions
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Atom, Index, Operation, Symbol
from rushlight.onnx.writing.builder import Builder
from rushlight.onnx.writing.values import Subgraph, Value

#: As the end of a slice, whatever the axis's length.
END = 2**63 - 1


def _shaped(value: Value, shape: Sequence[Index]) -> Value:
    value.shape = tuple(shape)
    return value


def _added_ones(short: Sequence[Index], long: Sequence[Index]) -> list[int] | None:
    """The axes of `long` that `short` lacks, if they are all of size 1 and that is the only difference."""
    remaining, added = list(short), []
    for axis, size in enumerate(long):
        if remaining and remaining[0] == size:
            remaining.pop(0)
        elif size == 1:
            added.append(axis)
        else:
            return None
    return None if remaining else added


class Shaper(Builder):
    def __init__(self, opset: int) -> None:
        super().__init__(opset)
        self._sizes: dict[Index, Value] = {}

    def bind(self, symbol: Symbol, value: Value) -> None:
        """Say that `value`, of shape (1,), holds the symbol, unless an earlier value does."""
        known = self._sizes.get(symbol.expression)
        if known is None or known.refusal:
            self._sizes[symbol.expression] = value

    def bind_axes(self, value: Value, shape: Sequence[Index]) -> None:
        for axis, size in enumerate(shape):
            for symbol in expressions.symbols_of(size):
                if size == symbol.expression:
                    self.bind(symbol, self.length_of(value, axis))

    def subgraph(self, inputs: Sequence[Value], body: Callable[..., Sequence[Value]]) -> Subgraph:
        outer, self._sizes = self._sizes, dict(self._sizes)
        graph = super().subgraph(inputs, body)
        self._sizes = outer
        return graph

    def length_of(self, x: Value, axis: int) -> Value:
        return self("Gather", self.shape_of(x), self.constant([axis]))

    def shape_of(self, x: Value) -> Value:
        return self("Shape", x, dtype=dtypes.int64)

    def size(self, size: Index) -> Value:
        """The size as an int64 tensor of shape (1,)."""
        if isinstance(size, int):
            return self.constant([size])
        if size in self._sizes:
            return self._sizes[size]
        terms = []
        for monomial, coefficient in sorted(size.terms.items(), key=lambda term: (not term[0], term[0])):
            scale = [self.size(coefficient)] if coefficient != 1 or not monomial else []
            terms.append(
                functools.reduce(functools.partial(self, "Mul"), [*map(self._atom, monomial), *scale])
            )
        return functools.reduce(functools.partial(self, "Add"), terms)

    def _atom(self, atom: Atom) -> Value:
        if not isinstance(atom, Operation):
            return self._sizes[atom.expression]
        left, right = self.size(atom.left), self.size(atom.right)
        if atom.kind != "floor_divide":
            return self(atom.kind.title(), left, right)
        # Dividing by a size of 0 may give any value, but must not fail.
        right = self.size(expressions.maximum(atom.right, 1))
        # Div rounds towards zero. Mod has the sign of the divisor, so taking it off first rounds down.
        whole = left if expressions.is_nonnegative(atom.left) else self("Sub", left, self("Mod", left, right))
        return self("Div", whole, right)

    def scalar(self, size: Index) -> Value:
        return (
            self.constant(size) if isinstance(size, int) else self.reshape(_shaped(self.size(size), [1]), [])
        )

    def vector(self, sizes: Sequence[Index]) -> Value:
        parts: list[Value] = []
        for is_fixed, run in itertools.groupby(sizes, lambda size: isinstance(size, int)):
            members = list(run)
            parts += [self.constant(members)] if is_fixed else map(self.size, members)
        if len(parts) < 2:
            return _shaped(parts[0] if parts else self.constant([]), [len(sizes)])
        return _shaped(self("Concat", *parts, axis=0), [len(sizes)])

    def positions(self, size: Index) -> Value:
        return _shaped(self("Range", self.constant(0), self.scalar(size), self.constant(1)), [size])

    def full(self, shape: Sequence[Index], number: float, dtype: DType) -> Value:
        return self.expand(self.constant(number, dtype), shape)

    def expand(self, x: Value, shape: Sequence[Index]) -> Value:
        if x.shape == tuple(shape):
            return x
        # Expand broadcasts both ways, so a 1 keeps a size without having to compute it.
        old = [*[1] * (len(shape) - len(x.sizes)), *x.sizes]
        target = [1 if new == kept and not isinstance(new, int) else new for new, kept in zip(shape, old)]
        return _shaped(self("Expand", x, self.vector(target)), shape)

    def permute(self, x: Value, axes: Sequence[int]) -> Value:
        shape = [x.sizes[axis] for axis in axes]
        if x.source and x.source.operator == "Transpose" and "perm" in x.source.attributes:
            earlier = x.source.attributes["perm"]
            x, axes = x.source.needs[0], [earlier[axis] for axis in axes]
        return _shaped(x if list(axes) == sorted(axes) else self("Transpose", x, perm=list(axes)), shape)

    def reshape(self, x: Value, shape: Sequence[Index]) -> Value:
        if x.shape == tuple(shape):
            return x
        if x.source and x.source.operator in ("Reshape", "Squeeze", "Unsqueeze"):
            return self.reshape(x.source.needs[0], shape)
        if x.is_constant and x.array is not None and x.array.size == 1:
            return self.constant(x.array.reshape([1] * len(shape)), x.dtype)
        if x.shape is not None and (axes := _added_ones(x.shape, shape)):
            return _shaped(self("Unsqueeze", x, self.constant(axes)), shape)
        if x.shape is not None and (axes := _added_ones(shape, x.shape)):
            return _shaped(
                self._without_reduced_axes(x, shape) or self("Squeeze", x, self.constant(axes)), shape
            )
        if 0 not in shape and sum(not isinstance(size, int) for size in shape) <= 1:
            target = self.constant([size if isinstance(size, int) else -1 for size in shape])
            return _shaped(self("Reshape", x, target), shape)
        return _shaped(self("Reshape", x, self.vector(shape), allowzero=1), shape)

    def _without_reduced_axes(self, x: Value, shape: Sequence[Index]) -> Value | None:
        """The reduction that made `x` with `keepdims=0`, if that has this shape."""
        made = x.source
        if made is None or not made.operator.startswith(("Reduce", "Arg")) or made.name is not None:
            return None
        axes = made.needs[1].array if len(made.inputs) > 1 else made.attributes.get("axes")
        axes = [made.attributes["axis"]] if axes is None else axes
        kept = [size for axis, size in enumerate(x.sizes) if axis not in axes]
        if not made.attributes.get("keepdims", 1) or kept != list(shape):
            return None
        return self.results(made.operator, made.inputs, [x.dtype], {**made.attributes, "keepdims": 0})[0]

    def slice(self, x: Value, ranges: dict[int, tuple[Index, Index, Index]]) -> Value:
        """`ranges` has a start, an end and a step for some axes."""
        if not ranges:
            return x
        starts, ends, steps = zip(*ranges.values())
        strides = None if set(steps) == {1} else self.vector(steps)
        return self("Slice", x, self.vector(starts), self.vector(ends), self.constant(list(ranges)), strides)

    def reduce(self, operator: str, x: Value, axes: Sequence[int]) -> Value:
        if not axes:
            return x
        if self.opset < 18 and operator != "ReduceSum":
            return self(operator, x, axes=list(axes))
        return self(operator, x, self.constant(axes))
