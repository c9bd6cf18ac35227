"""An ONNX graph as values that point to the operations that make them. Only what is needed is written."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes  # noqa: F401  (NumPy must know its types by name)
import onnx

from rushlight.core import dtypes
from rushlight.core.dtypes import Array, DType
from rushlight.core.expressions import Index

_serial = itertools.count()


@dataclass(eq=False)
class Value:
    dtype: DType
    #: None for a value in the middle of one primitive's translation, unless that needs it.
    shape: tuple[Index, ...] | None = None
    #: None for an input and for an initializer.
    source: Operation | None = None
    #: An initializer's elements.
    array: Array | None = None
    #: Whether the elements are part of the model's structure, as a weight's are not.
    is_constant: bool = False
    #: The name that it should have, if that is free.
    name: str | None = None
    #: How many subgraphs deep it is made.
    depth: int = 0
    #: The value from around its subgraph that it stands for, with the sizes that it is known to have inside.
    outer: Value | None = None
    #: Why it cannot be written. That is an error only if an output needs it.
    refusal: str | None = None

    @property
    def sizes(self) -> tuple[Index, ...]:
        assert self.shape is not None
        return self.shape

    @property
    def outermost(self) -> Value:
        return self if self.outer is None else self.outer.outermost


@dataclass(eq=False)
class Subgraph:
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    depth: int

    def with_only(self, places: Iterable[int]) -> Subgraph:
        """Return the graph with the outputs at these places."""
        return Subgraph(self.inputs, [self.outputs[place] for place in places], self.depth)


@dataclass(eq=False)
class Operation:
    operator: str
    inputs: tuple[Value | None, ...]
    attributes: dict[str, Any]
    depth: int
    domain: str = ""
    name: str | None = None
    #: None for an optional output that is left out.
    results: Sequence[Value | None] = ()
    #: Operations are made after their inputs, so this is an order in which they can run.
    order: int = field(default_factory=_serial.__next__)

    @property
    def needs(self) -> list[Value]:
        """Its inputs, and the results of its subgraphs."""
        bodies = [value for value in self.attributes.values() if isinstance(value, Subgraph)]
        return [*filter(None, self.inputs), *(value for body in bodies for value in body.outputs)]


def needed_by(outputs: Iterable[Value], depth: int = 0) -> list[Value]:
    """Every value that these are made from, themselves included, within a subgraph this deep."""
    found: dict[Value, None] = {}
    pending = list(outputs)[::-1]
    while pending:
        value = pending.pop().outermost
        if value not in found and value.depth >= depth:
            found[value] = None
            pending.extend(reversed(value.source.needs) if value.source else ())
    return list(found)


@functools.cache
def element_type(dtype: DType) -> int:
    if dtype is dtypes.string:
        return int(onnx.TensorProto.STRING)
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy))


def type_name(dtype: DType) -> str:
    """As schemas spell it."""
    return f"tensor({onnx.TensorProto.DataType.Name(element_type(dtype)).lower()})"
