"""Passing tensors between PyTorch and Rushlight, over the same memory."""

from __future__ import annotations

import numpy as np
import torch

from rushlight.core.devices import CUDA
from rushlight.core.errors import DTypeError
from rushlight.functions.creation.torch_tensors import from_torch_tensor
from rushlight.tensors.tensor import Tensor

__all__ = ["from_torch_tensor", "to_torch_tensor"]


def to_torch_tensor(tensor: Tensor) -> torch.Tensor:
    """Return PyTorch's tensor over the same memory, with no history.

    It is a copy only if PyTorch cannot describe the memory: it is read-only, or a stride is negative.
    """
    dtype = getattr(torch, tensor.dtype.name, None)
    if dtype is None or tensor.dtype.bits < 8:
        raise DTypeError(f"PyTorch has no tensors of {tensor.dtype.name}")
    if tensor.device is CUDA:
        return torch.from_dlpack(tensor.detach())
    array = tensor.numpy(force=True)
    if tensor._literal or not array.flags.writeable or min(array.strides, default=0) < 0:
        array = np.array(array)
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"u{array.itemsize}")).view(dtype)
