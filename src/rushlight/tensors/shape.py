"""The type of `Tensor.shape`."""

from __future__ import annotations

from typing import Any

from rushlight.core import sizes


class Size(tuple[Any, ...]):
    """A tensor's shape: a tuple of integers."""

    __module__ = "rushlight"  # For pickles.
    __slots__ = ()

    def numel(self) -> sizes.Size:
        """The number of elements that a tensor of this shape has."""
        return sizes.product(self)

    def __getitem__(self, key: Any) -> Any:
        item = tuple.__getitem__(self, key)
        return Size(item) if type(key) is slice else item

    def __repr__(self) -> str:
        return f"rushlight.Size({list(self)})"

    def __format__(self, specification: str) -> str:
        """In a message, a shape reads better as a plain tuple."""
        return format(str(tuple(self)), specification)
