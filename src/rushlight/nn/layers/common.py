"""What the layers share."""

from __future__ import annotations

import math
from typing import TypeAlias

from rushlight.core.devices import Device
from rushlight.core.dtypes import DType
from rushlight.functions import empty
from rushlight.nn import init
from rushlight.nn.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.tensors.tensor import Tensor

Place: TypeAlias = "Device | str | None"


def new_parameter(shape: tuple[int, ...], device: Place, dtype: DType | None) -> Parameter:
    return Parameter(empty(shape, dtype=dtype, device=device))


def add_optional_parameter(
    module: Module, name: str, is_wanted: bool, shape: tuple[int, ...], device: Place, dtype: DType | None
) -> None:
    module.register_parameter(name, new_parameter(shape, device, dtype) if is_wanted else None)


def fill_uniformly(fan: int, *parameters: Tensor | None) -> None:
    """PyTorch's default initialisation: uniform within `1 / sqrt(fan)` of 0."""
    bound = 1 / math.sqrt(fan) if fan else 0
    for parameter in parameters:
        if parameter is not None:
            init.uniform_(parameter, -bound, bound)


def settings(module: Module, *names: str) -> str:
    """Some attributes as `name=value`, for `extra_repr`."""
    return ", ".join(f"{name}={getattr(module, name)}" for name in names)
