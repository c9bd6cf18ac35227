"""What a trace assumed about its symbols, and must find true again before its program runs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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


def bind(
    patterns: Iterable[Sequence[Index]],
    shapes: Iterable[Sequence[int]],
    guards: Iterable[Guard],
    known: Mapping[Symbol, int],
) -> dict[Symbol, int] | None:
    """Return the symbols' values for these shapes, or None if they miss their patterns or break a guard.

    Each size of a pattern is an integer or a lone symbol.
    """
    bindings = dict(known)
    for pattern, shape in zip(patterns, shapes):
        if len(pattern) != len(shape):
            return None
        for expected, size in zip(pattern, shape):
            for symbol in expressions.symbols_of(expected):
                expected = bindings.setdefault(symbol, size)
            if expected != size:
                return None
    return bindings if all(guard.holds(bindings) for guard in guards) else None


@functools.lru_cache(maxsize=4)
def _as_mapping(eliminations: frozenset[tuple[expressions.Atom, Index]]) -> Mapping[expressions.Atom, Index]:
    return dict(eliminations)


@functools.lru_cache(maxsize=1 << 12)
def _resolve(size: Index, eliminations: frozenset[tuple[expressions.Atom, Index]]) -> Index:
    replacements = _as_mapping(eliminations)
    for _ in replacements:  # No chain of them is longer, unless it is a circle.
        if (simpler := expressions.substitute(size, replacements)) == size:
            break
        size = simpler
    return size


class UndecidedError(Exception):
    """A question about symbols needed a guard while none was allowed."""


class SizeEnvironment:
    """The symbols of one trace, their values at hand, and the guards recorded so far."""

    def __init__(self, *, can_run_again: bool = False) -> None:
        self.hints: dict[Symbol, int] = {}
        self.hint_changes = 0
        self.guards: list[Guard] = []
        #: Whether other sizes can run the Python again, as under `compile`. Reading a size's value then
        #: guards it but leaves it a symbol, so that the same program may serve the next value.
        self.can_run_again = can_run_again
        #: Whether sizes are handed out as real `int`s, whose values C code can read unnoticed.
        self.gives_integers = False
        #: Once the trace is over, its sizes act as the numbers that they were.
        self.is_open = True
        #: While this is off, a question that cannot be proved raises `UndecidedError`.
        self.may_guard = True
        #: While this is on, NumPy computes on arrays of sizes rather than on their values.
        self.holds_objects = False
        #: Every guard that was needed, repeats included, and whether it eliminated an atom.
        self.log: list[tuple[Guard, bool]] = []
        #: The eliminations so far. Environments with equal ones resolve sizes alike.
        self.eliminations: frozenset[tuple[expressions.Atom, Index]] = frozenset()
        self._recorded: set[Guard] = set()
        self._replacements: dict[expressions.Atom, Index] = {}
        #: Every symbol that has been part of a replacement's value, and each symbol's place among the hints.
        self._in_values: set[Symbol] = set()
        self._ages: dict[Symbol, int] = {}

    def at(self, hints: Mapping[Symbol, int]) -> SizeEnvironment:
        """Return a closed copy with other values for the symbols, for which the guards hold too."""
        copy = SizeEnvironment(can_run_again=self.can_run_again)
        copy.hints, copy.is_open, copy.gives_integers = {**self.hints, **hints}, False, True
        copy.eliminations, copy._replacements = self.eliminations, dict(self._replacements)
        copy._in_values = self._in_values
        return copy

    @contextmanager
    def scope(self, hints: Mapping[Symbol, int]) -> Iterator[SizeEnvironment]:
        """Keep the block's guards to it, and answer its questions with these values for some symbols.

        Afterwards the environment that this yields has those guards, and resolves sizes as they imply.
        """
        names = ("guards", "log", "eliminations", "_recorded", "_replacements")
        outer, inner = {name: getattr(self, name) for name in names}, SizeEnvironment()
        old_hints = {symbol: self.hints[symbol] for symbol in hints}
        self.guards, self.log = [], []
        self._recorded, self._replacements = set(self._recorded), dict(self._replacements)
        self._change_hints(hints)
        try:
            yield inner
        finally:
            vars(inner).update({name: getattr(self, name) for name in names})
            vars(self).update(outer)
            self._change_hints(old_hints)

    def _change_hints(self, hints: Mapping[Symbol, int]) -> None:
        self.hints |= hints
        self.hint_changes += bool(hints)

    def allows(self, hints: Mapping[Symbol, int]) -> bool:
        """Return whether every guard so far holds with these values for some symbols."""
        return all(guard.holds({**self.hints, **hints}) for guard in self._recorded)

    def new_symbol(self, name: str, hint: int) -> Symbol:
        while Symbol(name) in self.hints:
            name += "'"
        self.hints[Symbol(name)] = hint
        return Symbol(name)

    def resolve(self, size: Index) -> Index:
        """The size in its simplest form, given the equalities that are guarded."""
        return size if isinstance(size, int) or not self.eliminations else _resolve(size, self.eliminations)

    def hint(self, size: Index) -> int:
        return expressions.evaluate(size, self.hints)

    def is_zero(self, difference: Index) -> bool:
        difference = self.resolve(difference)
        if isinstance(difference, int):
            return difference == 0
        if expressions.is_nonnegative(difference - 1) or expressions.is_nonnegative(-difference - 1):
            return False
        answer = self.hint(difference) == 0
        self.assume(Guard(difference, "==" if answer else "!="), eliminates=answer)
        return answer

    def is_nonnegative(self, difference: Index) -> bool:
        difference = self.resolve(difference)
        if expressions.is_nonnegative(difference):
            return True
        if expressions.is_nonnegative(-difference - 1):
            return False
        answer = self.hint(difference) >= 0
        self.assume(Guard(difference if answer else -difference - 1, ">="), eliminates=False)
        return answer

    def specialise(self, size: Index) -> int:
        """Fix the size at its value at hand."""
        hint = self.hint(size)
        for symbol in sorted(expressions.symbols_of(self.resolve(size))):
            self.is_zero(symbol.expression - self.hints[symbol])
        return hint

    def read(self, size: Index) -> int:
        """Return the size's value for Python, which may do anything with it."""
        if not self.can_run_again:
            return self.specialise(size)
        hint = self.hint(size)
        if not isinstance(difference := self.resolve(size) - hint, int):
            self.assume(Guard(difference, "=="), eliminates=False)
        return hint

    def assume(self, guard: Guard, eliminates: bool) -> None:
        """Record a guard that holds for the values at hand."""
        if guard not in self._recorded:
            if not self.may_guard:
                raise UndecidedError
            self._recorded.add(guard)
            self.guards.append(guard)
        self.log.append((guard, eliminates))
        if eliminates:
            self._eliminate(guard.difference)

    def _eliminate(self, difference: Index) -> None:
        """Solve `difference == 0` for one atom, so that equal sizes come to look the same."""
        # Only the newest symbol may go: earlier stages run before it has a value.
        if len(self._ages) != len(self.hints):
            self._ages = dict(zip(self.hints, itertools.count()))
        newest = max(expressions.symbols_of(difference), key=self._ages.__getitem__)
        for atom in sorted(expressions.atoms_of(difference), key=lambda atom: isinstance(atom, Symbol)):
            parts = expressions.split_linear(difference, atom) if newest in atom.symbols else None
            if parts is not None and parts[0] in (1, -1):
                return self._replace(atom, -parts[0] * parts[1])

    def _replace(self, atom: expressions.Atom, value: Index) -> None:
        # One that touches no other can close no circle. Looking each time would take quadratic time.
        is_apart = (
            atom not in self._replacements
            and self._in_values.isdisjoint(atom.symbols)
            and expressions.substitute(value, self._replacements) == value
        )
        self._replacements[atom] = value
        self._in_values.update(expressions.symbols_of(value))
        if is_apart and self._in_values.isdisjoint(atom.symbols):
            self.eliminations |= {(atom, value)}
        else:
            self._drop_circles()
            self.eliminations = frozenset(self._replacements.items())

    def _drop_circles(self) -> None:
        """Forget each replacement that the others simplify into something that has its own atom."""
        for atom, value in list(self._replacements.items()):
            simpler = expressions.substitute(value, self._replacements)
            if simpler != value and expressions.split_linear(simpler, atom) != (0, simpler):
                del self._replacements[atom]
