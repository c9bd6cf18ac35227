"""Terms: what a fused kernel computes for one element, as a function of its loop variables.

Terms are interned, so equal terms are one object. That shares subexpressions inside a kernel, and
lets the layers of a network find that they need the same kernel.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from rushlight.core import dtypes, forks
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Index, Symbol, symbols_of

_instances: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
_interning = forks.new_lock()  # The `setdefault` of a weak dictionary is not one step.


class _Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        if (term := _instances.get(key := (cls, *fields))) is not None:
            return term
        with _interning:
            return _instances.setdefault(key, super().__call__(*fields))


@dataclass(frozen=True, eq=False)
class Term(metaclass=_Interned):
    dtype: DType

    @property
    def operands(self) -> tuple[Term, ...]:
        return ()

    @property
    def indices(self) -> tuple[Index, ...]:
        """The index expressions that this term itself evaluates."""
        return ()

    @property
    def binds(self) -> frozenset[Symbol]:
        return frozenset()

    @forks.cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The sizes and loop variables that it depends on."""
        inner = [operand.symbols for operand in self.operands]
        return frozenset().union(*inner, *map(symbols_of, self.indices)) - self.binds


@dataclass(frozen=True, eq=False)
class Literal(Term):
    #: An integer, or a float's `hex()`, which keeps -0.0 from 0.0 and makes NaN equal to itself.
    number: int | str


def literal(number: Any, dtype: DType) -> Term:
    return Literal(dtype, float(number).hex() if dtype.is_floating_point else int(number))


@dataclass(frozen=True, eq=False)
class IndexValue(Term):
    index: Index

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.index,)


@dataclass(frozen=True, eq=False)
class Load(Term):
    buffer: int
    offset: Index

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.offset,)


@dataclass(frozen=True, eq=False)
class Apply(Term):
    """An elementwise operation."""

    name: str
    arguments: tuple[Term, ...]
    #: Whether the result must be correctly rounded.
    exact: bool
    #: The number under which a failure is reported: a zero divisor of integers, or a false `check`.
    check: int | None

    @property
    def operands(self) -> tuple[Term, ...]:
        return self.arguments


@dataclass(frozen=True, eq=False)
class Choice(Term):
    """`chosen` where every margin is at least 0, else `other`. The side not taken reads no memory."""

    margins: tuple[Index, ...]
    chosen: Term
    other: Term

    @property
    def operands(self) -> tuple[Term, ...]:
        return self.chosen, self.other

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.margins


@dataclass(frozen=True, eq=False)
class Lookup(Term):
    """`body`, with `symbol` standing for the value of `index` once that is known to be in range."""

    symbol: Symbol
    index: Term
    size: Index
    wrap: bool
    check: int
    body: Term

    @property
    def operands(self) -> tuple[Term, ...]:
        return self.index, self.body

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.size,)

    @property
    def binds(self) -> frozenset[Symbol]:
        return frozenset([self.symbol])


@dataclass(frozen=True, eq=False)
class TableEntry(Term):
    """The one of 256 integers that the lowest byte of `code` picks."""

    table: tuple[int, ...]
    code: Term

    @property
    def operands(self) -> tuple[Term, ...]:
        return (self.code,)


@dataclass(frozen=True, eq=False)
class Reduce(Term):
    """A reduction primitive over the variables of a row."""

    name: str
    over: frozenset[Symbol]
    body: Term

    @property
    def operands(self) -> tuple[Term, ...]:
        return (self.body,)

    @property
    def binds(self) -> frozenset[Symbol]:
        return self.over


@dataclass(frozen=True, eq=False)
class Product(Term):
    """An element that the kernel itself has just computed, such as a matmul's, at these loop variables."""

    at: tuple[Index, ...]

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.at


@dataclass(frozen=True)
class Store:
    buffer: int
    offset: Index
    value: Term


def index_value(index: Index) -> Term:
    return IndexValue(dtypes.int64, index)


def walk(roots: Iterable[Term]) -> Iterator[Term]:
    """Every term under `roots`, once, operands first."""
    ordered: dict[Term, None] = {}
    _visit(roots, ordered)
    return iter(ordered)


def _visit(terms: Iterable[Term], ordered: dict[Term, None]) -> None:
    for term in terms:
        if term not in ordered:
            _visit(term.operands, ordered)
            ordered[term] = None


def extent_of(variable: Symbol) -> Index:
    assert variable.extent is not None
    return variable.extent
