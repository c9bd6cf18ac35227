"""Finding sizes that break one guard of a trace, and keep the others."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from rushlight.core import expressions
from rushlight.core.expressions import Index, Operation, Symbol, atoms_of, symbols_of
from rushlight.core.guards import Guard

Sizes = dict[Symbol, int]

#: A size that is seldom special.
ORDINARY_SIZE = 64
_POWERS = [1 << exponent for exponent in range(2, 41)]


def counterexamples(
    guard: Guard, earlier: Sequence[Guard], later: Sequence[Guard], sizes: Mapping[Symbol, int]
) -> list[Sizes]:
    """Return sizes near these that break the guard but no `earlier` one. With none, those imply it.

    The first is as ordinary as may be. The others may broadcast: a size becomes 1, or a 1 another size.
    """
    symbols = sorted(symbols_of(guard.difference))
    equalities = [x for x in (*earlier, *later) if x.relation == "=="]

    def breaking(changes: Iterator[tuple[Symbol, int]]) -> Iterator[Sizes]:
        for symbol, value in changes:
            changed = _balanced({**sizes, symbol: value}, symbol, equalities)
            if not guard.holds(changed) and all(x.holds(changed) for x in earlier):
                yield changed

    first = next(breaking((x, value) for x in symbols for value in _values(guard, x, sizes)), None)
    if first is None:
        return []
    if guard.relation != "==":
        return [first]
    if len(symbols) > 1:
        others = breaking((symbol, 1) for symbol in symbols)
    else:
        others = breaking((x, size) for x in symbols if sizes[x] == 1 for size in sorted({*sizes.values()}))
    return [first, *(each for each in others if each != first)]


def _values(guard: Guard, symbol: Symbol, sizes: Mapping[Symbol, int]) -> list[int]:
    edges = {*_constants(guard.difference), *sizes.values()}
    if (root := _root(guard.difference, symbol, sizes)) is not None:
        edges.add(root)
    near_edges = sorted({edge + step for edge in edges for step in (-1, 0, 1)})
    values = [ORDINARY_SIZE, sizes[symbol] + 1, *range(ORDINARY_SIZE - 1, -1, -1), *near_edges, *_POWERS]
    return [value for value in dict.fromkeys(values) if value >= 0]


def _constants(size: Index) -> Iterator[int]:
    yield from map(abs, expressions.terms_of(size).values())
    for atom in atoms_of(size):
        if isinstance(atom, Operation):
            yield from (*_constants(atom.left), *_constants(atom.right))


def _root(difference: Index, symbol: Symbol, sizes: Mapping[Symbol, int]) -> int | None:
    """Return about the value of the symbol at which the difference is 0, if that is linear in it."""
    parts = expressions.split_linear(difference, symbol)
    if parts is None or not (slope := expressions.evaluate(parts[0], sizes)):
        return None
    return -expressions.evaluate(parts[1], sizes) // slope


def _balanced(sizes: Sizes, changed: Symbol, equalities: Sequence[Guard]) -> Sizes:
    """Have other sizes follow a changed one, as a mask's length follows that of a cache."""
    settled = {changed}
    for guard in (*equalities, *reversed(equalities)):
        symbols = symbols_of(guard.difference)
        if settled.isdisjoint(symbols) or guard.holds(sizes):
            continue
        for symbol in reversed([x for x in sizes if x in symbols and x not in settled]):
            root = _root(guard.difference, symbol, sizes)
            if root is not None and root >= 0 and guard.holds(sizes | {symbol: root}):
                sizes[symbol] = root
                settled.add(symbol)
                break
    return sizes
