"""The Python functions that graphs apply to sizes and other numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from rushlight.core import sizes

_OPERATORS = (
    "abs add and_ eq floordiv ge getitem gt le lshift lt mod mul ne neg or_ pos rshift sub truediv xor"
)
_FUNCTIONS = ("acos", "asin", "atan", "cos", "cosh", "log2", "sin", "sinh", "sqrt", "tan", "tanh")


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, sizes.SymbolicSize) and type(exponent) is int and exponent >= 0:
        return sizes.product([base] * exponent)
    return base**exponent


def _extreme(of_sizes: Callable[..., Any], of_floats: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *pair: of_sizes(*pair) if all(map(sizes.is_size, pair)) else float(of_floats(*pair))


#: By the target of a node.
NUMBER_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: function for function in (getattr(operator, name) for name in _OPERATORS.split())},
    **{function: function for function in (math.ceil, math.floor, math.trunc, math.pow, round)},
    **{getattr(torch, f"_sym_{name}"): getattr(math, name) for name in _FUNCTIONS},
    **{getattr(math, name): getattr(math, name) for name in _FUNCTIONS},
    operator.pow: _power,
    torch.sym_float: float,
    torch.sym_int: math.trunc,
    torch.sym_ite: lambda condition, first, second: first if condition else second,
    torch.sym_max: _extreme(sizes.maximum, max),
    torch.sym_min: _extreme(sizes.minimum, min),
    torch.sym_not: operator.not_,
    torch.sym_sum: lambda *terms: sum(terms[0] if isinstance(terms[0], list | tuple) else terms),
}
