"""Integer expressions over symbols: the sizes of a graph and the indices of a kernel.

An expression is a polynomial over atoms, kept in one normal form, so `==` compares structure and
never asks about values. A remainder is written `x - d * (x // d)`; splitting an index and joining
it again then cancels by ordinary algebra. Whatever is constant is a plain `int`.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self, TypeAlias

from rushlight.core import forks

Index: TypeAlias = "int | Expression"
Monomial: TypeAlias = "tuple[Atom, ...]"

# Each step of a proof swaps one atom for a bound; past this many the answer is "not known".
_PROOF_DEPTH = 8
# Generated code computes in int64, so two divisions do not become one whose numbers would pass this.
_GREATEST_MERGED = 1 << 56
# Points at which a claim is tried before a proof is sought, since most are false and a failing search is
# long. Each has the value of every size, and whether loop variables are at their ends or at 0.
_TRIALS = ((1, True), (1 << 32, False), (1 << 32, True))

_NO_SYMBOLS: frozenset[Symbol] = frozenset()
_ONLY_INT = frozenset([int])
_atoms: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_interning = forks.new_lock()  # The `setdefault` of a weak dictionary is not one step.


class Atom:
    """A factor that the algebra does not look into. Equal atoms are one object."""

    __slots__ = ("__weakref__", "key", "symbols", "trials")
    key: str
    symbols: frozenset[Symbol]
    #: Its value at each of `_TRIALS`, or None if it has none there.
    trials: tuple[int | None, ...]

    def _interned(self, key: str) -> Self:
        self.key = key
        with _interning:
            return _atoms.setdefault(key, self)

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key

    @property
    def expression(self) -> Expression:
        return Expression({(self,): 1})


class Symbol(Atom):
    """An unknown that is at least 0 and, if it has an extent, less than that."""

    __slots__ = ("extent", "name")
    name: str
    extent: Index | None

    def __new__(cls, name: str, extent: Index | None = None) -> Symbol:
        # The quotes keep a name such as "a + b" apart from the sum.
        key = repr(name) if extent is None else f"{name!r}<({key_of(extent)})"
        if (known := _atoms.get(key)) is not None:
            return known
        self = super().__new__(cls)
        self.name, self.extent, self.symbols = name, extent, frozenset([self])
        if extent is None:
            self.trials = tuple(size for size, _ in _TRIALS)
        else:
            self.trials = tuple(
                None if count is None or count < 1 else is_at_end * (count - 1)
                for count, (_, is_at_end) in zip(_trials(extent), _TRIALS)
            )
        return self._interned(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbol, (self.name, self.extent)

    def __repr__(self) -> str:
        return self.name if self.name.isidentifier() else repr(self.name)


class Operation(Atom):
    """A floor division, a minimum or a maximum that could not be worked out."""

    __slots__ = ("kind", "left", "right")
    kind: Literal["floor_divide", "min", "max"]
    left: Index
    right: Index

    def __new__(cls, kind: Literal["floor_divide", "min", "max"], left: Index, right: Index) -> Operation:
        key = f"{kind}({key_of(left)},{key_of(right)})"
        if (known := _atoms.get(key)) is not None:
            return known
        self = super().__new__(cls)
        self.kind, self.left, self.right = kind, left, right
        self.symbols = symbols_of(left) | symbols_of(right)
        self.trials = tuple(
            None if x is None or y is None or (kind == "floor_divide" and y < 1) else _ON_NUMBERS[kind](x, y)
            for x, y in zip(_trials(left), _trials(right))
        )
        return self._interned(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Operation, (self.kind, self.left, self.right)

    def __repr__(self) -> str:
        if self.kind == "floor_divide":
            left, right = (f"({x})" if len(terms_of(x)) > 1 else x for x in (self.left, self.right))
            return f"({left} // {right})"
        return f"{self.kind}({self.left}, {self.right})"


class Expression:
    """A polynomial that is not constant."""

    __slots__ = ("_hash", "_key", "_symbols", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        # These are worked out when first needed, which for most expressions is never.
        self._hash, self._key = 0, ""
        self._symbols: frozenset[Symbol] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.terms,)

    def __eq__(self, other: object) -> bool:
        return type(other) is Expression and self.terms == other.terms

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __add__(self, other: Index) -> Index:
        return self._plus(other, 1)

    def __sub__(self, other: Index) -> Index:
        return self._plus(other, -1)

    def _plus(self, other: Index, sign: int) -> Index:
        if not (added := terms_of(other)):
            return self
        terms = self.terms.copy()
        for monomial, coefficient in added.items():
            if total := terms.get(monomial, 0) + sign * coefficient:
                terms[monomial] = total
            else:
                del terms[monomial]
        return Expression(terms) if any(terms) else terms.get((), 0)

    def __mul__(self, other: Index) -> Index:
        if type(other) is int:
            if other == 1:
                return self
            return other and Expression({monomial: c * other for monomial, c in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for left, left_coefficient in self.terms.items():
            for right, right_coefficient in terms_of(other).items():
                monomial = tuple(sorted(left + right)) if right else left
                terms[monomial] = terms.get(monomial, 0) + left_coefficient * right_coefficient
        return from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __floordiv__(self, other: Index) -> Index:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Index) -> Index:
        return floor_divide(other, self)

    def __mod__(self, other: Index) -> Index:
        return self - other * floor_divide(self, other)

    def __rmod__(self, other: Index) -> Index:
        return other - self * floor_divide(other, self)

    def __repr__(self) -> str:
        parts = []
        for monomial, coefficient in sorted(self.terms.items(), key=lambda term: (not term[0], term[0])):
            scale = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            parts.append(("- " if coefficient < 0 else "+ ") + "*".join([*scale, *map(repr, monomial)]))
        return " ".join(parts).removeprefix("+ ")


def terms_of(value: Index) -> dict[Monomial, int]:
    if isinstance(value, Expression):
        return value.terms
    return {(): value} if value else {}


def from_terms(terms: Mapping[Monomial, int]) -> Index:
    kept = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Expression(kept) if any(kept) else kept.get((), 0)


def key_of(value: Index) -> str:
    """Text that is equal exactly when the expressions are, in every process."""
    if not isinstance(value, Expression):
        return str(value) if value else ""
    if not value._key:
        value._key = "+".join(
            "*".join([str(coefficient), *(atom.key for atom in monomial)])
            for monomial, coefficient in sorted(value.terms.items())
        )
    return value._key


def atoms_of(value: Index) -> list[Atom]:
    return sorted({atom for monomial in terms_of(value) for atom in monomial})


def symbols_of(value: Index) -> frozenset[Symbol]:
    if not isinstance(value, Expression):
        return _NO_SYMBOLS
    if value._symbols is None:
        value._symbols = _NO_SYMBOLS.union(*[atom.symbols for monomial in value.terms for atom in monomial])
    return value._symbols


def _trials(value: Index) -> list[int | None]:
    """Return the value at each of `_TRIALS`, or None where one of its atoms has none."""
    results: list[int | None] = []
    for trial in range(len(_TRIALS)):
        total = 0
        try:
            for monomial, term in terms_of(value).items():
                for atom in monomial:
                    term *= atom.trials[trial]  # type: ignore[operator]
                total += term
        except TypeError:
            results.append(None)
        else:
            results.append(total)
    return results


def product(values: Iterable[Index]) -> Index:
    return math.prod(values)


def ceil_divide(dividend: Index, divisor: Index) -> Index:
    return floor_divide(dividend + divisor - 1, divisor)


def round_up(value: Index, multiple: int) -> Index:
    return ceil_divide(value, multiple) * multiple


def split_linear(value: Index, atom: Atom) -> tuple[Index, Index] | None:
    """`(slope, rest)` with `value == slope * atom + rest` and `atom` in neither, if there are such."""
    slope, rest = {}, {}
    for monomial, coefficient in terms_of(value).items():
        others = _without(monomial, (atom,))
        if others is None:
            rest[monomial] = coefficient
        else:
            slope[others] = coefficient
        if any(_contains(factor, atom) for factor in (monomial if others is None else others)):
            return None
    return from_terms(slope), from_terms(rest)


def _contains(outer: Atom, inner: Atom) -> bool:
    if isinstance(outer, Operation) and outer != inner and inner.symbols <= outer.symbols:
        return any(_contains(atom, inner) for side in (outer.left, outer.right) for atom in atoms_of(side))
    return outer == inner


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for factor in factors:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


def _divide_terms(dividend: Index, divisor: Index) -> tuple[Index, Index]:
    """`(quotient, rest)` with `dividend == quotient * divisor + rest`, taking out whole terms only."""
    leading, scale = max(terms_of(divisor).items(), key=lambda term: (len(term[0]), term[0]))
    quotient: Index = 0
    rest = dividend
    while True:
        step: dict[Monomial, int] = {}
        for monomial, coefficient in terms_of(rest).items():
            others = _without(monomial, leading)
            if others is not None and coefficient % scale == 0:
                step[others] = coefficient // scale
        if not step:
            return quotient, rest
        quotient = quotient + from_terms(step)
        rest = rest - from_terms(step) * divisor


@functools.lru_cache(maxsize=1 << 14)
def floor_divide(dividend: Index, divisor: Index) -> Index:
    """Divide, rounding down. A divisor is never negative; dividing by a size of 0 gives any value."""
    if divisor == 0:
        return 0
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor
    quotient, rest = _divide_terms(dividend, divisor)
    if isinstance(rest, int) and isinstance(divisor, int):
        return quotient + rest // divisor
    if rest == 0 or (is_nonnegative(rest) and is_nonnegative(divisor - 1 - rest)):
        return quotient
    if isinstance(divisor, int):
        # (g*a + r) // (g*k) == a // k when 0 <= r < g. This is what frees a vector's lanes.
        factors = {math.gcd(coefficient, divisor) for coefficient in terms_of(rest).values()}
        for factor in sorted(factors - {1, divisor}, reverse=True):
            coarse, fine = _divide_terms(rest, factor)
            if is_nonnegative(fine) and is_nonnegative(factor - 1 - fine):
                return quotient + floor_divide(coarse, divisor // factor)
    # (a // b + c) // d == (a + b*c) // (b*d)
    for atom in atoms_of(rest):
        if isinstance(atom, Operation) and atom.kind == "floor_divide" and terms_of(rest).get((atom,)) == 1:
            others = rest - atom.expression
            if isinstance(others, int) and _is_modest(atom.right * others, atom.right * divisor):
                return quotient + floor_divide(atom.left + atom.right * others, atom.right * divisor)
    return quotient + Operation("floor_divide", rest, divisor).expression


def _is_modest(*values: Index) -> bool:
    return all(
        abs(coefficient) <= _GREATEST_MERGED for value in values for coefficient in terms_of(value).values()
    )


@functools.lru_cache(maxsize=1 << 12, typed=True)
def minimum(left: Index, right: Index) -> Index:
    if is_nonnegative(right - left):
        return left
    if is_nonnegative(left - right):
        return right
    return Operation("min", *sorted((left, right), key=key_of)).expression


@functools.lru_cache(maxsize=1 << 12, typed=True)
def maximum(left: Index, right: Index) -> Index:
    if is_nonnegative(left - right):
        return left
    if is_nonnegative(right - left):
        return right
    return Operation("max", *sorted((left, right), key=key_of)).expression


@functools.lru_cache(maxsize=1 << 14)
def is_nonnegative(value: Index, depth: int = _PROOF_DEPTH) -> bool:
    """Whether `value >= 0` can be proved. False means "not known"."""
    if isinstance(value, int):
        return value >= 0
    if all(c > 0 and all(map(_is_nonnegative_atom, monomial)) for monomial, c in value.terms.items()):
        return True
    if depth == 0 or any(trial is not None and trial < 0 for trial in _trials(value)):
        return False
    for monomial, coefficient in value.terms.items():
        atom = monomial[0] if len(monomial) == 1 else None
        if isinstance(atom, Operation) and atom.kind == "floor_divide" and isinstance(atom.right, int):
            # d * (x // d) lies in [x - d + 1, x], which is what bounds a remainder.
            bound = atom.left if coefficient < 0 else atom.left - atom.right + 1
            scaled = (value - coefficient * atom.expression) * atom.right + coefficient * bound
            if is_nonnegative(scaled + (atom.right - 1), depth // 2):
                return True
    for monomial, coefficient in sorted(value.terms.items()):
        for position, atom in enumerate(monomial):
            others = monomial[:position] + monomial[position + 1 :]
            bounds = _bounds(atom, upper=coefficient < 0)
            if bounds is None or not all(map(_is_nonnegative_atom, others)):
                continue
            combine, candidates = bounds
            slope = from_terms({others: coefficient})
            rest = value - slope * atom.expression
            return combine(is_nonnegative(rest + slope * bound, depth - 1) for bound in candidates)
    return False


def _is_nonnegative_atom(atom: Atom) -> bool:
    if not isinstance(atom, Operation):
        return True
    if atom.kind == "max":
        return is_nonnegative(atom.left) or is_nonnegative(atom.right)
    return is_nonnegative(atom.left) and (atom.kind == "floor_divide" or is_nonnegative(atom.right))


def _bounds(atom: Atom, *, upper: bool) -> tuple[Callable[[Iterable[bool]], bool], list[Index]] | None:
    """What may stand for the atom in a proof, and whether any or all of them must succeed."""
    if isinstance(atom, Symbol):
        return (any, [atom.extent - 1]) if upper and atom.extent is not None else None
    assert isinstance(atom, Operation)
    if atom.kind != "floor_divide":
        return (any if upper == (atom.kind == "min") else all), [atom.left, atom.right]
    if not (upper and is_nonnegative(atom.left)):
        return None
    if all(c > 0 and all(isinstance(a, Symbol) for a in m) for m, c in terms_of(atom.left).items()):
        ends = {s: s.extent - 1 for s in symbols_of(atom.left) if s.extent is not None}
        whole, rest = _divide_terms(substitute(atom.left, ends), atom.right)
        if ends and isinstance(rest, int) and (isinstance(atom.right, int) or rest <= 0):
            return any, [whole + (rest // atom.right if isinstance(atom.right, int) else -(rest < 0))]
    return any, [atom.left]


_OPERATIONS: dict[str, Callable[[Index, Index], Index]] = {
    "floor_divide": floor_divide,
    "min": minimum,
    "max": maximum,
}
_ON_NUMBERS: dict[str, Callable[[int, int], int]] = {
    "floor_divide": lambda dividend, divisor: divisor and dividend // divisor,
    "min": min,
    "max": max,
}


def substitute(value: Index, replacements: Mapping[Any, Index]) -> Index:
    """Replace atoms, and simplify again."""
    if isinstance(value, int) or not replacements:
        return value

    changed: dict[Atom, Index] = {}
    for monomial in value.terms:
        for atom in monomial:
            if atom in replacements:
                changed[atom] = replacements[atom]
            elif isinstance(atom, Operation) and atom not in changed:
                left, right = substitute(atom.left, replacements), substitute(atom.right, replacements)
                if left != atom.left or right != atom.right:
                    changed[atom] = _OPERATIONS[atom.kind](left, right)
    if not changed:
        return value  # The usual case while tracing, and multiplying out again is slow.
    result: Index = 0
    for monomial, coefficient in value.terms.items():
        factors = (changed.get(atom, atom.expression) for atom in monomial)
        result = result + coefficient * product(factors)
    return result


def evaluate(value: Index, bindings: Mapping[Symbol, int]) -> int:
    """Return the value for these values of its symbols."""
    if isinstance(value, int):
        return value
    total = 0
    for monomial, term in value.terms.items():
        for atom in monomial:
            if isinstance(atom, Operation):
                term *= _ON_NUMBERS[atom.kind](evaluate(atom.left, bindings), evaluate(atom.right, bindings))
            else:
                term *= bindings[atom]  # type: ignore[index]
        total += term
    return total


def map_sizes(attribute: Any, function: Callable[[Any], Any], kind: type = Expression) -> Any:
    """Apply `function` to every symbolic size in an attribute: a size, or nested tuples and dicts."""
    if type(attribute) is tuple and _ONLY_INT.issuperset(map(type, attribute)):
        return attribute
    if isinstance(attribute, kind):
        return function(attribute)
    if isinstance(attribute, tuple):
        return tuple([item if type(item) is int else map_sizes(item, function, kind) for item in attribute])
    if isinstance(attribute, dict):
        return {name: map_sizes(item, function, kind) for name, item in attribute.items()}
    if kind is Expression and hasattr(attribute, "map_sizes"):  # A region.
        return attribute.map_sizes(function)
    return attribute
