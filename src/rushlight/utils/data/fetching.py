"""Making one batch, in whichever process."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rushlight.utils.data.collation import default_collate
from rushlight.utils.data.datasets import IterableDataset, samples_at, stacked_rows
from rushlight.utils.data.samplers import BatchSampler


@dataclass
class Fetcher:
    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    #: These two are for a stream. Other datasets are given their batches' indices.
    batch_size: int | None
    drop_last: bool
    _stream: Iterator[Any] | None = None

    def rewind(self) -> None:
        self._stream = None

    def fetch(self, indices: Any) -> Any:
        """The batch at these indices, or a stream's next. Only a stream's end raises StopIteration."""
        is_stream = isinstance(self.dataset, IterableDataset)
        is_plain = self.is_batched and self.collate is default_collate and not is_stream
        if is_plain and (rows := stacked_rows(self.dataset, indices)):
            return rows
        samples = self._next_samples() if is_stream else None
        try:
            if not is_stream:
                samples = samples_at(self.dataset, indices) if self.is_batched else self.dataset[indices]
            return self.collate(samples)
        except StopIteration as error:  # It would cut the epoch short without a word.
            raise RuntimeError("the dataset or collate_fn raised StopIteration") from error

    def _next_samples(self) -> Any:
        if self._stream is None:
            size = self.batch_size
            self._stream = iter(
                self.dataset if size is None else BatchSampler(self.dataset, size, self.drop_last)
            )
        return next(self._stream)
