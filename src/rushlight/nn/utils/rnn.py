"""Batches of sequences of different lengths."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from rushlight.core import sizes
from rushlight.core.errors import ArgumentError, ShapeError
from rushlight.eager import functions
from rushlight.eager.promotion import cast
from rushlight.eager.tensor import Tensor

__all__ = ["pad_sequence"]


def pad_sequence(
    sequences: Tensor | Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences that differ only in their first size, padding each to the longest."""
    sequences = list(sequences)
    if padding_side not in ("left", "right"):
        raise ArgumentError(f"padding_side must be 'left' or 'right', got {padding_side!r}")
    if not sequences or any(sequence.ndim == 0 for sequence in sequences):
        raise ShapeError("pad_sequence needs at least one sequence, and each needs at least one axis")
    longest = functools.reduce(sizes.maximum, [sequence.shape[0] for sequence in sequences])
    padded = []
    for sequence in sequences:
        length, *rest = sequence.shape
        padding = sequences[0].new_full((longest - length, *rest), padding_value)
        parts = [cast(sequence, padding.dtype), padding]
        padded.append(functions.cat(parts if padding_side == "right" else parts[::-1]))
    return functions.stack(padded, 0 if batch_first else 1)
