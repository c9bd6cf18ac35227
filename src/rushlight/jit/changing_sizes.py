"""Noticing the sizes that differ from call to call, so that they become symbols rather than new programs."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from rushlight.core.expressions import Index
from rushlight.jit.purity import Role, is_entry, role_of

# A long loop has a site for each of its steps.
_MOST_SITES = 1 << 16


class Sites:
    """One function's sizes, by where they turn up: in an argument, or at the n-th visit of a line."""

    def __init__(self) -> None:
        #: For each size of a site: its first value, or its symbol's name once it has changed.
        self._seen: dict[Hashable, list[Any]] = {}
        self._count = 0
        self.trail: list[tuple[Hashable, Hashable, Any]] = []

    def names(
        self, site: Hashable, sizes: Sequence[Index], name_for: Callable[[int, Hashable], str]
    ) -> dict[int, str]:
        """Return the names of the sizes that have changed, by place. `name_for(place, change)` makes one."""
        seen = self._seen.get(site)
        if seen is None:
            if len(self._seen) < _MOST_SITES:
                self._seen[site] = list(sizes)
            return {}
        if seen == sizes:
            return {}
        for place, (old, new) in enumerate(zip(seen, sizes)):
            if not isinstance(old, str) and old != new:
                # One that has only become symbolic, or follows other symbols, needs no symbol of its own.
                seen[place] = name_for(place, (old, new)) if isinstance(new - old, int) else new
        return {place: name for place, name in enumerate(seen) if isinstance(name, str)}

    def new_name(self) -> str:
        self._count += 1
        return f"number{self._count}"


class Visits:
    """One call's way through the sites."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        #: Each site so far: its line, its kind, and its sizes unless any has changed.
        self.trail: list[tuple[Hashable, Hashable, Any]] = []
        #: How often each line was met. None while the trail is the last call's.
        self._visits: Counter[Hashable] | None = None
        #: Sizes that made the same change are likely to stay equal, so they share a name.
        self._by_change: dict[Hashable, str] = {}

    def in_argument(self, signature: Hashable, number: int, shape: Sequence[int]) -> dict[int, str]:
        def name_for(axis: int, change: Hashable) -> str:
            self._by_change.setdefault(change, name := f"input{number}_size{axis}")
            return name

        return self._sites.names((signature, number, len(shape)), list(shape), name_for)

    def at_line(self, kind: Hashable, sizes: list[Index], *, users_only: bool) -> dict[int, str]:
        """Return the names of the sizes that have changed at the line that is running."""
        trail, earlier = self.trail, self._sites.trail
        if self._visits is None:
            # While a call meets the steady sizes that the last one did, there is no need to find the line.
            place = len(trail)
            if place < len(earlier) and (step := earlier[place])[1:] == (kind, sizes):
                trail.append(step)
                return {}
            self._visits = Counter(line for line, _, _ in trail)
        frame: Any = sys._getframe(2)
        while (role := role_of(frame.f_globals.get("__name__"))) is Role.TENSORS:
            if is_entry(frame) or frame.f_back is None:
                break
            frame = frame.f_back
        line = id(frame.f_code), frame.f_lineno, kind, len(sizes)
        self._visits[line] += 1
        is_tracked = role is Role.USER or not users_only
        names = self._sites.names((line, self._visits[line]), sizes, self._name_for) if is_tracked else {}
        trail.append((line, kind, None if names else sizes.copy()))
        return names

    def end(self) -> None:
        self._sites.trail = self.trail[:_MOST_SITES]

    def _name_for(self, _: int, change: Hashable) -> str:
        return self._by_change.get(change) or self._by_change.setdefault(change, self._sites.new_name())
