"""Evaluating the Python expressions in which PyTorch states what an export assumed of sizes.

They may come from a file, so they are interpreted and never run.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from rushlight.core import sizes
from rushlight.core.errors import UnsupportedError
from rushlight.pytorch.numbers import NUMBER_FUNCTIONS
from rushlight.tensors import structures

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: NUMBER_FUNCTIONS[operator.pow],
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_HIGHEST_POWER = 64


def _extreme(of_sizes: Callable[..., Any], of_floats: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(first: Any, *others: Any) -> Any:
        for other in others:
            first = (of_sizes if sizes.is_size(first) and sizes.is_size(other) else of_floats)(first, other)
        return first

    return extreme


#: By the last part of the name, whether it is Python's, math's or PyTorch's.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (abs, float, round, math.ceil, math.floor, math.trunc)},
    **dict.fromkeys(("max", "sym_max"), _extreme(sizes.maximum, max)),
    **dict.fromkeys(("min", "sym_min"), _extreme(sizes.minimum, min)),
    **dict.fromkeys(("sqrt", "_sym_sqrt"), math.sqrt),
    **dict.fromkeys(("int", "sym_int"), math.trunc),
    "log2": math.log2,
    "sym_float": float,
}


def evaluate(node: ast.expr, names: Mapping[str, Any]) -> Any:
    """Return the value of arithmetic and comparisons on numbers, and on the sizes of nested tensors."""
    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.Name(name) if name in names:
            return names[name]
        case ast.Subscript(whole, ast.Constant(key)) | ast.Attribute(whole, key):
            if key in (parts := dict(structures.parts_of(evaluate(whole, names)))):
                return parts[key]
        case ast.Call(ast.Attribute(tensor, "size"), []):
            return tuple(evaluate(tensor, names).shape)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*(evaluate(operand, names) for operand in operands))
        case ast.UnaryOp(kind, operand) if type(kind) in _OPERATORS:
            return _OPERATORS[type(kind)](evaluate(operand, names))
        case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]) if type(kind) in _OPERATORS:
            first, second = evaluate(left, names), evaluate(right, names)
            if (
                _is_number(first)
                and _is_number(second)
                and (type(kind) is not ast.Pow or second <= _HIGHEST_POWER)
            ):
                return _OPERATORS[type(kind)](first, second)
        case ast.BoolOp(kind, operands):
            return (all if isinstance(kind, ast.And) else any)(evaluate(each, names) for each in operands)
        case ast.IfExp(condition, then, otherwise):
            return evaluate(then if evaluate(condition, names) else otherwise, names)
    raise UnsupportedError(f"the export's condition on {ast.unparse(node)[:200]} cannot be checked")


def _is_number(value: Any) -> bool:
    return sizes.is_size(value) or isinstance(value, float)
