"""What the driver of a program for the GPU asks of the host, besides stages and host steps."""

from __future__ import annotations

from typing import NamedTuple

from rushlight.runtime.steps import Stack


class Fetch(NamedTuple):
    """Put a scalar's value in the context."""

    register: int


class EndStep(NamedTuple):
    """Keep this step's rows, and replace each state that changes its shape with its next value."""

    stacks: tuple[Stack, ...]
    swaps: tuple[tuple[int, int], ...]


class EndLoop(NamedTuple):
    """Join the rows that were kept."""

    stacks: tuple[Stack, ...]
