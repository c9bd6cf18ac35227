"""Sizes as rows of a table, each of which is there once."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from rushlight.core import expressions
from rushlight.core.expressions import Atom, Index, Operation, Symbol
from rushlight.deploy.tables import FormulaRow


class Formulas:
    def __init__(self, symbols: Iterable[Symbol]) -> None:
        self.symbols = {symbol: number for number, symbol in enumerate(symbols)}
        self.rows: dict[FormulaRow, int] = {}

    def _row(self, formula: FormulaRow) -> int:
        return self.rows.setdefault(formula, len(self.rows))

    def of(self, size: Index) -> int:
        if isinstance(size, int):
            return self._row(FormulaRow("constant", size))
        terms = []
        for monomial, scale in sorted(size.terms.items()):
            factors = [
                *map(self._of_atom, monomial),
                *([self.of(scale)] if scale != 1 or not monomial else []),
            ]
            terms.append(functools.reduce(lambda a, b: self._row(FormulaRow("multiply", a, b)), factors))
        return functools.reduce(lambda a, b: self._row(FormulaRow("add", a, b)), terms)

    def _of_atom(self, atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return self._row(FormulaRow("symbol", self.symbols[atom]))
        assert isinstance(atom, Operation)
        operands = self.of(atom.left), self.of(atom.right)
        if atom.kind == "floor_divide":
            return self._row(FormulaRow("floor_divide", *operands))
        return self._row(FormulaRow("minimum" if atom.kind == "min" else "maximum", *operands))

    def largest(self, sizes: Iterable[Index], multiple: int) -> int:
        """Return the formula of the greatest of the sizes, rounded up."""
        rows = dict.fromkeys(self.of(expressions.round_up(size, multiple)) for size in sizes)
        return functools.reduce(lambda a, b: self._row(FormulaRow("maximum", a, b)), rows)
