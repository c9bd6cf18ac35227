"""Making values: each operation once, checked against the opset, in a dtype that runtimes have."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import onnx

from rushlight.core import dtypes
from rushlight.core.dtypes import Array, DType
from rushlight.core.graph import Node
from rushlight.onnx.writing.runtime_types import carrier
from rushlight.onnx.writing.values import Operation, Subgraph, Value, element_type, type_name

#: A number takes the dtype of the operator's data.
Input = Value | bool | int | float | None

# Larger constants are told apart by their address.
_COMPARED_ELEMENTS = 1024
_DATA_POSITIONS = {"Where": 1}
_BOOL_RESULTS = {"Equal", "Less", "LessOrEqual", "IsNaN", "IsInf"}


@functools.cache
def find_schema(operator: str, opset: int) -> Any:
    return onnx.defs.get_schema(operator, opset) if onnx.defs.has(operator, opset) else None


@functools.cache
def _shares_type(operator: str, opset: int) -> list[bool]:
    """For each of the schema's inputs, whether it has the type of the data."""
    types = [each.type_str for each in find_schema(operator, opset).inputs]
    return [name == types[_DATA_POSITIONS.get(operator, 0)] for name in types]


@functools.cache
def _fits(operator: str, opset: int, inputs: tuple[DType | None, ...], results: tuple[DType, ...]) -> bool:
    schema = find_schema(operator, opset)
    return schema is not None and all(
        dtype is None or type_name(dtype) in formals[min(place, len(formals) - 1)].types
        for formals, given in ((schema.inputs, inputs), (schema.outputs, results))
        for place, dtype in enumerate(given)
    )


class Builder:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        #: The versions of the other domains that operations come from.
        self.domains: dict[str, int] = {}
        #: The place in the user's model that is being written.
        self.origin: str | None = None
        #: How many subgraphs are being written, one inside the other.
        self.depth = 0
        self._operations: dict[Any, list[Value]] = {}
        self._constants: dict[Any, Value] = {}

    def constant(self, elements: Any, dtype: DType = dtypes.int64) -> Value:
        array: Array = np.asarray(elements, dtype.numpy)
        is_small = array.size <= _COMPARED_ELEMENTS and dtype is not dtypes.string
        key = dtype, array.shape, array.tobytes() if is_small else id(array)
        return self._constants.setdefault(key, Value(dtype, array.shape, array=array, is_constant=True))

    def initializer(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Return `make()`, a weight that is derived from others, so that the file stores it once."""
        if key not in self._constants:
            self._constants[key] = make()
        return self._constants[key]

    def refuse(self, reason: str, dtype: DType) -> Value:
        return Value(dtype, refusal=reason if self.origin is None else f"{reason}\n  in {self.origin}")

    def cast(self, x: Value, dtype: DType) -> Value:
        if x.dtype is dtype:
            return x
        # Of our 8-bit floats only float8_e4m3fn saturates.
        overflows = dtype.is_floating_point and dtype.bits == 8 and dtype is not dtypes.float8_e4m3fn
        rounding = {"round_mode": "nearest"} if dtype is dtypes.float8_e8m0fnu else {}
        attributes = {"to": element_type(dtype), **({"saturate": 0} if overflows else {}), **rounding}
        (result,) = self.results("Cast", [x], [dtype], attributes)
        result.shape = x.shape if result.shape is None else result.shape
        return result

    def __call__(self, operator: str, *inputs: Input, dtype: DType | None = None, **attributes: Any) -> Value:
        """Add an operator of one result, which has the dtype of the data unless `dtype` is given."""
        data = next(x for x in inputs[_DATA_POSITIONS.get(operator, 0) :] if isinstance(x, Value))
        dtype = dtypes.bool if operator in _BOOL_RESULTS else dtype
        if find_schema(operator, self.opset) is None:
            return self._unfit(operator, (data.dtype,), (dtype or data.dtype,))
        wide, shares = carrier(operator, data.dtype), _shares_type(operator, self.opset)
        operands = [self.constant(x, wide) if isinstance(x, int | float) else x for x in inputs]
        operands = [
            self.cast(x, wide) if x is not None and shares[min(place, len(shares) - 1)] else x
            for place, x in enumerate(operands)
        ]
        (result,) = self.results(operator, operands, [dtype or wide], attributes)
        return self.cast(result, dtype or data.dtype)

    def results(
        self,
        operator: str,
        inputs: Sequence[Value | None],
        types: Sequence[DType],
        attributes: dict[str, Any],
        *,
        name: str | None = None,
        domain: str = "",
    ) -> list[Value]:
        """Add an operator exactly as it is given. A result that cannot be written says why."""
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        has_body = any(isinstance(value, Subgraph) for value in attributes.values())
        operation = Operation(operator, tuple(inputs), attributes, self.depth, domain, name)
        if refusal := next((x.refusal for x in operation.needs if x.refusal), None):
            return [Value(dtype, refusal=refusal) for dtype in types]
        given = tuple(None if x is None else x.dtype for x in inputs)
        if not domain and not _fits(operator, self.opset, given, tuple(types)):
            return [self._unfit(operator, given, tuple(types), place) for place in range(len(types))]
        if not domain and (
            unknown := attributes.keys() - find_schema(operator, self.opset).attributes.keys()
        ):
            reason = f"{operator} has no attribute {min(unknown)} at opset {self.opset}"
            return [self.refuse(reason, dtype) for dtype in types]
        operation.results = results = [Value(dtype, source=operation, depth=self.depth) for dtype in types]
        # A draw must be made afresh in each place.
        if has_body or name is not None or operator.startswith("Random"):
            return results
        return self._operations.setdefault((operator, *inputs, repr(sorted(attributes.items()))), results)

    def subgraph(self, inputs: Sequence[Value], body: Callable[..., Sequence[Value]]) -> Subgraph:
        """Return `body(*inputs)` as a graph. What it adds stays inside, and runs only if the graph does."""
        outer, origin = self._operations, self.origin
        self.depth, self._operations = self.depth + 1, dict(outer)
        for value in inputs:
            value.depth = self.depth
        graph = Subgraph(inputs, body(*inputs), self.depth)
        self.depth, self._operations, self.origin = self.depth - 1, outer, origin
        return graph

    def inside(self, x: Value, placeholder: Node) -> Value:
        """Return a value from around the present subgraph, as the input of a region."""
        return Value(x.dtype, placeholder.shape, depth=self.depth, outer=x, refusal=x.refusal)

    def _unfit(
        self, operator: str, inputs: tuple[DType | None, ...], results: tuple[DType, ...], place: int = 0
    ) -> Value:
        later = range(self.opset + 1, onnx.defs.onnx_opset_version() + 1)
        needed = next((opset for opset in later if _fits(operator, opset, inputs, results)), None)
        listed = " and ".join(dict.fromkeys(dtype.name for dtype in (*inputs, *results) if dtype))
        remedy = f"needs opset_version={needed} or later" if needed else "is in no opset"
        return self.refuse(f"{operator} of {listed} {remedy}", results[place])
