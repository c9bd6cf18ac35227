"""Turning samples into tensors."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.errors import ShapeError
from rushlight.tensors.tensor import Tensor


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first axis, field by field through sequences and mappings.

    Arrays and numbers become tensors, floats as float64. Strings stay as they are.
    """
    first = batch[0]
    if isinstance(first, Tensor):
        return functions.stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if _is_numeric(first):
        return functions.stack([functions.as_tensor(np.asarray(sample)) for sample in batch])
    if isinstance(first, int | float):
        return functions.tensor(list(batch), dtype=dtypes.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _like(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := sorted(set(map(len, batch)))) > 1:
            raise ShapeError(f"the samples of a batch must be of one length, got {lengths}")
        return _like(first, [default_collate(field) for field in zip(*batch)])
    kind = f"an array of {first.dtype}" if isinstance(first, np.ndarray) else type(first).__name__
    raise TypeError(
        f"a batch is made of tensors, numeric arrays, numbers, strings, sequences and mappings, got {kind}: "
        f"give the loader a collate_fn"
    )


def default_convert(data: Any) -> Any:
    """One sample, with each NumPy array or scalar in it as a tensor."""
    if _is_numeric(data):
        return functions.as_tensor(np.asarray(data))
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _like(data, [default_convert(item) for item in data])
    return data


def _is_numeric(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSUTMm"


def _like(sample: Any, fields: Any) -> Any:
    """The fields in the sample's kind of container. As in PyTorch, a plain tuple gives a list."""
    if isinstance(sample, MutableMapping):
        result = copy.copy(sample)
        result.update(fields)
        return result
    return type(sample)(*fields) if hasattr(sample, "_fields") else fields
