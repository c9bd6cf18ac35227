"""Saying what has been compiled, and what is left to PyTorch."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from rushlight.compiler.explanation import explain
from rushlight.core.expressions import Symbol
from rushlight.runtime.program import Program

log = logging.getLogger("rushlight.pytorch")


@dataclass(eq=False)
class Report:
    #: For each program, what `explain` says of it.
    programs: list[str] = field(default_factory=list)
    #: Why each operator that runs in PyTorch does so.
    fallbacks: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        programs = [f"program {number}\n{text}" for number, text in enumerate(self.programs, 1)]
        return "\n".join([*programs, *(f"left to PyTorch: {reason}" for reason in self.fallbacks)])


_open_reports: list[Report] = []


@contextmanager
def explaining() -> Iterator[Report]:
    """Collect the programs that the back end compiles in this block, and what it leaves to PyTorch."""
    _open_reports.append(report := Report())
    try:
        yield report
    finally:
        _open_reports.remove(report)


def note_program(program: Program, hints: Mapping[Symbol, int]) -> None:
    for report in _open_reports:
        report.programs.append(explain(program, hints))


def note_fallback(reason: str) -> None:
    log.warning("left to PyTorch: %s", reason)
    for report in _open_reports:
        report.fallbacks.append(reason)
