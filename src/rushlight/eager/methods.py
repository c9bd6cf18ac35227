"""Which functions are also methods and operators of `Tensor`."""

from __future__ import annotations

from rushlight.eager.tensor import Tensor


class TensorMethods:
    """Type checkers see this as the base of `Tensor`; at run time its entries are copied over."""


def attach() -> None:
    for name, method in vars(TensorMethods).items():
        if callable(method) or isinstance(method, property):
            setattr(Tensor, name, method)
