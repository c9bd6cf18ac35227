"""What an export assumed of its inputs, checked at each call. Under a trace the checks become guards."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._sympy.printers import PythonPrinter

from rushlight.core import sizes
from rushlight.core.errors import InputError
from rushlight.pytorch.exported.conditions import evaluate
from rushlight.pytorch.exported.slots import Signature, check_constant
from rushlight.tensors.tensor import Tensor

_ADVICE = "give from_torch, or torch.export, dynamic_shapes for the sizes that vary"


def is_dynamic(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and bool(size.node.expr.free_symbols)


class Assumptions:
    def __init__(
        self, examples: Sequence[Any], signature: Signature, ranges: Mapping[Any, Any], guards: Sequence[str]
    ) -> None:
        """`examples` are the placeholders' fake values. In `guards`, `L` holds the arguments."""
        self.examples, self._paths = examples, signature.paths()
        #: For each size that varies: the input's number, the axis (None for an integer), and the expression.
        self.dynamic: list[tuple[int, Any, Any]] = [
            (number, axis, size.node.expr)
            for number, example in enumerate(examples)
            for axis, size in (
                enumerate(example.shape) if isinstance(example, torch.Tensor) else [(None, example)]
            )
            if is_dynamic(size)
        ]
        self.ranges = {
            expression: ranges[expression] for *_, expression in self.dynamic if expression in ranges
        }
        self._formulas = {x: _parsed(PythonPrinter().doprint(x)) for *_, x in self.dynamic}
        # How inputs lie in memory makes no difference to our operators.
        self._guards = {
            x: _parsed(_by_our_names(x, signature))
            for x in guards
            if ".stride()" not in x and ".storage_offset()" not in x
        }

    def check(self, values: Sequence[Any], arguments: Mapping[str, Any]) -> None:
        """Refuse values for which the graph might not compute what the model would."""
        for value, example, path in zip(values, self.examples, self._paths):
            if isinstance(example, torch.Tensor):
                _check_tensor(value, example, path)
            elif not is_dynamic(example):
                check_constant(int(example) if isinstance(example, torch.SymInt) else example, value, path)
            elif not sizes.is_size(value) or isinstance(value, bool):
                raise InputError(f"{path} must be an integer, got a {type(value).__name__}")
        self._check_sizes(values)
        for text, guard in self._guards.items():
            if not evaluate(guard, {"L": {**arguments, "flat_args": values}}):
                shapes = ", ".join(
                    f"{x} {tuple(y.shape)}" for x, y in zip(self._paths, values) if isinstance(y, Tensor)
                )
                raise InputError(f"the export holds only if {self._readable(text)}, got {shapes}")

    def _check_sizes(self, values: Sequence[Any]) -> None:
        symbols: dict[str, Any] = {}
        sources: dict[str, str] = {}
        # Lone symbols go first, since the others may be made of them.
        for number, axis, expression in sorted(self.dynamic, key=lambda size: not size[2].is_Symbol):
            size = values[number] if axis is None else values[number].shape[axis]
            place = self._paths[number] + ("" if axis is None else f".shape[{axis}]")
            offset, term = expression.as_coeff_Add()
            factor, symbol = term.as_coeff_Mul()
            if symbol.is_Symbol and symbol.name not in symbols:
                symbols[symbol.name], sources[symbol.name] = (size - int(offset)) // int(factor), place
            names = sorted(each.name for each in expression.free_symbols)
            if symbols.keys() >= {*names} and size != (
                wanted := evaluate(self._formulas[expression], symbols)
            ):
                others = [sources[name] for name in names if sources[name] != place]
                rule = (
                    f"{wanted!r}, to go with {' and '.join(others)}"
                    if others
                    else f"of the form {expression}"
                )
                raise InputError(f"the export needs {place} to be {rule}, got {size!r}")
            if (bounds := self.ranges.get(expression)) is not None:
                # PyTorch traces every size as if it were at least 2, and does not hold its callers to that.
                if bounds.lower > 2 and size < int(bounds.lower):
                    raise InputError(f"the export needs {place} to be at least {bounds.lower}, got {size!r}")
                if bounds.upper.is_Integer and size > int(bounds.upper):
                    raise InputError(f"the export needs {place} to be at most {bounds.upper}, got {size!r}")

    def _readable(self, guard: str) -> str:
        guard = re.sub(r"L\['flat_args'\]\[(\d+)\]", lambda found: self._paths[int(found[1])], guard)
        return re.sub(r"L\['(\w+)'\]", r"\1", guard).replace(".size()", ".shape")


def _by_our_names(guard: str, signature: Signature) -> str:
    """Spell an item of `*args` or `**kwargs` as an argument of its own."""

    def renamed(found: re.Match[str]) -> str:
        is_whole = found[1] in signature.templates or found[1] == "flat_args"
        return found[0] if is_whole else f"L['{found[3] or f'{found[1]}_{found[2]}'}']"

    return re.sub(r"L\['(\w+)'\]\[(?:(\d+)|'(\w+)')\]", renamed, guard)


def _parsed(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body


def _check_tensor(value: Any, example: torch.Tensor, path: str) -> None:
    if not isinstance(value, Tensor):
        raise InputError(f"{path} was exported as a tensor, got {type(value).__name__}")
    if f"torch.{value.dtype.name}" != str(example.dtype):
        raise InputError(f"{path} was exported with the dtype {example.dtype}, got {value.dtype.name}")
    expected = ["any" if is_dynamic(size) else int(size) for size in example.shape]
    if value.ndim != len(expected) or any(x != "any" and x != y for x, y in zip(expected, value.shape)):
        raise InputError(
            f"{path} was exported with the shape ({', '.join(map(str, expected))}), got {value.shape}"
            + (f": {_ADVICE}" if value.ndim == len(expected) else "")
        )
