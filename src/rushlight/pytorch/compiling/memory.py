"""Memory for a program's results."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Sequence

import numpy as np
import torch

from rushlight.core.allocation import LEAST_RECYCLED_BYTES, Lease, Spares

_HOST = torch.device("cpu")

_shared: weakref.WeakValueDictionary[None, Spares] = weakref.WeakValueDictionary()


def allocator(
    shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, *, is_recycled: bool
) -> Callable[[], torch.Tensor]:
    """Return a function that makes an empty dense tensor.

    The C library gives a training step's memory back to the system, and the next step then takes a fault for
    each page. So saved tensors and gradients are recycled, for as long as a compiled graph lives.
    """
    size = math.prod(shape) * dtype.itemsize
    if not is_recycled or size < LEAST_RECYCLED_BYTES:
        return functools.partial(torch.empty_strided, shape, strides, dtype=dtype, device=_HOST)
    spares, bits = _shared.setdefault(None, Spares(keeps_peak=True)), np.dtype(f"i{dtype.itemsize}")
    byte_strides = [stride * dtype.itemsize for stride in strides]

    def recycled() -> torch.Tensor:
        memory = np.asarray(Lease(size, spares))
        return torch.from_numpy(np.ndarray(shape, bits, memory, 0, byte_strides)).view(dtype)

    return recycled
