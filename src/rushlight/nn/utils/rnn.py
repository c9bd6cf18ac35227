"""Batches of sequences of different lengths."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rushlight import functions
from rushlight.core import sizes
from rushlight.core.errors import ArgumentError, ShapeError
from rushlight.tensors.promotion import cast
from rushlight.tensors.tensor import Tensor

__all__ = ["PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence"]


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


class PackedSequence(NamedTuple):
    """Sequences without their padding: step after step, and within a step from the longest sequence down."""

    data: Tensor
    #: How many sequences last until each step.
    batch_sizes: Tensor
    #: The sequences' places in the batch, longest first, and the inverse of that. None if they were sorted.
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """The same sequences, with `Tensor.to` applied to their data."""
        data = self.data.to(*args, **kwargs)
        return PackedSequence(
            data, self.batch_sizes, *(x if x is None else x.to(data.device) for x in self[2:])
        )

    def _blocks(self) -> list[Tensor]:
        """The runs of steps in which no sequence ends, each as (steps, sequences, ...)."""
        runs = [(len(list(steps)), count) for count, steps in itertools.groupby(self.batch_sizes.tolist())]
        parts = self.data.split([steps * count for steps, count in runs])
        return [part.unflatten(0, run) for part, run in zip(parts, runs)]


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drop the padding of (length, batch, ...). With `enforce_sorted`, the longest must come first."""
    counts = [int(length) for length in (lengths.tolist() if isinstance(lengths, Tensor) else lengths)]
    steps = input.transpose(0, 1) if batch_first else input
    if steps.ndim < 2 or not counts or len(counts) != steps.shape[1]:
        raise ShapeError(f"{len(counts)} lengths do not fit a batch of shape {input.shape}")
    if min(counts) < 1 or max(counts) > steps.shape[0]:
        raise ShapeError(f"each length must be from 1 to {steps.shape[0]}, got {counts}")
    if enforce_sorted and counts != sorted(counts, reverse=True):
        raise ShapeError(f"the lengths must not increase unless enforce_sorted=False, got {counts}")
    ordered, order = functions.tensor(counts).sort(descending=True, stable=True)
    present = functions.arange(max(counts)).unsqueeze(1) < ordered
    order = order.to(input.device)
    times, ranks = present.to(input.device).nonzero(as_tuple=True)
    indices = (None, None) if enforce_sorted else (order, order.argsort())
    return PackedSequence(steps[times, order[ranks]], present.sum(1), *indices)


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack sequences that differ only in their first size."""
    lengths = [len(sequence) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`: the padded batch in its first order, and the lengths."""
    data, batch_sizes, _, places = sequence
    longest, batch = len(batch_sizes), int(batch_sizes[0])
    if total_length is not None and total_length < longest:
        raise ValueError(f"total_length must be at least {longest}, the longest length, got {total_length}")
    present = functions.arange(batch) < batch_sizes.unsqueeze(1)
    padded = data.new_full((total_length or longest, batch, *data.shape[1:]), padding_value)
    padded[present.to(data.device).nonzero(as_tuple=True)] = data
    lengths = present.sum(0)
    if places is not None:
        padded, lengths = padded[:, places], lengths[places.cpu()]
    return padded.transpose(0, 1).contiguous() if batch_first else padded, lengths
