"""Formulas: short functions of elements and rows, which a primitive can carry as an attribute.

A formula holds no shape and no number. So it is the same for every size, and a changing number is an operand.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight.core.dtypes import DType
from rushlight.primitives.elementwise import bitcast, cast
from rushlight.primitives.primitive import Family, Primitive, Value


@dataclass(frozen=True)
class FormulaStep:
    """An elementwise primitive, or a reduction of the last axis."""

    primitive: Primitive
    #: Values are numbered from the formula's inputs on, and each step adds one.
    operands: tuple[int, ...]
    dtype: DType
    #: Whether generated code must round it correctly.
    is_exact: bool = False

    def __repr__(self) -> str:
        operands = " ".join(map(str, self.operands))
        return f"{'exact ' * self.is_exact}{self.dtype.name} {self.primitive.name} {operands}"


@dataclass(frozen=True)
class Formula:
    steps: tuple[FormulaStep, ...]
    #: The number of the value that it returns.
    result: int

    @staticmethod
    def of(function: Callable[..., Value], *input_dtypes: DType) -> Formula:
        """Record a function that only calls primitives. A reduction is of the last axis, whatever it says."""
        steps: list[FormulaStep] = []
        inputs = [
            _Recorded(number, dtype, steps, len(input_dtypes)) for number, dtype in enumerate(input_dtypes)
        ]
        result = function(*inputs).number
        return Formula(tuple(steps), result)

    def evaluate(self, inputs: Sequence[Any], compute: Callable[[FormulaStep, list[Any]], Any]) -> Any:
        """Return the result, given what computes one step from its operands."""
        values = list(inputs)
        for step in self.steps:
            values.append(compute(step, [values[number] for number in step.operands]))
        return values[self.result]

    def __call__(self, *inputs: Value) -> Value:
        return self.evaluate(inputs, _applied)

    def __repr__(self) -> str:
        return f"{{{'; '.join([*map(repr, self.steps), f'return {self.result}'])}}}"


def _applied(step: FormulaStep, operands: list[Value]) -> Value:
    if step.primitive.family is Family.REDUCTION:
        return step.primitive(*operands, axes=(len(operands[0].shape) - 1,))
    if step.primitive in (cast, bitcast):
        return step.primitive(*operands, dtype=step.dtype)
    return step.primitive(*operands)


@dataclass
class _Recorded:
    number: int
    dtype: DType
    steps: list[FormulaStep]
    input_count: int
    shape = ()

    def _apply(self, primitive: Primitive, *operands: _Recorded, **attributes: Any) -> _Recorded:
        dtype = primitive.infer(*operands, **attributes)[1]
        self.steps.append(FormulaStep(primitive, tuple(operand.number for operand in operands), dtype))
        return _Recorded(self.input_count + len(self.steps) - 1, dtype, self.steps, self.input_count)
