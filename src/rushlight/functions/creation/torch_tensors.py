"""Taking PyTorch's tensors. Whoever has one has imported PyTorch, so this module never does."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.errors import DeviceError, DTypeError, UnsupportedError
from rushlight.functions.creation.exchange import from_dlpack, from_numpy
from rushlight.tensors.tensor import Tensor


def is_torch_tensor(value: Any) -> bool:
    """Return whether this is one of PyTorch's tensors."""
    kind = getattr(sys.modules.get("torch"), "Tensor", Tensor)
    return kind is not Tensor and isinstance(value, kind)


def from_torch_tensor(tensor: Any) -> Tensor:
    """Return a tensor with the memory and strides of one of PyTorch's, and no history.

    PyTorch can write to the memory unseen, so it is on loan for good.
    """
    torch = sys.modules["torch"]
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        kind = "quantised" if tensor.is_quantized else "nested" if tensor.is_nested else tensor.layout
        raise UnsupportedError(f"only PyTorch's dense tensors can be read, and this one is {kind}")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise UnsupportedError(f"a {type(tensor).__name__} has no memory of its own to read")
    dtype = _dtype(tensor.dtype)
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    if tensor.is_cuda:
        return from_dlpack(tensor.detach())
    if not tensor.is_cpu:
        raise DeviceError(f"PyTorch's tensor is on {str(tensor.device)!r}, whose memory cannot be read")
    if not tensor.numel():
        return from_numpy(np.empty(tensor.shape, dtype.numpy))
    return from_numpy(np.asarray(_Memory(tensor, dtype.itemsize)).view(dtype.numpy))


def torch_function(kind: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Let PyTorch's `copy_`, and so its `load_state_dict`, read our tensors. All else refuses them."""
    torch = sys.modules["torch"]
    if function is not torch.Tensor.copy_ or len(args) < 2 or not isinstance(args[1], Tensor):
        return NotImplemented
    return function(
        args[0], torch.from_dlpack(args[1].detach().contiguous().clone()), *args[2:], **kwargs or {}
    )


@functools.cache
def _dtype(theirs: Any) -> DType:
    dtype = dtypes.BY_NAME.get(str(theirs).removeprefix("torch."))
    if dtype is None or dtype.bits < 8:
        raise DTypeError(f"PyTorch's {theirs} has no tensor dtype")
    return dtype


class _Memory:
    """A tensor's elements, as NumPy takes them. Its own `numpy()` would forbid it ever to grow."""

    def __init__(self, tensor: Any, itemsize: int) -> None:
        self._storage = tensor.untyped_storage()
        if not (address := tensor.data_ptr()):
            raise UnsupportedError("PyTorch's tensor has elements but no memory: its storage was freed")
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "typestr": f"|V{itemsize}",
            "shape": tuple(tensor.shape),
            "strides": tuple([stride * itemsize for stride in tensor.stride()]),
        }
