"""Tensors that say what they are to a module."""

from __future__ import annotations

from typing import Any, Self, TypeVar

from rushlight.tensors.tensor import Tensor

_Subclass = TypeVar("_Subclass", bound=Tensor)


def _leaf_over(data: Tensor | None, kind: type[_Subclass]) -> _Subclass:
    """A tensor of this class with the memory of `data` and none of its history."""
    if data is None:
        data = Tensor()
    if not isinstance(data, Tensor):
        raise TypeError(f"a {kind.__name__} is made from a Tensor, not from {type(data).__name__}")
    leaf: Any = data.detach()
    leaf.__class__, leaf._name = kind, data._name
    return leaf


class Parameter(Tensor):
    """A tensor that a module counts among its weights. It shares the memory of `data`."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return _leaf_over(data, cls)

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        self.requires_grad = requires_grad

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        """Unlike another tensor's, a parameter's copy starts with no gradient."""
        result = super().__deepcopy__(memo)
        result.grad = None
        return result

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that becomes a buffer of the module on which it is set. It shares the memory of `data`."""

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        return _leaf_over(data, cls)

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        self.persistent = persistent
