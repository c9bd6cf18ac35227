"""What a trace assumed about its symbols, and must find true again before its program runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from rushlight.core import expressions
from rushlight.core.expressions import Index, Symbol

Relation = Literal["==", "!=", ">="]


@dataclass(frozen=True)
class Guard:
    """`difference <relation> 0`."""

    difference: Index
    relation: Relation

    def holds(self, bindings: Mapping[Symbol, int]) -> bool:
        value = expressions.evaluate(self.difference, bindings)
        return value >= 0 if self.relation == ">=" else (value == 0) == (self.relation == "==")

    def __str__(self) -> str:
        terms = expressions.terms_of(self.difference)
        left = expressions.from_terms({monomial: c for monomial, c in terms.items() if c > 0})
        return f"{left} {self.relation} {left - self.difference}"


class UndecidedError(Exception):
    """A question about symbols needed a guard while none was allowed."""


class SizeEnvironment:
    """The symbols of one trace, their values at hand, and the guards recorded so far."""

    def __init__(self) -> None:
        self.hints: dict[Symbol, int] = {}
        self.guards: list[Guard] = []
        #: While this is off, a question that cannot be proved raises `UndecidedError`.
        self.may_guard = True
        self._recorded: set[Guard] = set()
        self._replacements: dict[expressions.Atom, Index] = {}

    def new_symbol(self, name: str, hint: int) -> Symbol:
        while Symbol(name) in self.hints:
            name += "'"
        self.hints[Symbol(name)] = hint
        return Symbol(name)

    def resolve(self, size: Index) -> Index:
        """The size in its simplest form, given the equalities that are guarded."""
        while (simpler := expressions.substitute(size, self._replacements)) != size:
            size = simpler
        return size

    def hint(self, size: Index) -> int:
        return expressions.evaluate(size, self.hints)

    def is_zero(self, difference: Index) -> bool:
        difference = self.resolve(difference)
        if isinstance(difference, int):
            return difference == 0
        if expressions.is_nonnegative(difference - 1) or expressions.is_nonnegative(-difference - 1):
            return False
        answer = self.hint(difference) == 0
        self._record(Guard(difference, "==" if answer else "!="))
        if answer:
            self._eliminate(difference)
        return answer

    def is_nonnegative(self, difference: Index) -> bool:
        difference = self.resolve(difference)
        if expressions.is_nonnegative(difference):
            return True
        if expressions.is_nonnegative(-difference - 1):
            return False
        answer = self.hint(difference) >= 0
        self._record(Guard(difference if answer else -difference - 1, ">="))
        return answer

    def specialise(self, size: Index) -> int:
        """Fix the size at its value at hand."""
        hint = self.hint(size)
        for symbol in sorted(expressions.symbols_of(self.resolve(size))):
            self.is_zero(symbol.expression - self.hints[symbol])
        return hint

    def _record(self, guard: Guard) -> None:
        if guard not in self._recorded:
            if not self.may_guard:
                raise UndecidedError
            self._recorded.add(guard)
            self.guards.append(guard)

    def _eliminate(self, difference: Index) -> None:
        """Solve `difference == 0` for one atom, so that equal sizes come to look the same."""
        # Only the newest symbol may go: earlier stages run before it has a value.
        newest = max(expressions.symbols_of(difference), key=list(self.hints).index)
        for atom in sorted(expressions.atoms_of(difference), key=lambda atom: isinstance(atom, Symbol)):
            parts = expressions.split_linear(difference, atom) if newest in atom.symbols else None
            if parts is not None and parts[0] in (1, -1):
                self._replacements[atom] = -parts[0] * parts[1]
                return
