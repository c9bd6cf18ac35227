"""What a library says when its driver stops, and what its build says that it has assumed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from rushlight.core.expressions import Symbol, symbols_of
from rushlight.deploy.bounds import Bounds
from rushlight.deploy.tables import Phrase
from rushlight.kernels.context import Slot
from rushlight.runtime import steps
from rushlight.runtime.program import Program


def place_text(origin: str | None) -> str:
    return f", in {origin}" if origin else ""


def stop_messages(program: Program, bounds: Bounds, slots: Mapping[Symbol, int]) -> list[tuple[Phrase, ...]]:
    """Return the message for each of the driver's stops. `slots` has each symbol's place in the context."""
    counters = {step.counter for step in steps.walk(program.steps) if isinstance(step, steps.Loop)}

    def phrases(stop: object) -> Iterator[Phrase]:
        match stop:
            case steps.Require():
                lead = f"the build assumed that {_assumption(stop, bounds)}, but "
                for symbol in dict.fromkeys([*bounds.given, *sorted(symbols_of(stop.guard.difference))]):
                    yield Phrase(f"{lead}{bounds.names[symbol]} = ", slots[symbol])
                    lead = ", "
                yield Phrase("")
            case steps.Untraced():
                yield Phrase(untraced_text(stop))
            case steps.ReadSize():
                yield Phrase(
                    f"the build assumed that {bounds.names[stop.symbol]} >= 0, but it is ", Slot.VALUE
                )
                yield Phrase(place_text(stop.origin))
            case steps.Limit() if stop.symbol in counters:
                yield Phrase("a loop takes more steps than its bound of ", Slot.BOUND)
                yield Phrase(place_text(stop.origin))
            case steps.Limit():
                yield Phrase(f"{bounds.names[stop.symbol]} is ", Slot.VALUE)
                yield Phrase(", but its bound is ", Slot.BOUND)
                yield Phrase(place_text(stop.origin))
            case _:  # The bounds rule out overflows, and a library never pauses.
                yield Phrase("a size overflows")

    return [tuple(phrases(stop)) for stop in program.code.stops]


def assumptions(program: Program, bounds: Bounds) -> list[str]:
    """Return the guards that the bounds do not imply, and the branches that the library lacks."""
    texts = (
        _assumption(step, bounds)
        for step in steps.walk(program.steps)
        if isinstance(step, steps.Untraced)
        or (isinstance(step, steps.Require) and not bounds.prove(step.guard))
    )
    return list(dict.fromkeys(texts))


def untraced_text(step: steps.Untraced) -> str:
    return f"the library lacks a branch that could not be traced{place_text(step.origin)}: {_reason(step)}"


def _reason(step: steps.Untraced) -> str:
    return ", ".join(line.strip() for line in step.reason.splitlines())


def _assumption(step: steps.Require | steps.Untraced, bounds: Bounds) -> str:
    if isinstance(step, steps.Untraced):
        return f"no run takes the branch that could not be traced{place_text(step.origin)}: {_reason(step)}"
    return (
        f"{replace(step.guard, difference=bounds.as_named(step.guard.difference))}{place_text(step.origin)}"
    )
