"""PyTorch's dtypes that the operators compute in, and ours for each."""

from __future__ import annotations

import torch

from rushlight.core import dtypes
from rushlight.core.dtypes import DType

_NAMES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")

#: Complex numbers have no kernels and no gradients, and 8-bit floats no arithmetic.
DTYPES: dict[torch.dtype, DType] = {getattr(torch, name): dtypes.named(name) for name in _NAMES}
