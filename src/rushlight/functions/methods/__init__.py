"""The methods of `Tensor`. Most are functions, which need the class first, so this import attaches them."""

from rushlight.functions.methods.autograd import AutogradMethods
from rushlight.functions.methods.copying import CopyingMethods
from rushlight.functions.methods.creation import CreationMethods
from rushlight.functions.methods.memory import MemoryMethods
from rushlight.functions.methods.operations import OperationMethods
from rushlight.tensors.tensor import Tensor


class TensorMethods(CopyingMethods, MemoryMethods, CreationMethods, AutogradMethods, OperationMethods):
    """Type checkers see this as the base of `Tensor`; at run time its entries are copied over."""


def _attach() -> None:
    for group in reversed(TensorMethods.__mro__[:-1]):
        for name, method in vars(group).items():
            if callable(method) or isinstance(method, property):
                setattr(Tensor, name, method)


_attach()
