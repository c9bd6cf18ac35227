"""PyTorch's symbolic sizes, which are SymPy expressions, worked out on integers or on our own sizes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Container, Mapping
from typing import Any

import torch

from rushlight.core import sizes

# For a size that depends on data. Above 1, so that strides keep their order.
_MADE_UP_SIZE = 8

#: By the name of SymPy's class, or of PyTorch's subclass.
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": lambda base, exponent: sizes.product([base] * exponent),
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": sizes.maximum,
    "Min": sizes.minimum,
}


def formula_of(size: Any) -> Any:
    """Return the SymPy expression of a `SymInt`, or an `int` if it has one value."""
    if not isinstance(size, torch.SymInt):
        return size
    formula = size.node.expr
    return int(formula) if formula.is_Integer else formula


def is_symbol(formula: Any) -> bool:
    return getattr(formula, "is_Symbol", False)


def can_evaluate(formula: Any, known: Container[Any]) -> bool:
    if isinstance(formula, int) or formula.is_Integer:
        return True
    if formula.is_Symbol:
        return formula in known
    if formula.is_Pow and not (formula.exp.is_Integer and formula.exp >= 0):
        return False
    return type(formula).__name__ in _OPERATIONS and all(can_evaluate(x, known) for x in formula.args)


def evaluate(formula: Any, values: Mapping[Any, Any]) -> Any:
    if isinstance(formula, int) or formula.is_Integer:
        return int(formula)
    if formula.is_Symbol:
        return values[formula]
    parts = [evaluate(part, values) for part in formula.args]
    return functools.reduce(_OPERATIONS[type(formula).__name__], parts)


def may_overflow(formula: Any, values: Mapping[Any, int]) -> bool:
    """Return whether a program, whose integers have 64 bits, might compute another value than Python."""
    return _magnitude(formula, values) >= 1 << 63


def _magnitude(formula: Any, values: Mapping[Any, int]) -> int:
    """Return a bound on a formula and on all its parts, in whatever order they are multiplied out."""
    if isinstance(formula, int) or formula in values:
        return abs(values.get(formula, formula))
    if not formula.args:
        return int(abs(formula)) + 1 if formula.is_Number and formula.is_finite else 1
    parts = [max(_magnitude(part, values), 1) for part in formula.args]
    if formula.is_Add or formula.is_Mul:
        return sum(parts) if formula.is_Add else math.prod(parts)
    if "Pow" in type(formula).__name__:
        return min(parts[0], 1 << 63) ** min(parts[1], 63)
    # Divisions, roundings and operations on bits give at most twice their largest operand.
    return 2 * max(parts)


def hint_of(size: Any) -> int:
    """Return a size's value in the call that PyTorch traced, without adding one of its guards."""
    if not isinstance(size, torch.SymInt):
        return size
    if size.node.hint is not None:
        return size.node.hint
    formula = size.node.expr
    return int(formula.xreplace(dict.fromkeys(formula.free_symbols, _MADE_UP_SIZE)))
