"""The KV caches of GroupQueryAttention, all (batch, heads, capacity, features).

Each row of a batch has its own length, so `starts` and `ends` are tensors of shape (batch, 1, 1).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from rushlight import functions, primitives
from rushlight.core import dtypes, sizes
from rushlight.core.dtypes import DType
from rushlight.core.errors import DTypeError, IndexRangeError, ShapeError
from rushlight.core.sizes import Size
from rushlight.functions.checks import check
from rushlight.functions.creation.factories import positions
from rushlight.onnx.operators.microsoft.codes import unpack_codes
from rushlight.tensors.dispatch import apply
from rushlight.tensors.state import state
from rushlight.tensors.tensor import Tensor

#: A session gives every result new memory, so it gains nothing from a write in place.
copies_caches = ContextVar("copies_caches", default=False)


@dataclass(frozen=True)
class CallersCache:
    """Stands for a node's past keys and values, where the caller of the graph keeps those itself."""

    #: Stores the new keys and values, and returns all that there are.
    extend: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
    #: Each new token's row of the rotary tables, of shape (batch, length).
    angles: Tensor


@dataclass(frozen=True)
class Storage:
    """The form of a cache's entries: floats, or codes with a scale."""

    dtype: DType
    scale: Tensor | None = None
    #: Two codes share a byte, and each is stored with 8 added.
    has_nibbles: bool = False

    def encode(self, x: Tensor) -> Tensor:
        if self.scale is None:
            if not self.dtype.is_floating_point:
                raise DTypeError(f"a cache of {self.dtype.name} needs k_scale and v_scale")
            return x.to(self.dtype)
        scaled = x / self.scale
        if self.dtype is dtypes.float8_e4m3fn:
            return scaled.clamp(-448, 448).to(self.dtype)
        if not self.has_nibbles:
            return scaled.round().clamp(-128, 127).to(self.dtype)
        codes = (scaled.round().clamp(-8, 7) + 8).to(self.dtype)
        return codes[..., 0::2] | (codes[..., 1::2] << 4)

    def decode(self, stored: Tensor) -> Tensor:
        if self.scale is None:
            return stored
        if self.has_nibbles:
            return (unpack_codes(stored, 4).float() - 8) * self.scale
        return stored.float() * self.scale


def _leading(x: Tensor) -> tuple[Tensor, Tensor]:
    return positions(x.shape[0], x.device, trailing=2), positions(x.shape[1], x.device, trailing=1)


def _written(cache: Tensor, new: Tensor, starts: Tensor) -> Tensor:
    places = starts + positions(new.shape[2], new.device)
    return apply(primitives.scatter, cache, new, *_leading(cache), places, axis=0, wrap=False, combine=None)


def _followed_by(past: Tensor, new: Tensor, starts: Tensor, capacity: Size) -> Tensor:
    """Return each row's past up to its start, then its new entries, and then zeros."""
    after = 0, 0, sizes.maximum(capacity - past.shape[2], 0), 0
    longer = apply(primitives.pad, past, past._scalar(0), before=(0, 0, 0, 0), after=after)
    return _written(_zeroed_from(longer.narrow(2, 0, capacity), starts), new, starts)


def _zeroed_from(cache: Tensor, ends: Tensor) -> Tensor:
    is_kept = (positions(cache.shape[2], cache.device) < ends).unsqueeze(3)
    return functions.where(is_kept, cache, cache._scalar(0))


def _appended(past: Tensor, new: Tensor, starts: Tensor, total: Size) -> Tensor:
    """Return the cache with each row's new entries from its start on.

    What follows those is unspecified. It is zeros, as in ONNX Runtime, except in a compiled function that
    has room in the past. That leaves it as it was, so that assigning the result to the past copies nothing.
    """
    # A copy serves all sizes, so only a write in place needs a guard.
    may_write = state.trace is not None and not copies_caches.get()
    if not (may_write and sizes.hint_of(past.shape[2] - total) >= 0 and total <= past.shape[2]):
        return _followed_by(past, new, starts, sizes.maximum(past.shape[2], total))
    return _written(past, new, starts)


def _first_resident(lengths: Tensor, capacity: Size, window: int) -> Tensor:
    """Return the position of a sliding cache's first entry. A full cache drops all but `window - 1`."""
    step = capacity - window + 1
    return (functions.clamp(lengths - capacity, min=0) + (step - 1)) // step * step


def extended(
    pasts: Sequence[Tensor],
    news: Sequence[Tensor],
    starts: Tensor,
    ends: Tensor,
    total: Size,
    window: int | None,
) -> tuple[list[Tensor], list[Tensor], Tensor | None]:
    """Return the present keys and values, those that the queries may see, and the positions of the latter.

    With a `window` the cache slides: it keeps its capacity, and drops old entries. Without one, entry j is
    at position j, and no positions are returned.
    """
    for past, new in zip(pasts, news):
        if past.ndim != 4 or past.shape != (*new.shape[:2], pasts[0].shape[2], new.shape[3]):
            raise ShapeError(f"a cache of shape {past.shape} cannot take entries of shape {new.shape}")
    held, added, device = pasts[0].shape[2], news[0].shape[2], starts.device
    if window is None:
        # A row that claims more than the cache has would lose entries unseen.
        fits = (starts <= held) & (starts + added <= sizes.maximum(held, total))
        check(fits, IndexRangeError, "seqlens_k is out of range for the cache")
        presents = [_appended(past, new, starts, total) for past, new in zip(pasts, news)]
        return presents, [x.narrow(2, 0, total) for x in presents], None
    if window < 1 or held < window:
        raise ShapeError(
            f"with sliding_window_cache, the past must have room for a local_window_size of {window}, "
            f"got shape {pasts[0].shape}"
        )
    before, after = (_first_resident(lengths, held, window) for lengths in (starts, ends))
    count = sizes.minimum(held + added, total)
    staged = [_followed_by(past, new, starts - before, count) for past, new in zip(pasts, news)]
    sources = functions.clamp(positions(held, device) + after - before, max=count - 1)
    moved = (apply(primitives.gather, x, *_leading(x), sources, axis=0, wrap=False) for x in staged)
    presents = [_zeroed_from(x, ends - after) for x in moved]
    return presents, staged, (before + positions(count, device)).unsqueeze(2)
