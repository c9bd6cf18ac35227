"""The methods of `Tensor`. Most are functions, which need the class first, so this import attaches them."""

from rushlight.functions.creation.torch_tensors import torch_function
from rushlight.functions.methods.autograd import AutogradMethods
from rushlight.functions.methods.copying import CopyingMethods
from rushlight.functions.methods.creation import CreationMethods
from rushlight.functions.methods.memory import MemoryMethods
from rushlight.functions.methods.operations import OperationMethods
from rushlight.tensors.tensor import Tensor

_GROUPS = (
    *reversed(OperationMethods.__mro__[:-1]),
    AutogradMethods,
    CreationMethods,
    MemoryMethods,
    CopyingMethods,
)
#: By name. `tools/write_method_types.py` describes them to type checkers.
METHODS = {
    name: method
    for group in _GROUPS
    for name, method in vars(group).items()
    if callable(method) or isinstance(method, property)
}

for _name, _method in METHODS.items():
    setattr(Tensor, _name, _method)
Tensor.__torch_function__ = classmethod(torch_function)  # type: ignore[attr-defined]
