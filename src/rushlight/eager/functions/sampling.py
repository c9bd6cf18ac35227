"""Drawing indices by their weights."""

from __future__ import annotations

import math

from rushlight import primitives
from rushlight.core import dtypes, sizes
from rushlight.core.errors import ArgumentError, ShapeError
from rushlight.core.sizes import Size
from rushlight.eager.dispatch import apply
from rushlight.eager.functions import random
from rushlight.eager.functions.checks import check
from rushlight.eager.functions.conversion import clone
from rushlight.eager.functions.factories import empty_like, zeros_like
from rushlight.eager.functions.keywords import with_out
from rushlight.eager.functions.layouts import contiguous_format
from rushlight.eager.promotion import cast, require_floating
from rushlight.eager.randomness.generator import Generator
from rushlight.eager.tensor import Tensor


@with_out
def multinomial(
    input: Tensor, num_samples: Size, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """For a row of weights, or for each row, `num_samples` indices drawn in proportion to them."""
    require_floating("multinomial", input)
    count = sizes.as_size(num_samples)
    if input.ndim not in (1, 2) or input.shape[-1] < 1:
        raise ShapeError(f"multinomial needs one row of weights or a matrix of them, got shape {input.shape}")
    if count < 1 or (not replacement and count > input.shape[-1]):
        without = "" if replacement else " without replacement"
        raise ArgumentError(f"cannot draw {count} of {input.shape[-1]} indices{without}")
    weights = cast(input.detach(), dtypes.float64)
    greatest = weights.amax(-1, keepdim=True)
    check(
        (weights.amin(-1, keepdim=True) >= 0) & (greatest > 0) & (greatest < math.inf),
        ArgumentError,
        "multinomial needs finite weights of at least 0, and one above 0 in each row",
    )
    weights = weights / greatest
    if replacement:
        return _with_replacement(weights, count, generator)
    # Each index arrives after an exponential wait whose rate is its weight. The first to arrive win.
    speeds = weights / random.exponential_(empty_like(weights), generator=generator)
    if sizes.provably_equal(count, 1):
        return speeds.argmax(-1, keepdim=True)
    order = apply(primitives.argsort, speeds, axis=input.ndim - 1, descending=True)
    return clone(order.narrow(-1, 0, count), memory_format=contiguous_format)


def _with_replacement(weights: Tensor, count: Size, generator: Generator | None) -> Tensor:
    """A binary search for the first running total above each of `count` evenly drawn numbers."""
    totals, length = weights.cumsum(-1), weights.shape[-1]
    shape = (*weights.shape[:-1], count)
    shares = random.rand(shape, generator=generator, dtype=weights.dtype, device=weights.device)
    targets = shares * totals.narrow(-1, length - 1, 1)
    found, step = zeros_like(targets, dtype=dtypes.int64), 1
    while 2 * step < length:
        step *= 2
    while step:
        passed = totals.gather(-1, (found + (step - 1)).clamp(max=length - 1)) <= targets
        found, step = found + cast(passed, dtypes.int64) * step, step // 2
    return found
