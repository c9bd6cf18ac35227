"""Choosing sizes at which to trace a side of a branch that the sizes at hand do not suit."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from rushlight.core import expressions
from rushlight.core.expressions import Symbol
from rushlight.core.guards import Guard, SizeEnvironment

# Other values are tried for this many of the latest sizes from data.
_MOST_VARIED = 4


def candidate_sizes(
    environment: SizeEnvironment,
    bounds: Mapping[Symbol, int],
    found: Sequence[Symbol],
    guards: Sequence[Guard],
) -> Iterator[dict[Symbol, int]]:
    """Yield other values for the sizes with `bounds` and those `found` in data. Some break `guards`."""
    hints, found = environment.hints, found[-_MOST_VARIED:]
    # Each is halved from its bound: first one at a time, and then all together.
    candidates = [
        {symbol: max(bounds[symbol] >> shift, 1) for symbol in chosen}
        for chosen in (*([symbol] for symbol in bounds), *([list(bounds)] if len(bounds) > 1 else []))
        for shift in range(max(bounds[symbol] for symbol in chosen).bit_length())
    ]
    # Examples often leave a size from data at 0, as when a detector finds nothing.
    candidates += ({x: size} for x in reversed(found) for size in (8, hints[x] + 1, 64))
    for guard, symbol in itertools.product(guards, (*bounds, *found)):
        parts = expressions.split_linear(guard.difference, symbol)
        if parts is not None and (slope := environment.hint(parts[0])):
            root = -environment.hint(parts[1]) // slope
            candidates += ({symbol: size} for size in (root, root + 1, root - 1) if size >= 0)
    for candidate in candidates:
        if any(hints[x] != size for x, size in candidate.items()) and environment.allows(candidate):
            yield candidate
